"""Copy a local file to the store with boto3's managed transfer. The object appears whole or not at all."""

import io
import logging
import os
import random
import stat
import threading
import time
from collections.abc import Callable
from typing import Any

from boto3.s3.transfer import ProgressCallbackInvoker, TransferConfig, create_transfer_manager
from botocore.exceptions import ClientError

from s3mountfs.errors import AccessDenied, ConfigError, S3MountError, StoreError, Unavailable, printable
from s3mountfs.model import GIB, MIB, ObjectRef
from s3mountfs.store.client import make_client, request_arguments
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials, Transient, classify, cure_for_unreachable, is_untrusted

log = logging.getLogger(__name__)

PART_SIZE = 16 * MIB
MAX_PARALLEL_PARTS = 16
MAX_SIZE = 10_000 * 5 * GIB
"""S3's most parts, each of the largest size."""
LONGEST_PAUSE = 3.0
CLEANUP_SECONDS = 10.0


class LocalFile:
    """A file that must stay as it is while it is read, or the object would mix two states of it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._state = self._look()
        self.size = self._state[0]
        if self.size > MAX_SIZE:
            raise ConfigError(f"{path!r} is larger than an object can be. Split it.")

    def source(self) -> str | io.BytesIO:
        """A single PUT has no last step at which to back out, so a small file is read beforehand."""
        try:
            with open(self.path, "rb") as file:
                content = file.read(PART_SIZE) if self.size < PART_SIZE else None
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path!r}: {error.strerror}.") from None
        self.check_unchanged()
        return self.path if content is None else io.BytesIO(content)

    def check_unchanged(self, **_: Any) -> None:
        if self._look() != self._state:
            raise StoreError(f"{self.path!r} changed during the upload. Upload it once it is complete.")

    def _look(self) -> tuple[int, int, int]:
        try:
            status = os.stat(self.path)
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path!r}: {error.strerror}.") from None
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError(f"{self.path!r} is not a regular file. Upload one file at a time.")
        return status.st_size, status.st_mtime_ns, status.st_ino


def upload_file(connection: Connection, file: LocalFile, ref: ObjectRef, sent: Callable[[int], None]) -> None:
    """`sent` hears of each piece, from several threads, and gets a negative count for a repeated one."""
    source = file.source()
    client = make_client(connection)
    retries = _Retries(connection.retry_deadline, file, ref)
    client.meta.events.register("needs-retry.s3", retries.pause)  # type: ignore[arg-type]
    client.meta.events.register("before-call.s3.CompleteMultipartUpload", file.check_unchanged)
    config = TransferConfig(
        multipart_threshold=PART_SIZE,
        multipart_chunksize=PART_SIZE,
        max_concurrency=min(MAX_PARALLEL_PARTS, connection.max_connections),
        preferred_transfer_client="classic",  # the other one bypasses the client's settings and hooks
    )
    try:
        # Leaving this block after a failure or an interrupt aborts the multipart upload.
        with create_transfer_manager(client, config) as manager:
            try:
                arguments, subscribers = request_arguments(connection), [ProgressCallbackInvoker(sent)]
                manager.upload(source, ref.bucket, ref.key, arguments, subscribers).result()
            finally:
                retries.stop.set()
    except Exception as error:
        raise _explain(error, ref) from None
    finally:
        client.close()


class _Retries:
    """Gives botocore's own loop the mount's policy: what a mount would retry, until its deadline."""

    def __init__(self, deadline: float, file: LocalFile, ref: ObjectRef) -> None:
        self.stop = threading.Event()
        self._deadline = deadline
        self._file = file
        self._ref = ref

    def pause(
        self,
        response: tuple[Any, Any] | None,
        caught_exception: Exception | None,
        attempts: int,
        operation: Any,
        request_dict: dict[str, Any],
        **_: Any,
    ) -> float | None:
        """Seconds until the next attempt, or None for no other."""
        if response is not None and response[0].status_code >= 300:
            caught_exception = ClientError(response[1], operation.name)
        if caught_exception is None:
            return None
        failure = classify(caught_exception, str(self._ref))
        cleaning_up = operation.name == "AbortMultipartUpload"
        deadline = min(self._deadline, CLEANUP_SECONDS) if cleaning_up else self._deadline
        left = (
            request_dict["context"].setdefault("give_up_at", time.monotonic() + deadline) - time.monotonic()
        )
        if left > 0 and isinstance(failure, Transient) and not is_untrusted(failure):
            if not cleaning_up:
                self._file.check_unchanged()
            if attempts == 5:
                log.warning("retrying the upload for up to %.0f s more: %s", left, printable(str(failure)))
            if cleaning_up or not self.stop.is_set():
                return min(left, random.uniform(0.25, 1) * min(0.05 * 2 ** min(attempts, 10), LONGEST_PAUSE))
        if cleaning_up:
            log.warning("the parts sent so far could not be removed: %s", printable(str(failure)))
        return None


def _explain(error: Exception, ref: ObjectRef) -> S3MountError:
    failure = classify(error, str(ref))
    if isinstance(failure, Transient):
        return Unavailable(f"could not upload {ref}: {failure}. {cure_for_unreachable(failure)}")
    if isinstance(failure, AccessDenied) and not isinstance(failure, BadCredentials):
        return AccessDenied(f"{failure} An upload needs s3:PutObject.")
    return failure
