"""Lets concurrent callers with the same question share one answer."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

from s3mountfs.locks import BriefLock
from s3mountfs.model import Priority, RequestContext
from s3mountfs.store.concurrency.tasks import TaskPool

T = TypeVar("T")


class SharedCalls(Generic[T]):
    def __init__(self, tasks: TaskPool) -> None:
        self._tasks = tasks
        self._lock = BriefLock()
        self._running: dict[Hashable, tuple[RequestContext, Future[T]]] = {}

    def detach(self) -> None:
        """Let nobody else join the calls under way, as their answers may be out of date."""
        with self._lock:
            self._running.clear()

    def call(self, key: Hashable, function: Callable[[RequestContext], T], context: RequestContext) -> T:
        """Run `function` on this thread, unless it is running for `key` already.

        A caller in demand promotes a speculative call that it joins, and does not inherit its failure.
        """
        while True:
            with self._lock:
                if key not in self._running:
                    own, future = self._running[key] = context.child(), Future()
                    break
                other, future = self._running[key]
            was_a_guess = other.priority > context.priority
            if context.priority is Priority.DEMAND:
                self._tasks.promote(other)
            if not was_a_guess or future.exception() is None:
                return future.result()
        try:
            try:
                result = function(own)
            finally:
                with self._lock:
                    if key in self._running and self._running[key][1] is future:
                        del self._running[key]
        except BaseException as error:
            future.set_exception(error)
            raise
        future.set_result(result)
        return result
