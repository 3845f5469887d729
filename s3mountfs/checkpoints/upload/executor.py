"""An executor for work that has to go on while the interpreter exits."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class ExitSafeExecutor(Executor):
    """ThreadPoolExecutor refuses new work once the main thread has ended, in the middle of an upload."""

    def __init__(self, max_workers: int) -> None:
        self._most = max_workers
        self._tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        task = partial(run_into, future, partial(fn, *args, **kwargs))
        if self._grow():
            self._tasks.put(task)
        else:
            task()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _grow(self) -> bool:
        """Whether there is a thread to do the work. Python 3.12 starts none in an atexit handler."""
        with self._lock:
            if len(self._threads) < self._most:
                thread = threading.Thread(target=self._work, name="s3mountfs-upload", daemon=True)
                try:
                    thread.start()
                    self._threads.append(thread)
                except RuntimeError:
                    self._most = len(self._threads)
            return bool(self._threads)

    def _work(self) -> None:
        while task := self._tasks.get():
            task()
            del task  # It may hold a file's content.


def run_into(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
