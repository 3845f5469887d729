"""The memory tier, and the budget for every chunk that is held or on its way.

Not thread-safe: the chunk cache calls it under its own lock.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.model import Priority

_OVERHEAD = 512
"""What a chunk costs beside its data, which matters for tiny objects."""
_ABANDONED_AFTER = 5.0


@dataclass(slots=True)
class Guess:
    """A chunk that was fetched ahead and that nobody has read yet."""

    data: bytes
    arrived: float
    refused_by_disk: bool = False


def cost_of(key: ChunkKey) -> int:
    return key.stop - key.start + _OVERHEAD


class MemoryTier:
    def __init__(self, limit: int, keep_spent: int) -> None:
        """`keep_spent` caps the chunks of which every byte has been read."""
        self._limit = limit
        self._keep_spent = keep_spent
        self.guess_limit = limit // 2
        self._read: OrderedDict[ChunkKey, bytes] = OrderedDict()
        self._guesses: OrderedDict[ChunkKey, Guess] = OrderedDict()
        self._spent: OrderedDict[ChunkKey, None] = OrderedDict()
        self._spent_bytes = 0
        self._served: dict[ChunkKey, int] = {}
        self._read_bytes = 0
        self._guessed_bytes = 0
        """Held or reserved."""
        self._demanded_bytes = 0
        """Reserved for fetches that readers wait for."""

    @property
    def used(self) -> int:
        return self._read_bytes + self._guessed_bytes + self._demanded_bytes

    def __contains__(self, key: ChunkKey) -> bool:
        return key in self._read or key in self._guesses

    def get(self, key: ChunkKey) -> bytes | None:
        """A chunk that has been read before."""
        data = self._read.get(key)
        if data is not None:
            self._read.move_to_end(key)
        return data

    def guess(self, key: ChunkKey) -> Guess | None:
        return self._guesses.get(key)

    def add_read(self, key: ChunkKey, data: bytes) -> None:
        if key not in self._read:
            self._read[key] = data
            self._read_bytes += cost_of(key)
        self._trim()

    def spend(self, key: ChunkKey, count: int) -> None:
        """Note that `count` bytes of a chunk have been read."""
        if key in self._read and key not in self._spent:
            if (served := self._served.pop(key, 0) + count) < key.stop - key.start:
                self._served[key] = served
                return
            self._spent[key] = None
            self._spent_bytes += cost_of(key)
            while self._spent_bytes > self._keep_spent:
                self._evict(next(iter(self._spent)))

    def add_guess(self, key: ChunkKey, data: bytes) -> None:
        self.drop_guess(key)
        self._guesses[key] = Guess(data, time.monotonic())
        self._guessed_bytes += cost_of(key)

    def drop_guess(self, key: ChunkKey) -> Guess | None:
        guess = self._guesses.pop(key, None)
        if guess is not None:
            self._guessed_bytes -= cost_of(key)
        return guess

    def room_for(self, priority: Priority) -> int:
        """What guesses may take. Bulk evicts nothing that was read, and leaves room for read-ahead."""
        if priority is not Priority.BULK:
            return self.guess_limit - self._guessed_bytes
        return min(self.guess_limit * 3 // 4 - self._guessed_bytes, self._limit - self.used)

    def reserve(self, size: int, priority: Priority) -> bool:
        if priority is Priority.DEMAND:
            # One fetch may always run, however large, so that every read finishes.
            if self._demanded_bytes and self._demanded_bytes + size > self._limit - self.guess_limit:
                return False
            self._demanded_bytes += size
        else:
            while size > self.room_for(priority):
                if not self._evict_abandoned():
                    return False
            self._guessed_bytes += size
        self._trim()
        return True

    def release(self, size: int, priority: Priority) -> None:
        if priority is Priority.DEMAND:
            self._demanded_bytes -= size
        else:
            self._guessed_bytes -= size

    def _trim(self) -> None:
        while self._read and self.used > self._limit:
            self._evict(next(iter(self._read)))

    def _evict(self, key: ChunkKey) -> None:
        del self._read[key]
        self._served.pop(key, None)
        self._read_bytes -= cost_of(key)
        if key in self._spent:
            del self._spent[key]
            self._spent_bytes -= cost_of(key)

    def _evict_abandoned(self) -> bool:
        for key, guess in self._guesses.items():
            return time.monotonic() - guess.arrived > _ABANDONED_AFTER and self.drop_guess(key) is not None
        return False
