"""A worker's memory for entries, from their claim until they are written."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 3.0


class WriteRoom:
    def __init__(
        self, limit: int, most: int, on_busy: Callable[[bool], None], on_timeout: Callable[[float], None]
    ) -> None:
        """It takes `most` entries of `limit` bytes together, and always one."""
        self.entries = 0
        self._free, self._most = limit, most
        self._on_busy, self._on_timeout = on_busy, on_timeout
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def take(self, size: int) -> bool:
        """Fetches wait a little for writes, since what is not written is fetched by every node."""
        waiter = size, asyncio.Future[None]()
        self._waiting.append(waiter)
        self._admit()
        if not waiter[1].done():
            await asyncio.wait([waiter[1]], timeout=_LONGEST_WAIT)
        if not waiter[1].done():
            self._waiting.remove(waiter)
            self._on_timeout(_LONGEST_WAIT)
        return waiter[1].done()

    def give_back(self, size: int) -> None:
        self._free, self.entries = self._free + size, self.entries - 1
        if not self.entries:
            self._on_busy(False)
        self._admit()

    @contextmanager
    def pausing(self) -> Iterator[None]:
        """An entry that waits for its turn to be written holds memory, but no connection."""
        self._most += 1
        self._admit()
        try:
            yield
        finally:
            self._most -= 1

    def _admit(self) -> None:
        waiting = self._waiting
        while waiting and (not self.entries or (waiting[0][0] <= self._free and self.entries < self._most)):
            size, admitted = waiting.popleft()
            self._free, self.entries = self._free - size, self.entries + 1
            if self.entries == 1:
                self._on_busy(True)
            admitted.set_result(None)
