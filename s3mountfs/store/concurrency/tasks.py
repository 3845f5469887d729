"""Threads for work that blocks. Demand starts at once, and speculation queues by priority."""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import TypeVar

from s3mountfs.locks import BriefLock
from s3mountfs.model import Priority, RequestContext
from s3mountfs.store.concurrency.limiter import share_of

log = logging.getLogger(__name__)
T = TypeVar("T")
Job = Callable[[], object]
_Assignment = tuple[Job, bool]
"""A job, and whether it takes one of the places for speculation."""
_IDLE_SECONDS = 60


class TaskPool:
    def __init__(self, connections: int, on_promotion: Callable[[], None]) -> None:
        self._on_promotion = on_promotion
        self._lock = BriefLock()
        self._queues: dict[Priority, OrderedDict[RequestContext, deque[Job]]] = {
            Priority.AHEAD: OrderedDict(),
            Priority.BULK: OrderedDict(),
        }
        self._places = {priority: share_of(connections, priority) for priority in self._queues}
        self._speculating = self._threads = 0
        self._idle: list[SimpleQueue[_Assignment]] = []

    @property
    def busy(self) -> int:
        return self._threads - len(self._idle)

    def backlog(self, priority: Priority) -> int:
        """How many contexts of a speculative priority wait for a thread."""
        return len(self._queues[priority])

    def start(self, job: Job, context: RequestContext) -> None:
        """Run a job that deals with its own outcome."""
        with self._lock:
            priority = context.priority
            speculative = priority is not Priority.DEMAND
            if speculative and self._speculating >= self._places[priority]:
                self._queues[priority].setdefault(context, deque()).append(job)
                return
            self._speculating += speculative
            inbox = self._idle.pop() if self._idle else None
            self._threads += inbox is None
        if inbox is not None:
            inbox.put((job, speculative))
            return
        try:
            threading.Thread(target=self._work, args=((job, speculative),), name="task", daemon=True).start()
        except RuntimeError:  # A container's limit on threads. A dropped job would leave its readers waiting.
            with self._lock:
                self._speculating -= speculative
                self._threads -= 1
            job()

    def submit(self, job: Callable[[], T], context: RequestContext) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)

        self.start(run, context)
        return future

    def promote(self, context: RequestContext) -> None:
        """Somebody has begun to wait for this context: run it now, with all its retries."""
        with self._lock:
            if context.priority is Priority.DEMAND:
                return
            jobs = self._queues[context.priority].pop(context, ())
            context.priority = Priority.DEMAND
        for job in jobs:
            self.start(job, context)
        self._on_promotion()

    def _work(self, assignment: _Assignment | None) -> None:
        inbox: SimpleQueue[_Assignment] = SimpleQueue()
        while assignment is not None:
            job, speculative = assignment
            try:
                job()
            except Exception:
                log.exception("a background job failed")
            del job  # An idle thread must not keep the job's chunks alive.
            with self._lock:
                self._speculating -= speculative
                assignment = self._take_queued()
                if assignment is None:
                    self._idle.append(inbox)
            assignment = assignment or self._await(inbox)

    def _take_queued(self) -> _Assignment | None:
        for priority, queue in self._queues.items():
            if queue and self._speculating < self._places[priority]:
                context, jobs = next(iter(queue.items()))
                if len(jobs) == 1:
                    del queue[context]
                self._speculating += 1
                return jobs.popleft(), True
        return None

    def _await(self, inbox: SimpleQueue[_Assignment]) -> _Assignment | None:
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    self._threads -= 1
                    return None
            return inbox.get()
