"""The memory of the chunks that a worker holds."""

import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.eventloop import Loop
from s3mountfs.model import KIB, MIB, Priority

_SMALLEST_MAPPED = 256 * KIB
_SLAB = 32 * MIB
_TRIM_SECONDS = 5.0
Place = tuple[mmap.mmap, int]
_NOTHING = memoryview(b"")


class BufferPool:
    """Keeps spare memory of a chunk's size, since fresh pages cost more than the copy that fills them.

    It is cut from slabs of huge pages, which are quicker to fault in, to copy and to hand to the disk.
    """

    def __init__(self, loop: Loop, chunk_size: int, spare_limit: int) -> None:
        self._loop = loop
        self._chunk_size = chunk_size if chunk_size % mmap.PAGESIZE == 0 else 0
        self._most_spare = spare_limit // chunk_size
        self._spare: list[Place] = []
        self._empty: list[Place] = []
        self._fewest_spare = 0
        """Since the last trim. So many have not been needed."""
        self._trim()

    def take(self, size: int) -> tuple[memoryview, Place | None]:
        """Large ones start on a page, so that the disk takes them without a copy."""
        if size < _SMALLEST_MAPPED:
            return memoryview(bytearray(size)), None
        if size != self._chunk_size:
            return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)), None
        if not (self._spare or self._empty):
            slab = mmap.mmap(-1, max(_SLAB // size, 1) * size, mmap.MAP_PRIVATE)
            with suppress(OSError):
                slab.madvise(mmap.MADV_HUGEPAGE)
            self._empty += [(slab, offset) for offset in reversed(range(0, len(slab), size))]
        slab, offset = place = (self._spare or self._empty).pop()
        self._fewest_spare = min(self._fewest_spare, len(self._spare))
        return memoryview(slab)[offset : offset + size], place

    def give_back(self, place: Place) -> None:
        """Any thread may call this."""
        if len(self._spare) < self._most_spare:
            self._spare.append(place)
        else:
            self._free(place)

    def _trim(self) -> None:
        for _ in range(self._fewest_spare):
            self._free(self._spare.pop(0))
        self._fewest_spare = len(self._spare)
        self._loop.call_later(_TRIM_SECONDS, self._trim)

    def _free(self, place: Place) -> None:
        slab, offset = place
        with suppress(OSError):  # Or the kernel would fill the gap again, to make a huge page.
            slab.madvise(mmap.MADV_NOHUGEPAGE)
        slab.madvise(mmap.MADV_DONTNEED, offset, self._chunk_size)
        self._empty.append(place)


@dataclass(slots=True, eq=False, repr=False)
class Buffer:
    """One chunk. Its memory is used again once nobody refers to the buffer, so keep that, not just `data`."""

    number: int
    _pool: BufferPool
    key: ChunkKey = field(init=False)
    data: memoryview = _NOTHING
    filled: int = 0
    is_lost: bool = False
    """Its fetch has failed."""
    priority: Priority = Priority.BULK
    force_admit: bool = False
    waiting: list[Callable[[], None]] = field(default_factory=list)
    _place: Place | None = None

    def allocate(self) -> None:
        self.data, self._place = self._pool.take(self.key.stop - self.key.start)

    def fill(self, key: ChunkKey, data: bytes, priority: Priority) -> None:
        self.key, self.data, self.filled = key, memoryview(data), len(data)
        self.priority = min(self.priority, priority)

    def wake(self) -> None:
        waiting, self.waiting = self.waiting, []
        for resume in waiting:
            resume()

    def __del__(self) -> None:
        if self._place is not None:
            self._pool.give_back(self._place)
