"""A bounded pool of threads that copes with a container's limit on them.

The standard executor never gives a thread back, raises when it cannot start one, and joins them all at exit.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

from s3mountfs.eventloop import Done, Loop, attempt
from s3mountfs.locks import BriefLock
from s3mountfs.threads import when_there_is_room

log = logging.getLogger(__name__)
T = TypeVar("T")
Job = Callable[[], object]
_IDLE_SECONDS = 10
_SHORTAGE_SECONDS = 5


def run_logged(job: Job) -> None:
    try:
        job()
    except Exception:
        log.exception("a background job failed")


class ThreadPool:
    """Jobs start in order. One that waits for another job of the same pool can deadlock it."""

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self._lock = BriefLock()
        self._queue: deque[Job] = deque()
        self._idle: list[SimpleQueue[Job]] = []
        self._threads = self._fewest = 0
        self._shortage = most, 0.0
        """A lower limit, and until when it holds."""

    @property
    def unfinished(self) -> int:
        return self._threads - len(self._idle) + len(self._queue)

    @property
    def is_full(self) -> bool:
        return not self._idle and self._threads >= self._limit()

    def keep_one(self) -> None:
        """Start a thread that stays, so that jobs still run once the system gives no more."""
        self._fewest = 1
        when_there_is_room(lambda: self.start(lambda: None))

    def start(self, job: Job) -> bool:
        """False if the job has to queue."""
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
                return True
            self._queue.append(job)
            if self._threads >= self._limit():
                return False
            try:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
            except RuntimeError:
                if not self._threads:
                    raise
                # The readers, the resolver and our own restarts draw on the same limit, so give half back.
                self._shortage = max(1, self._threads // 2), time.monotonic() + _SHORTAGE_SECONDS
                return False
            self._threads += 1
            return True

    def run(self, work: Callable[[], T], loop: Loop, done: Done[T]) -> None:
        """`start`, for work whose outcome goes to the loop."""
        self.start(lambda: loop.call_soon_threadsafe(done, attempt(work)))

    def _limit(self) -> int:
        limit, until = self._shortage
        return limit if time.monotonic() < until else self._most

    def _work(self) -> None:
        inbox: SimpleQueue[Job] = SimpleQueue()
        while job := self._next_job(inbox):
            run_logged(job)
            del job  # An idle thread must not keep the job's data alive.

    def _next_job(self, inbox: SimpleQueue[Job]) -> Job | None:
        """None ends the thread."""
        with self._lock:
            if self._threads > self._limit():
                self._threads -= 1
                return None
            if self._queue:
                return self._queue.popleft()
            self._idle.append(inbox)
        while True:
            try:
                return inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if inbox in self._idle and self._threads > self._fewest:
                        self._idle.remove(inbox)
                        self._threads -= 1
                        return None
