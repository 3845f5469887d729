"""The unit that both tiers store."""

from typing import NamedTuple

from s3mountfs.model import Bytes, ObjectRef, Priority


class ChunkKey(NamedTuple):
    """A range of one version of one object."""

    ref: ObjectRef
    etag: str
    start: int
    stop: int


class ChunkWrite(NamedTuple):
    """A chunk on its way to the disk."""

    key: ChunkKey
    data: Bytes
    priority: Priority
    """DEMAND where it was read or asked for by name; anything else is a guess."""
    insist: bool = False
    """The user asked for it to be kept, so it displaces the least recently read data at once."""
