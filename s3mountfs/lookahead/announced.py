"""Keeps the files that one loader has announced fetched ahead of its workers."""

from s3mountfs.lookahead.hints import HintWindow
from s3mountfs.lookahead.prefetch_queue import PrefetchQueue, Supply
from s3mountfs.model import MIB, Priority

HEAD_OF_LARGE_FILE = 16 * MIB
"""Read-ahead takes over from there."""
_FIRST_FILES = 16
"""Until their size is known."""
_QUEUED_FILES = 128


class Announced:
    def __init__(self, supply: Supply, now: float) -> None:
        self.window = HintWindow(now)
        self._namespace, self._cache = supply.namespace, supply.cache
        self._queue = PrefetchQueue(supply, Priority.AHEAD, cold=True)
        self._queue.depth = HEAD_OF_LARGE_FILE

    def advance(self, memory: int, now: float) -> bool:
        """Returns whether there is more to do before the readers move on."""
        queue, window = self._queue, self.window
        for path in window.passed(now):
            if file := self._namespace.peek(path):
                start, stop = file.span
                self._cache.abandon(file.ref, file.version, start, min(stop, start + HEAD_OF_LARGE_FILE))
        capacity = memory // max(queue.mean_size, 1)
        queue.paths.extendleft(reversed(window.urgent(capacity)))
        # A short queue lets what is urgent overtake.
        wanted = _QUEUED_FILES - len(queue.paths) if queue.measured else _FIRST_FILES * queue.idle
        queue.paths.extend(upcoming := window.in_order(capacity, wanted))
        queue.advance()
        return bool(upcoming) or not queue.idle
