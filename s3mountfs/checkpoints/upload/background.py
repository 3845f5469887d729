"""Uploads that run while the program goes on.

They run one after another, so that the last call decides what a name holds. Their threads are not daemons,
so the interpreter waits for them before its atexit handlers, which may delete temporary files. A failure
is logged at once. If the program has not taken it from its future by the end, the exit status is 1.

A process whose end waits for nothing, or whose status nobody reads, uploads before the call returns.
"""

import atexit
import logging
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from types import FrameType

from s3mountfs.checkpoints.upload.executor import run_into
from s3mountfs.errors import StoreError, printable
from s3mountfs.model import are_related

log = logging.getLogger(__name__)

_THREAD_NAME = "s3mountfs-upload-async"
_POOLS = ("multiprocessing.pool", "concurrent.futures.process", "loky.process_executor")

Work = Callable[[threading.Event], str]
"""Uploads, unless the event is set, and gives the URI."""


class _Upload(Future[str]):
    def __init__(self, uri: str) -> None:
        super().__init__()
        self.uri = uri
        self.stop = threading.Event()
        self.ended = threading.Event()
        """Unlike `done`, which a cancelled upload is at once, this also covers all uploads before it."""
        self.asked = False
        self._pid = os.getpid()

    def result(self, timeout: float | None = None) -> str:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._pid != os.getpid() and not self.done():
            raise StoreError("This upload runs in the parent process, and only that can wait for it.")
        error = super().exception(timeout)
        # `wait` merely looks, and what a done-callback raises is only logged.
        self.asked |= Future.__module__ not in _modules_on_stack(sys._getframe())
        return error

    @property
    def failure(self) -> BaseException | None:
        return super().exception() if self.done() and not self.cancelled() else None


class _Queue:
    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)  # A DataLoader worker inherits no uploads.
        atexit.register(self._at_exit)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._uploads: list[_Upload] = []
        """Those that have not ended, and those that failed."""
        self._watcher: threading.Thread | None = None

    def start(self, uri: str, work: Work, is_forked: bool) -> Future[str]:
        upload = _Upload(uri)
        if _may_end_unheard(is_forked):
            upload.set_result(work(upload.stop))
            return upload
        if not threading.main_thread().is_alive():  # The exit is under way, and may wait for no new thread.
            self.wait_for(uri)
            try:
                upload.set_result(work(upload.stop))
            except Exception:
                _fail_after_shutdown()  # What an atexit handler raises is only printed.
                raise
            return upload
        with self._lock:
            arguments = (upload, work, self._uploads[-1] if self._uploads else None)
            threading.Thread(target=self._run, args=arguments, name=_THREAD_NAME, daemon=False).start()
            self._uploads.append(upload)
            if self._watcher is None and _is_forked_worker():
                self._watcher = threading.Thread(target=self._watch_worker, daemon=False)
                self._watcher.start()
        return upload

    def wait_for(self, uri: str) -> None:
        """Wait for the uploads that could otherwise overwrite a later one to `uri`."""
        if threading.current_thread().name == _THREAD_NAME:
            return  # A future's callback would wait for itself.
        for upload in self._snapshot():
            if are_related(upload.uri.rstrip("/"), uri.rstrip("/")):
                upload.ended.wait()

    def _snapshot(self) -> list[_Upload]:
        with self._lock:
            return list(self._uploads)

    def _run(self, upload: _Upload, work: Work, previous: _Upload | None) -> None:
        def logged_work() -> str:
            try:
                return work(upload.stop)
            except Exception as error:
                log.error("the upload to %s failed: %s", printable(upload.uri), printable(str(error)))
                raise

        try:
            if previous:
                previous.ended.wait()
            run_into(upload, logged_work)
        finally:
            with self._lock:
                if upload.failure is None:
                    self._uploads.remove(upload)
            upload.ended.set()

    def _report_lost(self) -> bool:
        lost = [upload for upload in self._snapshot() if not upload.asked and upload.failure]
        for upload in lost:
            message = f"s3mountfs: exit status 1, as the upload to {upload.uri} failed: {upload.failure}"
            with suppress(OSError, ValueError):
                print(printable(message), file=sys.stderr)
        return bool(lost)

    def _at_exit(self) -> None:
        # Some are still running only if Ctrl-C has ended the interpreter's wait. They remove their parts.
        for upload in self._snapshot():
            upload.stop.set()
        for upload in self._snapshot():
            upload.ended.wait()
        if self._report_lost():
            _fail_after_shutdown()

    def _watch_worker(self) -> None:
        """multiprocessing ends a forked worker with os._exit, as soon as its threads have ended."""
        threading.main_thread().join()
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()
        if self._report_lost():
            _fail_now()


def _may_end_unheard(is_forked: bool) -> bool:
    """A pool kills its workers or ignores their status, and the child of a bare fork ends with os._exit."""
    if multiprocessing.current_process().daemon:
        return True
    if not multiprocessing.parent_process():
        return is_forked
    # Nothing else tells a worker of ProcessPoolExecutor from any other child.
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    return bool(main and any(module.endswith(_POOLS) for module in _modules_on_stack(main)))


def _modules_on_stack(top: FrameType) -> set[str]:
    return {str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(top)}


def _is_forked_worker() -> bool:
    return bool(multiprocessing.parent_process()) and multiprocessing.get_start_method(True) != "spawn"


def _fail_after_shutdown() -> None:
    """An atexit handler cannot set the status, and os._exit would skip other handlers and unflushed files.

    So libc is asked to call _exit(1) once Python has shut down.
    """
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        libc = ctypes.CDLL(None)
        if libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None) == 0:
            return
    _fail_now()


def _fail_now() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
    os._exit(1)


_queue = _Queue()
start = _queue.start
wait_for = _queue.wait_for
