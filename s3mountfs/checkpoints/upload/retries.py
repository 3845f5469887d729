"""Gives botocore's own retry loop the mount's policy: what a mount would retry, until its deadline."""

import logging
import threading
import time
from typing import Any

from s3mountfs.errors import NotFound, S3MountError, printable
from s3mountfs.store.failures import Transient, is_untrusted
from s3mountfs.store.retry import pause_after

log = logging.getLogger(__name__)

CLEANUP_SECONDS = 10.0


class Retries:
    def __init__(self, deadline: float, stop: threading.Event) -> None:
        self._deadline = deadline
        self._stop = stop

    def pause(self, failure: S3MountError, attempts: int, context: dict[str, Any]) -> float | None:
        """Seconds until the next attempt, or None for no other. `context` is botocore's, of the request."""
        return None if self._stop.is_set() else _pause(failure, attempts, context, self._deadline)

    def cleanup_pause(self, failure: S3MountError, attempts: int, context: dict[str, Any]) -> float | None:
        """The same for an abort, which is tried briefly, but also after a stop."""
        pause = _pause(failure, attempts, context, min(self._deadline, CLEANUP_SECONDS))
        if pause is None and not isinstance(failure, NotFound):
            log.warning("the parts sent so far could not be removed: %s", printable(str(failure)))
        return pause


def _pause(failure: S3MountError, attempts: int, context: dict[str, Any], deadline: float) -> float | None:
    left: float = context.setdefault("give_up_at", time.monotonic() + deadline) - time.monotonic()
    if left <= 0 or not isinstance(failure, Transient) or is_untrusted(failure):
        return None
    if attempts == 5:
        log.warning("retrying the upload for up to %.0f s more: %s", left, printable(str(failure)))
    return min(left, pause_after(attempts))
