"""Keeps a sliding window of fetches ahead of a reader that has announced its order."""

import time
from collections.abc import Sequence

from s3mountfs.lookahead.feed import Feed, Supply
from s3mountfs.model import MIB, Priority

_WIDEST = 768
_FIRST_WINDOW = 16
HEAD_OF_LARGE_FILE = 16 * MIB
"""Read-ahead takes over from there."""


class Plan:
    def __init__(self, paths: Sequence[str], supply: Supply) -> None:
        self.used_at = time.monotonic()
        self._paths = paths
        self._namespace, self._cache = supply.namespace, supply.cache
        self._feed = Feed(supply, Priority.AHEAD, cold=True)
        self._feed.depth = HEAD_OF_LARGE_FILE
        self._first_position = {path: position for position, path in reversed(list(enumerate(paths)))}
        self._window: dict[str, list[int]] = {}
        """Where each path that is fed and not yet opened stands. A sampler may repeat one."""
        self._passed = 0
        self._reader = 0
        self._fed = 0

    def __contains__(self, path: str) -> bool:
        return path in self._first_position

    def note_open(self, path: str) -> None:
        if positions := self._window.get(path):
            position = positions.pop(0)
        elif (position := self._first_position.get(path, -1)) < self._fed:
            return
        self._reader = max(self._reader, position + 1)
        self.used_at = time.monotonic()

    def advance(self, memory: int) -> bool:
        """Returns whether there is more to do before the reader moves on."""
        feed = self._feed
        width = max(2, min(memory // max(feed.mean_size, 1), _WIDEST))
        # Workers of one loader run some batches apart, so what is just behind may still be read.
        self._pass(self._reader - 2 * _WIDEST)
        stop = min(
            self._reader + width, len(self._paths), self._fed + (width if feed.measured else _FIRST_WINDOW)
        )
        if feed.idle or feed.measured:
            for position in range(self._fed, stop):
                self._window.setdefault(self._paths[position], []).append(position)
                feed.paths.append(self._paths[position])
            self._fed = max(self._fed, stop)
        feed.advance()
        return not feed.idle or self._fed < min(self._reader + width, len(self._paths))

    def _pass(self, position: int) -> None:
        """Free what the reader skipped, or took from the kernel's cache."""
        for passed in range(self._passed, min(position, self._fed)):
            path = self._paths[passed]
            if path in self._window and max(self._window[path], default=passed) <= passed:
                del self._window[path]
                if file := self._namespace.peek(path):
                    start, stop = file.span
                    self._cache.abandon(file.ref, file.version, start, min(stop, start + HEAD_OF_LARGE_FILE))
        if position > self._fed:  # It has jumped, as when a job resumes.
            self._feed.paths.clear()
            self._fed = self._reader
        self._passed = max(self._passed, position)
