"""The threads for work that blocks: a pool for each kind, so that no kind can starve another.

A job may wait only for jobs of a pool further down in `TaskPool`, or for a `Task`.
"""

from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from s3mountfs.locks import BriefLock
from s3mountfs.model import Priority, RequestContext
from s3mountfs.store.runtime.limiter import share_of
from s3mountfs.threads import Job, ThreadPool, run_logged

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
    def __init__(self, connections: int, on_promotion: Callable[[], None]) -> None:
        self.notices = ThreadPool("notices", 4)
        """Notifications to the kernel, which wait for the lookups under way."""
        self.decoding = ThreadPool("decoding", 32)
        """Reads of compressed archive members."""
        self.reserve = ThreadPool("reserve", 8)
        """Requests that need little or nothing from the store, while `demand` is full of those that do."""
        self.demand = ThreadPool("demand", _MOST_THREADS)
        self._speculation = ThreadPool("speculation", _MOST_THREADS)
        self.renewals = ThreadPool("renewal", 32)
        self.parsing = ThreadPool("parsing", 2)
        self.credentials = ThreadPool("credentials", 8)
        self._pools = [pool for pool in vars(self).values() if isinstance(pool, ThreadPool)]
        self._on_promotion = on_promotion
        self._lock = BriefLock()
        self._queues: dict[Priority, OrderedDict[RequestContext, deque[Job]]] = {
            Priority.AHEAD: OrderedDict(),
            Priority.BULK: OrderedDict(),
        }
        slots = min(connections, _MOST_THREADS)
        self._slots = {priority: share_of(slots, priority) for priority in self._queues}
        self._speculating = 0

    @property
    def busy(self) -> int:
        return sum(pool.unfinished for pool in self._pools)

    def keep_threads(self) -> None:
        for pool in self._pools:
            pool.keep_one()

    def backlog(self, priority: Priority) -> int:
        """How many contexts of a speculative priority wait for a thread."""
        return len(self._queues[priority])

    def start(self, job: Job, context: RequestContext) -> None:
        """Run a job that deals with its own outcome. Speculation queues by priority."""
        with self._lock:
            if is_speculative := (priority := context.priority) is not Priority.DEMAND:
                self._queues[priority].setdefault(context, deque()).append(job)
                if self._speculating >= self._slots[priority]:
                    return
                self._speculating += 1
        if is_speculative:
            self._speculation.start(self._speculate)
        else:
            self.demand.start(job)

    def submit(self, job: Callable[[], T], context: RequestContext) -> Future[T]:
        self.start((task := Task(job)).run, context)
        return task

    def promote(self, context: RequestContext) -> None:
        """Somebody has begun to wait for this context: run it now, with all its retries."""
        with self._lock:
            if context.priority is Priority.DEMAND:
                return
            jobs = self._queues[context.priority].pop(context, ())
            context.priority = Priority.DEMAND
        for job in jobs:
            self.demand.start(job)
        self._on_promotion()

    def _speculate(self) -> None:
        while job := self._take_queued():
            run_logged(job)

    def _take_queued(self) -> Job | None:
        with self._lock:
            for priority, queue in self._queues.items():
                if queue and self._speculating <= self._slots[priority]:
                    context, jobs = next(iter(queue.items()))
                    if len(jobs) == 1:
                        del queue[context]
                    return jobs.popleft()
            self._speculating -= 1
            return None
