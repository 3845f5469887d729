"""Limits the requests in flight. The most urgent go first, and throttling lowers the limit."""

import time
from queue import SimpleQueue

from s3mountfs.locks import BriefLock
from s3mountfs.model import Errand, Priority

_SHARES = {Priority.DEMAND: 1.0, Priority.AHEAD: 0.875, Priority.BULK: 0.75}
_FLOOR = 2
_RISE, _CUT = 0.25, 2.0
"""Per reply. The limit settles where one request in nine is throttled, and a stray 503 costs nothing."""


def share_of(limit: float, priority: Priority) -> int:
    """How many of `limit` places a priority may fill. The rest stay free for more urgent work."""
    return max(1, int(limit * _SHARES[priority]))


class Gate:
    def __init__(self, limit: int) -> None:
        self._ceiling = limit
        self._limit = float(limit)
        self._lock = BriefLock()
        self._active = 0
        self._guessing = 0
        self._waiting: list[tuple[Errand, SimpleQueue[bool]]] = []
        self._cut_at = 0.0

    @property
    def throttled(self) -> bool:
        return time.monotonic() - self._cut_at < 5

    def enter(self, errand: Errand) -> bool:
        """Returns whether the place was taken for a guess, which `leave` needs to know."""
        with self._lock:
            # Whoever waits is held back by the same test, so this overtakes nobody as urgent.
            if self._has_place(priority := errand.priority):
                return self._take_place(priority)
            admitted: SimpleQueue[bool] = SimpleQueue()
            self._waiting.append((errand, admitted))
        return admitted.get()

    def leave(self, guessed: bool, throttled: bool) -> None:
        with self._lock:
            if throttled:
                self._cut_at = time.monotonic()
            wanted = self._limit - _CUT if throttled else self._limit + _RISE
            self._limit = min(self._ceiling, max(_FLOOR, wanted))
            self._active -= 1
            self._guessing -= guessed
            self._admit()

    def reconsider(self) -> None:
        """Call this after an errand has become more urgent."""
        with self._lock:
            self._admit()

    def _admit(self) -> None:
        while self._waiting:
            first = min(self._waiting, key=lambda waiter: waiter[0].priority)
            if not self._has_place(priority := first[0].priority):
                return
            self._waiting.remove(first)
            first[1].put(self._take_place(priority))

    def _has_place(self, priority: Priority) -> bool:
        # If demand counted against the share too, every request of a fill would queue for the last place.
        return self._active < int(self._limit) and self._guessing < share_of(self._limit, priority)

    def _take_place(self, priority: Priority) -> bool:
        guessed = priority is not Priority.DEMAND
        self._active += 1
        self._guessing += guessed
        return guessed
