"""Policy: the budget for every chunk that a worker holds or is about to get.

A chunk is in one pool at a time. Guesses may take about half of the budget and never wait for it. Fetches in
demand take what they need from the chunks that have been read, and otherwise queue. A chunk that is on its
way to the disk cannot go, so those may hold an eighth before writes are skipped.
"""

import time
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.model import MIB, Priority

if TYPE_CHECKING:
    from s3mountfs.cache.fetch import Fetch

OVERHEAD = 512
"""What a chunk costs beside its data, which matters for tiny objects."""
_ABANDONED_AFTER = 5.0
_KEEP_SPENT_BESIDE_DISK = 16 * MIB
"""The kernel and the disk both hold what was read, and reused memory is far cheaper than fresh pages."""


class Chunk:
    """The server's record of a chunk in a worker."""

    __slots__ = (
        "arrived_at", "cost", "error", "fetch", "force_admit", "is_bulk", "key", "number", "pool",
        "served", "waiting", "was_refused", "worker",
    )  # fmt: skip

    def __init__(self, key: ChunkKey, number: int, worker: int, fetch: "Fetch") -> None:
        self.key, self.number, self.worker = key, number, worker
        self.cost = key.stop - key.start + OVERHEAD
        self.fetch: Fetch | None = fetch
        """None once it has arrived, or failed to."""
        self.error: Exception | None = None
        self.pool: Pool | None = None
        self.served = 0
        self.arrived_at = 0.0
        self.is_bulk = self.force_admit = False
        self.was_refused = False
        """By the disk, as a guess."""
        self.waiting: list[Callable[[], None]] = []
        """Called once it has arrived, or failed to."""


class Pool:
    __slots__ = ("chunks", "size")

    def __init__(self) -> None:
        self.chunks: OrderedDict[Chunk, None] = OrderedDict()
        self.size = 0

    def oldest(self) -> Chunk:
        return next(iter(self.chunks))


class MemoryBudget:
    def __init__(self, limit: int, has_disk: bool, evict: Callable[[Chunk], None]) -> None:
        """`evict` has to call `release`."""
        self.write_limit = limit // 8 if has_disk else 0
        self.guess_limit = (limit - self.write_limit) // 2
        self.used = 0
        self.unwritten = Pool()
        """These are in one of the other pools too."""
        self._limit, self._evict = limit, evict
        self._keep_spent = _KEEP_SPENT_BESIDE_DISK if has_disk else limit
        self._expected, self._demanded = Pool(), Pool()
        self._guesses, self._writing, self._read, self._spent = Pool(), Pool(), Pool(), Pool()

    def is_unread_guess(self, chunk: Chunk) -> bool:
        return chunk.pool is self._guesses

    def room_for(self, priority: Priority) -> int:
        """What guesses may take. Bulk evicts nothing that was read, and leaves room for read-ahead."""
        guessed = self._expected.size + self._guesses.size
        if priority is Priority.BULK:
            return min(self.guess_limit * 3 // 4 - guessed, self._limit - self.used)
        return min(self.guess_limit - guessed, self._limit - self._pinned())

    def make_room(self, size: int, priority: Priority) -> bool:
        if priority is Priority.DEMAND:
            # One fetch may always run, however large, so that every read finishes.
            is_alone = not self._demanded.size and self._writing.size <= self.write_limit
            return is_alone or self._pinned() + size <= self._limit
        while size > self.room_for(priority):
            if (
                not self._guesses.size
                or time.monotonic() - self._guesses.oldest().arrived_at < _ABANDONED_AFTER
            ):
                return False
            self._evict(self._guesses.oldest())
        return True

    def reserve(self, chunks: list[Chunk], priority: Priority) -> None:
        for chunk in chunks:
            self._move(chunk, self._demanded if priority is Priority.DEMAND else self._expected)
        self._trim()

    def expect(self, size: int) -> None:
        """Reserve, or give back, room for guesses that have no chunks yet."""
        self._expected.size += size
        self.used += size
        self._trim()

    def resize(self, chunk: Chunk, key: ChunkKey) -> None:
        pool = chunk.pool
        self._move(chunk, None)
        chunk.key, chunk.cost = key, key.stop - key.start + OVERHEAD
        self._move(chunk, pool)

    def keep_guess(self, chunk: Chunk) -> None:
        chunk.arrived_at = time.monotonic()
        self._move(chunk, self._guesses)

    def keep_read(self, chunk: Chunk) -> None:
        """It has arrived, and has been read just now or was asked for."""
        if chunk in self.unwritten.chunks:
            self._move(chunk, self._writing)
        else:
            self._move(chunk, self._spent if chunk.served >= chunk.cost - OVERHEAD else self._read)
            self._trim()

    def begin_write(self, chunk: Chunk) -> None:
        if chunk not in self.unwritten.chunks:
            chunk.arrived_at = time.monotonic()
            self.unwritten.chunks[chunk] = None
            self.unwritten.size += chunk.cost
            if chunk.pool is self._read or chunk.pool is self._spent:
                self._move(chunk, self._writing)

    def end_write(self, chunk: Chunk) -> None:
        if chunk in self.unwritten.chunks:
            del self.unwritten.chunks[chunk]
            self.unwritten.size -= chunk.cost
            if chunk.pool is self._writing:
                self.keep_read(chunk)

    def release(self, chunk: Chunk) -> None:
        self._move(chunk, None)
        self.end_write(chunk)

    def _pinned(self) -> int:
        return self.used - self._read.size - self._spent.size

    def _move(self, chunk: Chunk, pool: Pool | None) -> None:
        if (old := chunk.pool) is not None:
            del old.chunks[chunk]
            old.size -= chunk.cost
            self.used -= chunk.cost
        chunk.pool = pool
        if pool is not None:
            pool.chunks[chunk] = None
            pool.size += chunk.cost
            self.used += chunk.cost

    def _trim(self) -> None:
        while self._spent.size > self._keep_spent or (self.used > self._limit and self._spent.size):
            self._evict(self._spent.oldest())
        while self.used > self._limit and self._read.size:
            self._evict(self._read.oldest())
