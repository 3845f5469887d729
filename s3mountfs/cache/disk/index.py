"""Where each chunk is: a hash table in a file, with one page to a bucket.

Nothing is loaded at the start, a lookup is one small read and takes no lock, and damage costs only
the slots that it hits. A slot is a hint: the checksums of the record decide what is served.
"""

import os
import struct
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from s3mountfs.cache.disk.files import LOOKUP_FLAGS, PAGE, OpenFile, discard

MAGIC = b"s3mountfs index\n"
_HEADER = struct.Struct("<16sQ")
_TRAFFIC = struct.Struct("<Q")
_CEILING = struct.Struct("<Qd")
_CEILING_AT = _HEADER.size + _TRAFFIC.size
_SLOT = struct.Struct("<8sIIdd")
_EMPTY = bytes(_SLOT.size)
UNKNOWN_MOUNT = 1
_STRIDE = 256 * PAGE
SLOTS_PER_BUCKET = PAGE // _SLOT.size


def new_mount_id() -> int:
    """A float holds it exactly."""
    return UNKNOWN_MOUNT + 1 + int.from_bytes(os.urandom(6))


class Slot(NamedTuple):
    """A stored chunk or, with segment 0, the history of one that was turned away, or a writer's claim."""

    tag: bytes
    segment: int = 0
    offset: int = 0
    """In the segment. With segment 0, the traffic at the last miss in KiB, modulo 2**32."""
    missed: float = 0.0
    missed_before: float = 0.0

    @classmethod
    def stored(cls, tag: bytes, segment: int, offset: int, mount_id: int = UNKNOWN_MOUNT) -> Self:
        return cls(tag, segment, offset, 0.0, -mount_id)

    @property
    def needs_no_key(self) -> bool:
        """Whether a stored chunk is known not to be of an SSE-C object. 0.1.0 stored those too."""
        return self.missed_before < 0

    def is_by(self, mount_id: int) -> bool:
        return self.missed_before == -mount_id

    @classmethod
    def claim(cls, tag: bytes, segment: int, now: float) -> Self:
        """Says that the chunk is being written to a segment. To a reader it is a history without misses."""
        return cls(tag, 0, segment, 0.0, now)

    @property
    def claimed(self) -> float:
        """When the claim was made, or 0 if this is none."""
        return 0.0 if self.segment or self.missed else self.missed_before


_as_slot: Callable[[tuple[object, ...]], Slot] = partial(tuple.__new__, Slot)
"""Half the cost of `Slot._make`."""


class IndexGone(OSError):
    """The file was replaced by a larger one, cleared or damaged."""

    def __init__(self) -> None:
        super().__init__("its index was deleted or damaged")


class Index:
    """Anybody may look up. Changes need the directory's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = OpenFile(path, LOOKUP_FLAGS)
        except FileNotFoundError:
            raise IndexGone from None
        self.size = self._file.size()
        self._buckets = self.size // PAGE - 1
        if self._buckets < 1 or not self.is_sound():
            raise IndexGone

    @classmethod
    def create(cls, path: Path) -> Self:
        discard(path)
        header = _HEADER.pack(MAGIC, 1).ljust(PAGE, b"\0")
        OpenFile(path, os.O_WRONLY | os.O_CREAT).write([header, bytes(PAGE)], 0)
        return cls(path)

    def is_sound(self) -> bool:
        """Whether this is still the directory's index, with its header and its whole length."""
        header = _HEADER.pack(MAGIC, self._buckets)
        return self._file.size_in_place() == self.size and self._file.peek(_HEADER.size, 0) == header

    def preload(self) -> None:
        """Get the file into the page cache. Lookups then need no thread."""
        with suppress(OSError):
            for offset in range(0, self.size, _STRIDE):
                os.pread(self._file.fd, _STRIDE, offset)

    @property
    def traffic(self) -> int:
        """Bytes that readers have missed, in all processes."""
        return int.from_bytes(self._file.peek(_TRAFFIC.size, _HEADER.size), "little")

    @traffic.setter
    def traffic(self, total: int) -> None:
        self._file.poke(_TRAFFIC.pack(total % (1 << 64)), _HEADER.size)

    @property
    def ceiling(self) -> tuple[int, float]:
        """What a cache without a limit of its own may take since a quota ran out, and when that was."""
        return _CEILING.unpack(self._file.peek(_CEILING.size, _CEILING_AT).ljust(_CEILING.size, b"\0"))

    @ceiling.setter
    def ceiling(self, size_and_time: tuple[int, float]) -> None:
        self._file.poke(_CEILING.pack(*size_and_time), _CEILING_AT)

    def find(self, tag: bytes, wait: bool = True) -> Slot | None:
        bucket = self._bucket(self._offset(tag), wait)
        at = _position(bucket, tag)
        return None if at < 0 else _as_slot(_SLOT.unpack_from(bucket, at))

    def locate(self, tag: bytes) -> tuple[Slot | None, int]:
        """The tag's slot, and its position in the bucket or else that of an empty one, or else -1."""
        bucket = self._bucket(self._offset(tag))
        at = _position(bucket, tag)
        if at < 0:
            return None, _position(bucket, _EMPTY)
        return _as_slot(_SLOT.unpack_from(bucket, at)), at

    def segments_at(self, place: bytes, wait: bool) -> list[int]:
        """The segments that slots name for any version of a chunk."""
        bucket, segments, at = self._bucket(self._offset(place), wait), [], 0
        while (at := _position(bucket, place, at)) >= 0:
            segments.append(_SLOT.unpack_from(bucket, at)[1])
            at += _SLOT.size
        return segments

    def count(self, segments: Container[int]) -> int:
        """How many slots point into these segments."""
        total = 0
        for offset in range(PAGE, self.size, _STRIDE):
            slots = _SLOT.iter_unpack(os.pread(self._file.fd, _STRIDE, offset))
            total += sum(fields[1] in segments for fields in slots)
        return total

    def put(self, slot: Slot) -> bool:
        """Write over the slot with the same tag, or an empty one. False if there is neither."""
        bucket = self._bucket(offset := self._offset(slot.tag))
        at = _position(bucket, slot.tag)
        if at < 0 and (at := _position(bucket, _EMPTY)) < 0:
            return False
        self._file.poke(_SLOT.pack(*slot), offset + at)
        return True

    def put_at(self, slot: Slot, position: int) -> None:
        self._file.poke(_SLOT.pack(*slot), self._offset(slot.tag) + position)

    def spare_slots(self, tag: bytes, stored: Container[int]) -> list[int]:
        """The positions in the tag's bucket that hold only history."""
        slots = enumerate(_SLOT.iter_unpack(self._bucket(self._offset(tag))))
        return [number * _SLOT.size for number, fields in slots if fields[1] not in stored]

    def doubled(self) -> Self:
        """Replace the file by one with twice the buckets. Both are on the disk for a moment."""
        path, draft_path = self._path, self._path.with_suffix(".new")
        draft = OpenFile(draft_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            header = _HEADER.pack(MAGIC, 2 * self._buckets) + _TRAFFIC.pack(self.traffic)
            draft.write([(header + _CEILING.pack(*self.ceiling)).ljust(PAGE, b"\0")], 0)
            for offset in range(PAGE, self.size, _STRIDE):
                low, high = self._split(os.pread(self._file.fd, _STRIDE, offset))
                draft.write(low, offset)
                draft.write(high, offset + self._buckets * PAGE)
            draft_path.replace(path)
        finally:
            draft_path.unlink(missing_ok=True)
        os.ftruncate(self._file.fd, 0)  # Sends every reader to the new file.
        return type(self)(path)

    def _split(self, buckets: bytes) -> tuple[list[bytes], list[bytes]]:
        byte, bit = divmod(self._buckets.bit_length() - 1, 8)
        low, high = [], []
        for first in range(0, len(buckets) - PAGE + 1, PAGE):
            slots = [buckets[at : at + _SLOT.size] for at in range(first, first + PAGE, _SLOT.size)]
            low.append(b"".join([s for s in slots if not s[byte] >> bit & 1]).ljust(PAGE, b"\0"))
            high.append(b"".join([s for s in slots if s[byte] >> bit & 1]).ljust(PAGE, b"\0"))
        return low, high

    def _offset(self, tag: bytes) -> int:
        return (1 + int.from_bytes(tag[:4], "little") % self._buckets) * PAGE

    def _bucket(self, offset: int, wait: bool = True) -> bytes:
        bucket = self._file.peek(PAGE, offset, wait)
        if len(bucket) != PAGE:
            raise IndexGone
        return bucket


def _position(bucket: bytes, prefix: bytes, start: int = 0) -> int:
    """The offset of the first slot that starts with `prefix`, or -1."""
    at = bucket.find(prefix, start)
    while at > 0 and at % _SLOT.size:
        at = bucket.find(prefix, at - at % _SLOT.size + _SLOT.size)
    return at
