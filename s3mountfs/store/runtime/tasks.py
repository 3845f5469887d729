"""The threads for work that blocks: a pool for each kind, so that no kind can starve another.

A job may wait only for jobs of a pool further down in `TaskPool`, or for a `Task`.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from s3mountfs.model import Priority, RequestContext
from s3mountfs.store.runtime.limiter import share_of
from s3mountfs.threads import Job, ThreadPool

T = TypeVar("T")
_MOST_THREADS = 128


class Task(Future[T]):
    """Whoever waits for it without a timeout runs it, unless a thread has begun to."""

    def __init__(self, job: Callable[[], T]) -> None:
        super().__init__()
        self._unclaimed = [job]

    def run(self) -> None:
        try:
            job = self._unclaimed.pop()
        except IndexError:
            return
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(job())
            except Exception as error:
                self.set_exception(error)

    def result(self, timeout: float | None = None) -> T:
        if timeout is None:
            self.run()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None:
            self.run()
        return super().exception(timeout)


class TaskPool:
    """Each priority has threads of its own, so only the scheduler has to put requests in order."""

    def __init__(self, connections: int, on_promotion: Callable[[], None]) -> None:
        self._shares = [share_of(min(connections, _MOST_THREADS), priority) for priority in Priority]
        self.notices = ThreadPool("notices", 4)
        """Notifications to the kernel, which wait for the lookups under way."""
        self.decoding = ThreadPool("decoding", 32)
        """Reads of compressed archive members."""
        self.reserve = ThreadPool("reserve", 8)
        """Requests that need little or nothing from the store, while `demand` is full of those that do."""
        self._bulk = ThreadPool("bulk", self._shares[Priority.BULK])
        self._ahead = ThreadPool("ahead", self._shares[Priority.AHEAD])
        self.demand = ThreadPool("demand", _MOST_THREADS)
        self.renewals = ThreadPool("renewal", 32)
        self.parsing = ThreadPool("parsing", 2)
        self.credentials = ThreadPool("credentials", 8)
        self._pools = [pool for pool in vars(self).values() if isinstance(pool, ThreadPool)]
        self._by_priority, self._on_promotion = (self.demand, self._ahead, self._bulk), on_promotion

    @property
    def busy(self) -> int:
        return sum(pool.unfinished for pool in self._pools)

    def keep_threads(self) -> None:
        for pool in self._pools:
            pool.keep_one()

    def backlog(self, priority: Priority) -> int:
        """How many jobs of a speculative priority wait for a thread."""
        return max(0, self._by_priority[priority].unfinished - self._shares[priority])

    def start(self, job: Job, context: RequestContext) -> None:
        """Run a job that deals with its own outcome."""
        self._by_priority[context.priority].start(job)

    def submit(self, job: Callable[[], T], context: RequestContext) -> Future[T]:
        self.start((task := Task(job)).run, context)
        return task

    def promote(self, context: RequestContext) -> None:
        """Somebody has begun to wait for this context, so its requests go first, with all their retries."""
        if context.priority is not Priority.DEMAND:
            context.priority = Priority.DEMAND
            self._on_promotion()
