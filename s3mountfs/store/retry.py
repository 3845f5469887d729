"""The only retry loop."""

import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from cachetools import TTLCache

from s3mountfs.errors import AccessDenied, Unavailable
from s3mountfs.locks import BriefLock
from s3mountfs.metrics import Metrics
from s3mountfs.model import Errand, ObjectRef, Priority
from s3mountfs.store.failures import BadCredentials, Cancelled, Progress, Refused, Transient, Unclear
from s3mountfs.store.gate import Gate
from s3mountfs.store.lanes import Lanes

log = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 3.0
_SPECULATIVE_ATTEMPTS = 3
_STARTUP_SECONDS = 3.0
_REMEMBERED_SECONDS = 1.0
"""The kernel repeats a failed read or lookup at once, and that must not wait out a second deadline."""


class Retrier:
    def __init__(self, lanes: Lanes, gate: Gate, metrics: Metrics, deadline: float) -> None:
        self.answered_at = 0.0
        """When a request last succeeded, on the monotonic clock."""
        self.starting = False
        """Somebody waits at a terminal, so give up within seconds."""
        self._lanes = lanes
        self._gate = gate
        self._metrics = metrics
        self._deadline = deadline
        self._lock = BriefLock()
        self._exhausted: TTLCache[tuple[str, ObjectRef], str] = TTLCache(4096, _REMEMBERED_SECONDS)

    def run(self, kind: str, ref: ObjectRef, attempt: Callable[[bool], T], errand: Errand) -> T:
        """Call `attempt`, telling it whether it is the first, until it succeeds or there is no hope."""
        began = time.monotonic()
        with self._lock:
            if message := self._exhausted.get((kind, ref)):
                raise Unavailable(message)
        attempts, pause, renewed = 0, _FIRST_PAUSE, False
        while True:
            if errand.is_cancelled:
                raise Cancelled(f"{ref} is no longer wanted")
            attempts += 1
            signed_by = self._lanes.boto
            try:
                return self._attempt(kind, attempt, attempts == 1, errand)
            except Unclear as error:
                self._metrics.retries += not isinstance(error, Refused)
                continue
            except Transient as error:
                failure: Transient | BadCredentials = error
            except AccessDenied as error:
                # Some providers hand out new keys whenever asked, so one renewal goes without a pause.
                if ref.bucket and self._lanes.renew_login(signed_by) and not renewed:
                    renewed = True
                    continue
                # Keys that used to work have expired, and their successors may be on the way.
                if not (isinstance(error, BadCredentials) and self.answered_at):
                    raise
                failure = error

            left = began + self._patience() - time.monotonic()
            guessing = errand.priority is not Priority.DEMAND
            if left <= 0 or (guessing and attempts >= _SPECULATIVE_ATTEMPTS):
                raise self._give_up(kind, ref, failure, attempts, remember=not guessing)
            self._metrics.retries += 1
            level = logging.WARNING if attempts == 5 and not self.starting else logging.DEBUG
            log.log(level, "retrying %s %s after %d attempts: %s", kind.upper(), ref, attempts, failure)
            if not isinstance(failure, Progress):
                time.sleep(min(left, random.uniform(pause / 4, pause)))
                pause = min(pause * 2, _LONGEST_PAUSE)

    def _patience(self) -> float:
        return min(self._deadline, _STARTUP_SECONDS) if self.starting else self._deadline

    def _attempt(self, kind: str, attempt: Callable[[bool], T], first: bool, errand: Errand) -> T:
        guessed = self._gate.enter(errand)
        throttled = False
        try:
            self._metrics.requests[kind] += 1
            began = time.monotonic()
            result = attempt(first)
            self.answered_at = time.monotonic()
            self._metrics.latencies[kind].append(self.answered_at - began)
            return result
        except Transient as error:
            throttled = error.throttled
            self._metrics.throttled += throttled
            raise
        finally:
            self._gate.leave(guessed, throttled)

    def _give_up(
        self, kind: str, ref: ObjectRef, failure: Exception, attempts: int, remember: bool
    ) -> Exception:
        message = f"{kind.upper()} {ref} still failed after {attempts} attempts: {failure}"
        if remember:
            with self._lock:
                self._exhausted[kind, ref] = message
        return BadCredentials(message) if isinstance(failure, BadCredentials) else Unavailable(message)
