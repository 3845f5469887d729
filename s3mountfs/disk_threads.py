"""File I/O on a few threads, so that a disk that stops answering holds up nobody else."""

import errno
import logging
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

from s3mountfs.eventloop import attempt

log = logging.getLogger(__name__)
T = TypeVar("T")
_Work = Callable[[], object]
_CHECK_SECONDS = 0.1
_IDLE_SECONDS = 60


class Stalled(OSError):
    """The disk does not answer, or no thread could be started to ask it."""

    def __init__(self) -> None:
        super().__init__(errno.ETIMEDOUT, "the disk does not answer")


class DiskThreads:
    """Thread-safe. Threads start as they are needed, and where that fails, those that run do all the work."""

    def __init__(self, name: str, patience: float, most: int = 1) -> None:
        """Work that takes longer than `patience` seconds counts as a stall, until it ends."""
        self._name, self._patience, self._most = name, patience, most
        self._queue: SimpleQueue[_Work] = SimpleQueue()
        self._lock = threading.RLock()  # A finalizer may call `start` at any point.
        self._threads = 0
        self._busy_since: dict[int, float] = {}

    @property
    def is_stalled(self) -> bool:
        began = list(self._busy_since.values())
        return bool(began) and time.monotonic() - min(began) > self._patience

    def start(self, work: _Work) -> bool:
        """Queue the work, even behind a stall. False if there is no thread to do it."""
        with self._lock:
            if self._threads < self._most and self._threads <= len(self._busy_since) + self._queue.qsize():
                try:
                    threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                    self._threads += 1
                except RuntimeError:  # A container's limit on threads.
                    if not self._threads:
                        return False
            self._queue.put(work)
        return True

    def call(self, work: Callable[[], T]) -> T:
        """Wait for the work, unless the disk stalls. It may then still be done, later."""
        outcomes: SimpleQueue[T | Exception] = SimpleQueue()
        if not self.is_stalled and self.start(lambda: outcomes.put(attempt(work))):
            while not (self.is_stalled and outcomes.empty()):
                try:
                    outcome = outcomes.get(timeout=_CHECK_SECONDS)
                except Empty:
                    continue
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
        raise Stalled

    def _serve(self) -> None:
        thread = threading.get_ident()
        while work := self._next():
            self._busy_since[thread] = time.monotonic()
            try:
                work()
            except Exception:
                log.exception("work on the disk has failed")
            del work  # An idle thread must not keep chunks alive.
            del self._busy_since[thread]

    def _next(self) -> _Work | None:
        while True:
            try:
                return self._queue.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._queue.empty():
                        self._threads -= 1
                        return None
