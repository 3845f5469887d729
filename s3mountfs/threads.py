"""Threads and pools of them that cope with a limit on their number, such as a container's `pids.max`.

The standard executor never gives a thread back, raises when it cannot start one, and joins them all at exit.
"""

import errno
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, TypeVar

from s3mountfs.locks import BriefLock

if TYPE_CHECKING:  # Commands start sooner without asyncio.
    from asyncio import AbstractEventLoop

log = logging.getLogger(__name__)
T = TypeVar("T")
Job = Callable[[], object]

RETRY_SECONDS = 0.1
AT_LIMIT = "The limit on processes and threads (pids.max or ulimit -u) is reached. Waiting for room."
_SHORTAGE_SECONDS = 5


class Stalled(OSError):
    """The disk does not answer, or no thread could be started to ask it."""

    def __init__(self) -> None:
        super().__init__(errno.ETIMEDOUT, "the disk does not answer")


def attempt(function: Callable[[], T]) -> T | Exception:
    try:
        return function()
    except Exception as error:
        return error


def try_thread(name: str, work: Job) -> bool:
    """Start a daemon thread. False if there is no room for one now."""
    try:
        threading.Thread(target=work, name=name, daemon=True).start()
    except RuntimeError as error:
        if not _is_at_limit(error):
            raise
        return False
    return True


def start_thread(name: str, work: Job) -> threading.Thread:
    """Start a daemon thread, as soon as there is room."""

    def start() -> threading.Thread:
        thread = threading.Thread(target=work, name=name, daemon=True)
        thread.start()
        return thread

    return when_there_is_room(start)


def when_there_is_room(start: Callable[[], T], meanwhile: Job = lambda: None) -> T:
    """Repeat `start` for as long as it cannot get its thread or process."""
    has_warned = False
    while True:
        try:
            return start()
        except (RuntimeError, BlockingIOError) as error:
            if not _is_at_limit(error):
                raise
        if not has_warned:
            has_warned = True
            log.warning(AT_LIMIT)
        meanwhile()
        time.sleep(RETRY_SECONDS)


def _is_at_limit(error: Exception) -> bool:
    """Python raises the same type when it is shutting down, where waiting would not help."""
    return isinstance(error, BlockingIOError) or "can't start new thread" in str(error)


class ThreadPool:
    """Jobs start in order. One that waits for another job of the same pool can deadlock it."""

    _idle_seconds = 10

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self._lock: AbstractContextManager[object] = BriefLock()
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
        """False if the job has to queue. Raises RuntimeError if there is no thread at all."""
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
                    self._queue.remove(job)
                    raise
                # The readers, the resolver and our own restarts draw on the same limit, so give half back.
                self._shortage = max(1, self._threads // 2), time.monotonic() + _SHORTAGE_SECONDS
                return False
            self._threads += 1
            return True

    def run(
        self, work: Callable[[], T], loop: "AbstractEventLoop", done: Callable[[T | Exception], None]
    ) -> None:
        """`start`, for work whose outcome goes to the loop."""
        self.start(lambda: loop.call_soon_threadsafe(done, attempt(work)))

    def _limit(self) -> int:
        limit, until = self._shortage
        return limit if time.monotonic() < until else self._most

    def _work(self) -> None:
        inbox: SimpleQueue[Job] = SimpleQueue()
        while job := self._next_job(inbox):
            self._run(job)
            del job  # An idle thread must not keep the job's data alive.

    def _run(self, job: Job) -> None:
        try:
            job()
        except Exception:
            log.exception("a background job failed")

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
                return inbox.get(timeout=self._idle_seconds)
            except Empty:
                with self._lock:
                    if inbox in self._idle and self._threads > self._fewest:
                        self._idle.remove(inbox)
                        self._threads -= 1
                        return None


class DiskThreads(ThreadPool):
    """For file I/O, so that a disk that stops answering holds up nobody else."""

    _idle_seconds = 60

    def __init__(self, name: str, patience: float, most: int = 1) -> None:
        """A job that takes longer than `patience` seconds counts as a stall, until it ends."""
        super().__init__(name, most)
        self._lock = threading.RLock()  # A finalizer may start a job at any point.
        self._patience = patience
        self._busy_since: dict[int, float] = {}

    @property
    def is_stalled(self) -> bool:
        began = list(self._busy_since.values())
        return bool(began) and time.monotonic() - min(began) > self._patience

    def try_start(self, job: Job) -> bool:
        """Queue the job, even behind a stall. False if there is no thread to do it."""
        try:
            self.start(job)
        except RuntimeError:
            return False
        return True

    def call(self, work: Callable[[], T]) -> T:
        """Wait for the work, unless the disk stalls. It may then still be done, later."""
        outcomes: SimpleQueue[T | Exception] = SimpleQueue()
        if not self.is_stalled and self.try_start(lambda: outcomes.put(attempt(work))):
            while not (self.is_stalled and outcomes.empty()):
                try:
                    outcome = outcomes.get(timeout=RETRY_SECONDS)
                except Empty:
                    continue
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
        raise Stalled

    def _run(self, job: Job) -> None:
        self._busy_since[thread := threading.get_ident()] = time.monotonic()
        super()._run(job)
        del self._busy_since[thread]
