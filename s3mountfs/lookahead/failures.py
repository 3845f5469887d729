"""What look-ahead does about its failures: it pauses while the store is down, and then tries them again."""

import time
from collections.abc import Callable

from cachetools import LRUCache

from s3mountfs.errors import Unavailable
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.runtime.runtime import Runtime

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_ROUNDS = 2
"""For a path that fails while the store answers others."""


class Failures:
    def __init__(self, runtime: Runtime, wake: Callable[[], None]) -> None:
        self._runtime, self._wake = runtime, wake
        self._pause, self._paused_at = 0.0, float("-inf")
        self._rounds: LRUCache[str, tuple[int, float]] = LRUCache(65_536)
        """How many each path has had, and when the last one failed."""

    @property
    def is_paused(self) -> bool:
        return (
            time.monotonic() < self._paused_at + self._pause
            and self._runtime.scheduler.answered_at < self._paused_at
        )

    def may_retry(self, path: str, failure: BaseException) -> bool:
        if not isinstance(failure, Unavailable | BadCredentials):
            return False
        now, answered_at = time.monotonic(), self._runtime.scheduler.answered_at
        rounds, failed_at = self._rounds.get(path, (0, now))
        rounds += answered_at > failed_at
        self._rounds[path] = rounds, now
        if rounds >= _ROUNDS:
            return False
        if not self.is_paused:
            is_same_outage = answered_at < self._paused_at
            self._pause = min(2 * self._pause, _LONGEST_PAUSE) if is_same_outage else _FIRST_PAUSE
            self._paused_at = now
            self._runtime.loop.call_later(self._pause + 0.01, self._wake)
        return True
