"""The memory of the chunks that a worker holds."""

import mmap
from collections.abc import Callable

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.model import KIB, Priority

_SMALLEST_MAPPED = 256 * KIB
_NOTHING = memoryview(b"")


class BufferPool:
    """Keeps spare memory of a chunk's size, since fresh pages cost more than the copy that fills them."""

    def __init__(self, chunk_size: int, spare_limit: int) -> None:
        self._chunk_size = chunk_size
        self._most_spare = spare_limit // chunk_size
        self._spare: list[mmap.mmap] = []

    def take(self, size: int) -> memoryview:
        """Large ones start on a page, so that the disk takes them without a copy."""
        if size < _SMALLEST_MAPPED:
            return memoryview(bytearray(size))
        if size == self._chunk_size and self._spare:
            return memoryview(self._spare.pop())
        return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))

    def give_back(self, memory: object) -> None:
        if isinstance(memory, mmap.mmap) and len(memory) == self._chunk_size:  # noqa: SIM102
            if len(self._spare) < self._most_spare:
                self._spare.append(memory)


class Buffer:
    """One chunk. Its memory is used again once nobody refers to the buffer, so keep that, not just `data`."""

    __slots__ = (
        "_pool", "data", "filled", "force_admit", "is_lost", "key", "number",
        "priority", "waiting",
    )  # fmt: skip

    key: ChunkKey

    def __init__(self, number: int, pool: BufferPool) -> None:
        self.number = number
        self.data = _NOTHING
        self.filled = 0
        self.is_lost = False
        """Its fetch has failed."""
        self.priority = Priority.BULK
        self.force_admit = False
        self.waiting: list[Callable[[], None]] = []
        self._pool = pool

    def allocate(self) -> None:
        self.data = self._pool.take(self.key.stop - self.key.start)

    def wake(self) -> None:
        waiting, self.waiting = self.waiting, []
        for resume in waiting:
            resume()

    def __del__(self) -> None:
        self._pool.give_back(self.data.obj)
