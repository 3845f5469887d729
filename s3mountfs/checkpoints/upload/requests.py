"""Makes an upload's requests with boto3, and retries them by the policy that reads follow.

A client's timeout and credentials are fixed, so a longer timeout or a new login takes a new client.
"""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from botocore.config import Config
from botocore.exceptions import ClientError

from s3mountfs.checkpoints.upload.checksums import checksum_config
from s3mountfs.errors import AccessDenied, S3MountError, StoreError, Unavailable, printable
from s3mountfs.store import retry
from s3mountfs.store.connection import ORIGIN_FLAGS, Connection
from s3mountfs.store.failures import BadCredentials, Cancelled, TimedOut, Transient, Untrusted
from s3mountfs.store.s3.boto_failures import classify, status_of
from s3mountfs.store.s3.session import BotoSession, Sessions

log = logging.getLogger(__name__)

T = TypeVar("T")
_CLEANUP_SECONDS = 10.0
_DAMAGED_ON_THE_WAY = {
    "BadDigest",
    "IncompleteBody",
    "XAmzContentSHA256Mismatch",
    "XAmzContentChecksumMismatch",
}

_setting_up = threading.RLock()
"""boto3 imports modules while it makes a session or a client. A fork would inherit their locks, held."""
os.register_at_fork(
    before=_setting_up.acquire, after_in_parent=_setting_up.release, after_in_child=_setting_up.release
)


class Refused(StoreError):
    """Wraps the store's own refusal, which an upload may be able to do without."""

    def __init__(self, failure: S3MountError, code: str) -> None:
        self.failure, self.code = failure, code


class Requests:
    """Threads may share it. Once `stop` is set, every request fails but those that clean up."""

    def __init__(self, connection: Connection, bucket: str, stop: threading.Event) -> None:
        self._connection, self._stop = connection, stop
        self._lock = threading.Lock()
        self._timeout = retry.stall_seconds(connection.retry_deadline)
        """For first attempts. It grows with what the store has needed."""
        self._clients: dict[tuple[BotoSession, int], Any] = {}
        self._has_answered = False
        self.clock_offset = 0.0
        """What to add to this machine's time for the store's. It is 0 unless they are seen to differ."""
        with _setting_up:
            self.checksums = checksum_config(connection, bucket)
            self._sessions = Sessions(connection)
            self._sessions.current.login.keys()
        self.endpoint: str = self._client(self._sessions.current, self._timeout).meta.endpoint_url

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def check_not_stopped(self) -> None:
        if self._stop.is_set():
            raise Cancelled("the upload was interrupted. Run it again.")

    def make(
        self, uri: str, attempt: Callable[[Any], T], *, is_slow: bool = False, cleans_up: bool = False
    ) -> T:
        """Call `attempt` with a client until it works. A `Refused` holds a refusal that will stay."""
        deadline = self._connection.retry_deadline
        deadline = min(deadline, _CLEANUP_SECONDS) if cleans_up else deadline
        timeout = max(self._timeout, deadline) if is_slow else self._timeout
        pauses, was_renewed, give_up_at = 0, False, math.inf
        while True:
            if not cleans_up:
                self.check_not_stopped()
            session, began = self._sessions.current, time.monotonic()
            try:
                result = attempt(self._client(session, timeout))
            except Exception as error:
                failure = _failure(error, uri, time.monotonic() - began >= timeout)
                said = error.response.get("Error", {}) if isinstance(error, ClientError) else None
                code = None if said is None else said.get("Code", "")
            else:
                self._timeout = self._timeout if is_slow else max(self._timeout, timeout)
                return result
            # A reply to HEAD has no body, so an expired token shows as a bare 400.
            if isinstance(failure, AccessDenied) or code == "400":
                has_new_keys = self._renew(session, isinstance(failure, BadCredentials) or code == "400")
                verdict = retry.after_denial(failure, has_new_keys, was_renewed, self._has_answered)
            else:
                verdict = "fail" if isinstance(failure, Untrusted) else retry.verdict_on(failure)
            # The first attempt does not count: a large part may take longer than the deadline to send.
            give_up_at = min(give_up_at, time.monotonic() + deadline)
            left = give_up_at - time.monotonic()
            if verdict == "repeat":
                was_renewed = True
                continue
            if verdict == "fail" or left <= 0:
                raise _final(failure, code, uri)
            pauses += 1
            if pauses == 5:
                log.warning("retrying the upload for up to %.0f s more: %s", left, printable(str(failure)))
            pause, timeout = retry.next_attempt(failure, pauses, timeout, left)
            (threading.Event() if cleans_up else self._stop).wait(pause)

    def _client(self, session: BotoSession, timeout: float) -> Any:
        seconds = math.ceil(timeout)
        with self._lock:
            if (session, seconds) not in self._clients:
                config = Config(connect_timeout=seconds, read_timeout=seconds)
                with _setting_up:
                    client: Any = session.client(config=config.merge(self.checksums or Config()))
                client.meta.events.register("before-call.s3", _note_start)
                client.meta.events.register("after-call.s3", self._note_reply)
                self._clients[session, seconds] = client
            return self._clients[session, seconds]

    def _renew(self, used: BotoSession, keys_are_bad: bool) -> bool:
        """Go through the chain of credentials again, and say whether there are other keys than `used`."""
        with self._lock:
            if self._sessions.current is used:
                with _setting_up:
                    self._sessions.renew(keys_are_bad)
            return self._sessions.current is not used

    def _note_reply(self, http_response: Any, context: dict[str, Any], **_: Any) -> None:
        if self._has_answered or not (http_response.status_code < 300 or http_response.status_code == 404):
            return
        self._has_answered = True
        with suppress(ValueError):
            # The date is cut to a second, and was taken at some time during the request.
            date = parsedate_to_datetime(http_response.headers.get("Date", "")).timestamp()
            self.clock_offset = min(max(0.0, date - time.time()), date + 1 - context["sent_at"])


def _note_start(context: dict[str, Any], **_: Any) -> None:
    context["sent_at"] = time.time()


def _failure(error: Exception, uri: str, took_the_timeout: bool) -> S3MountError:
    if isinstance(error, ClientError):
        if (code := error.response.get("Error", {}).get("Code")) in _DAMAGED_ON_THE_WAY:
            return Transient(f"the store received other bytes than were sent ({status_of(error)} {code})")
        return classify(error, uri, ORIGIN_FLAGS)
    failure = classify(error, uri, ORIGIN_FLAGS)
    # botocore reports a timeout while it sends as a closed connection.
    return TimedOut(str(failure)) if took_the_timeout and isinstance(failure, Transient) else failure


def _final(failure: S3MountError, code: str | None, uri: str) -> S3MountError:
    if isinstance(failure, Transient):
        return Unavailable(f"could not upload {uri}: {failure}. {failure.cure.format(flags=ORIGIN_FLAGS)}")
    return failure if code is None or isinstance(failure, BadCredentials) else Refused(failure, code)
