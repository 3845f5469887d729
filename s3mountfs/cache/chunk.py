"""The unit that both tiers store."""

from typing import NamedTuple

from s3mountfs.model import KIB, MIB, Bytes, ObjectRef, Priority, Version, new_tuple

REQUEST_SIZE = 4 * MIB
"""Adjacent chunks share a GET up to this size, and an object no larger is fetched whole."""
BLOCK_SIZE = 64 * KIB
"""A chunk that is read sparsely is fetched and kept in parts of this size."""


class ChunkKey(NamedTuple):
    """A range of one version of one object."""

    ref: ObjectRef
    etag: str
    start: int
    stop: int


def chunk_keys(ref: ObjectRef, version: Version, start: int, stop: int, chunk_size: int) -> list[ChunkKey]:
    """The chunks that hold a range."""
    size, first = version.size, start - start % chunk_size
    if start >= stop or start >= size:
        return []
    if stop - first <= chunk_size:
        return [new_tuple(ChunkKey, (ref, version.etag, first, min(first + chunk_size, size)))]
    return [
        ChunkKey(ref, version.etag, offset, min(offset + chunk_size, size))
        for offset in range(first, min(stop, size), chunk_size)
    ]


def block_keys(chunk: ChunkKey, start: int, stop: int) -> list[ChunkKey]:
    """The blocks of a chunk that hold its part of a range."""
    first = max(chunk.start, start - (start - chunk.start) % BLOCK_SIZE)
    return [
        ChunkKey(chunk.ref, chunk.etag, offset, min(offset + BLOCK_SIZE, chunk.stop))
        for offset in range(first, min(stop, chunk.stop), BLOCK_SIZE)
    ]


class ChunkWrite(NamedTuple):
    """A chunk on its way to the disk."""

    key: ChunkKey
    data: Bytes
    priority: Priority
    """DEMAND where it was read or asked for by name; anything else is a prefetch."""
    force_admit: bool = False
    """The user asked for it to be kept, so it displaces the least recently read data at once."""
