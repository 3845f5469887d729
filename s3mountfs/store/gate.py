"""Limits the requests in flight. The most urgent go first, and throttling lowers the limit."""

import threading
import time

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
        self._waiting: list[tuple[Errand, threading.Event]] = []
        self._cut_at = 0.0

    @property
    def throttled(self) -> bool:
        return time.monotonic() - self._cut_at < 5

    def enter(self, errand: Errand) -> None:
        with self._lock:
            # Whoever waits is held back by the same test, so this overtakes nobody as urgent.
            if self._active < share_of(self._limit, errand.priority):
                self._active += 1
                return
            admitted = threading.Event()
            self._waiting.append((errand, admitted))
        admitted.wait()

    def leave(self, throttled: bool) -> None:
        with self._lock:
            if throttled:
                self._cut_at = time.monotonic()
            wanted = self._limit - _CUT if throttled else self._limit + _RISE
            self._limit = min(self._ceiling, max(_FLOOR, wanted))
            self._active -= 1
            self._admit()

    def reconsider(self) -> None:
        """Call this after an errand has become more urgent."""
        with self._lock:
            self._admit()

    def _admit(self) -> None:
        while self._waiting:
            first = min(self._waiting, key=lambda waiter: waiter[0].priority)
            if self._active >= share_of(self._limit, first[0].priority):
                return
            self._waiting.remove(first)
            self._active += 1
            first[1].set()
