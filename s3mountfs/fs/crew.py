"""The threads that answer the kernel: a few, and one more for each that is stuck in a slow request.

libfuse's own pool wakes another thread for every request, only to have it queue for the GIL. A thread that
finds the next request waiting when it has finished the last saves those context switches.
"""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable
from threading import get_ident

log = logging.getLogger(__name__)

_MOST_THREADS = 1024
_REGULARS = 2 if (os.cpu_count() or 1) < 8 else 4
_TICK = 0.002
_TICKS_BEFORE_PARKING = 16
_TICKS_BEFORE_SLEEPING = 50


class Crew:
    def __init__(self) -> None:
        self._started_at: dict[int, int] = {}
        """For each thread that is in a callback, the tick at which it went in."""
        self._tick = 0
        self._watching = threading.Event()
        self._wanted = 0
        self._relief: list[threading.Event] = []

    def run(self, callback: Callable[..., int | None], *arguments: object) -> int:
        """Every callback goes through here."""
        thread = get_ident()
        self._started_at[thread] = self._tick
        if not self._watching.is_set():
            self._watching.set()
        try:
            return callback(*arguments) or 0
        except BaseException:
            # One that escaped into ctypes would come back as 0, which a read takes for the end of the file.
            log.exception("this is a bug in s3mountfs")
            return -errno.EIO
        finally:
            del self._started_at[thread]

    def start(self, answer_all: Callable[[], None], answerer: Callable[[], Callable[[], bool]]) -> None:
        """`answer_all` serves until the end. `answerer` makes a function that serves one request."""
        for _ in range(_REGULARS):
            threading.Thread(target=answer_all, name="fuse", daemon=True).start()
        threading.Thread(target=self._watch, args=(answerer,), name="fuse-watch", daemon=True).start()

    def _watch(self, answerer: Callable[[], Callable[[], bool]]) -> None:
        active_at = 0
        while self._watching.wait():
            time.sleep(_TICK)
            running = list(self._started_at.values())
            stuck = sum(tick < self._tick for tick in running)
            self._tick += 1
            # With every thread stuck, more requests may be waiting than we can see.
            extra = min(stuck, 16) if stuck >= _REGULARS + self._wanted else 0
            wanted = min(stuck + extra, _MOST_THREADS)
            if wanted > self._wanted:
                self._call_in(wanted, answerer)
            elif self._tick % _TICKS_BEFORE_PARKING == 0:
                self._wanted = (self._wanted + wanted) // 2
            if running:
                active_at = self._tick
            elif self._tick - active_at > _TICKS_BEFORE_SLEEPING:
                self._wanted, active_at = 0, self._tick
                self._watching.clear()
                if self._started_at:
                    self._watching.set()

    def _call_in(self, wanted: int, answerer: Callable[[], Callable[[], bool]]) -> None:
        first, self._wanted = self._wanted, wanted
        for number in range(first, wanted):
            if number < len(self._relief):
                self._relief[number].set()
                continue
            called = threading.Event()
            try:
                arguments = number, called, answerer()
                threading.Thread(target=self._relieve, args=arguments, name="fuse", daemon=True).start()
            except RuntimeError:  # The system allows no more threads, so requests have to queue.
                self._wanted = number
                return
            self._relief.append(called)

    def _relieve(self, number: int, called: threading.Event, answer_one: Callable[[], bool]) -> None:
        while answer_one():
            if number >= self._wanted:
                called.clear()
                if number >= self._wanted:
                    called.wait()
