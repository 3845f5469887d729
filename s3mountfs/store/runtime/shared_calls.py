"""Lets concurrent callers with the same question share one answer."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

from s3mountfs.locks import BriefLock
from s3mountfs.model import Priority, RequestContext
from s3mountfs.store.runtime.tasks import TaskPool

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")


class SharedCalls(Generic[Key, T]):
    def __init__(self, tasks: TaskPool) -> None:
        self._tasks = tasks
        self._lock = BriefLock()
        self._running: dict[Key, tuple[RequestContext, Future[T]]] = {}

    def detach(self, is_outdated: Callable[[Key], bool]) -> None:
        """Let nobody else join these calls under way."""
        with self._lock:
            self._running = {key: call for key, call in self._running.items() if not is_outdated(key)}

    def call(self, key: Key, function: Callable[[RequestContext], T], context: RequestContext) -> T:
        """Run `function` on this thread, unless it is running for `key` already.

        A caller in demand promotes a speculative call that it joins, and does not inherit its failure.
        """
        while True:
            with self._lock:
                if key not in self._running:
                    own, future = self._running[key] = context.child(), Future()
                    break
                other, future = self._running[key]
            was_less_urgent = other.priority > context.priority
            if context.priority is Priority.DEMAND:
                self._tasks.promote(other)
            if not was_less_urgent or future.exception() is None:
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
