"""The only mapping of failures to errno, and the record of those that reach a reader."""

import errno
import logging
import threading

from cachetools import TTLCache

from s3mountfs.errors import AccessDenied, NotFound, ObjectChanged, S3MountError
from s3mountfs.metrics import Metrics

log = logging.getLogger(__name__)
_ERRNO = ((NotFound, errno.ENOENT), (AccessDenied, errno.EACCES), (ObjectChanged, errno.ESTALE))


class LookAgain(ObjectChanged):
    """The kernel's idea of a file is out of date. On ESTALE it looks the path up again by itself."""


class FailureReporter:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._lock = threading.Lock()
        # The kernel repeats a failed request.
        self._recent: TTLCache[tuple[str, str], None] = TTLCache(1024, 2.0)

    def errno_for(self, error: Exception, operation: str, path: str) -> int:
        is_routine = isinstance(error, LookAgain) or (operation == "stat" and isinstance(error, NotFound))
        if not is_routine:
            self._report(error, operation, path)
        return next((code for kind, code in _ERRNO if isinstance(error, kind)), errno.EIO)

    def _report(self, error: Exception, operation: str, path: str) -> None:
        message = f"{operation} failed: {error}"
        if operation == "read":
            message += " (A program that has the file mapped gets SIGBUS.)"
        with self._lock:
            if (path, message) in self._recent:
                return
            self._recent[path, message] = None
        self._metrics.report_error(path or "/", message)
        if not isinstance(error, S3MountError):
            log.error("this is a bug in s3mountfs", exc_info=error)
