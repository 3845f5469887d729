"""Read a file out of a zip.

A CRC covers a whole member, and a reader may stop anywhere, so the first read checks all of the member
before any byte goes out. On the way it saves a few states of the inflater, from which later reads resume.
"""

from __future__ import annotations

import struct
import threading
import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar
from zipfile import ZIP_DEFLATED, ZIP_STORED, compressor_names  # type: ignore[attr-defined]

from cachetools import LRUCache

from s3mountfs.archives.entries import Record
from s3mountfs.errors import ArchiveError
from s3mountfs.model import KIB, Bytes, ReadRange

LOCAL_MAGIC = b"PK\x03\x04"
LOCAL_HEADER = struct.Struct("<4s22xHH")
"""Signature, then the lengths of the name and of the extra field."""
ENCRYPTED = 0xFFFF
"""Stands in for the compression method."""
EMPTY_DEFLATE_SIZE = 2

BLOCK = 256 * KIB
INPUT_STEP = 64 * KIB
RECENT_BLOCKS = 16
"""Kept by each open file, since the kernel's parallel reads arrive a little out of order."""
MAX_CHECKPOINTS = 128
"""Per member. Each takes up to 100 kB."""

Kept = TypeVar("Kept")


@dataclass(frozen=True, slots=True)
class ZipMember:
    archive: Hashable
    """Identifies the archive's version, so that a large member is checked once and not at every open."""
    record: Record

    @property
    def size(self) -> int:
        return self.record.size

    @property
    def span(self) -> tuple[int, int]:
        return self.record.start, self.record.stop

    @property
    def doubtfully_empty(self) -> bool:
        """The kernel never reads an empty file, so somebody else has to check this one."""
        record = self.record
        return not record.size and (record.crc != 0 or record.packed_size > EMPTY_DEFLATE_SIZE)

    def open(self, read_object: ReadRange, checked: CheckedMembers | None = None) -> ReadRange:
        return _Reader(self, read_object, checked).read


class _Cursor:
    """A place in a member's packed bytes, and what it takes to go on from there."""

    def __init__(self, position: int, stop: int, inflater: zlib._Decompress | None) -> None:
        self._position = position
        self._stop = stop
        self._inflater = inflater

    def copy(self) -> _Cursor:
        return _Cursor(self._position, self._stop, self._inflater and self._inflater.copy())

    def take(self, count: int, read_object: ReadRange) -> bytes:
        """The next `count` bytes of content, or fewer at its end."""
        if self._inflater is None:
            return self._packed(count, read_object)
        pieces = []
        while count and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._packed(INPUT_STEP, read_object)
            piece = self._inflater.decompress(packed, count)
            if not packed and not piece:
                break
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)

    def _packed(self, count: int, read_object: ReadRange) -> bytes:
        start, self._position = self._position, min(self._position + count, self._stop)
        return b"".join(read_object(start, self._position)) if start < self._position else b""


class _Checked(NamedTuple):
    """What checking a member has taught us."""

    data_start: int
    checkpoints: dict[int, _Cursor]
    """By the number of the block that each is about to give."""


class CheckedMembers:
    """Spares large members a check at every open. A member cannot carry this, as inodes store it pickled."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checked: LRUCache[ZipMember, _Checked] = LRUCache(
            4 * MAX_CHECKPOINTS, getsizeof=lambda checked: len(checked.checkpoints)
        )

    def check_once(self, member: ZipMember, check: Callable[[], _Checked]) -> _Checked:
        with self._lock:
            checked = self._checked.get(member)
        checked = checked or check()
        with self._lock:
            self._checked[member] = checked
        return checked


class _Reader:
    def __init__(self, member: ZipMember, read_object: ReadRange, earlier: CheckedMembers | None) -> None:
        self._member = member
        self._record = member.record
        self._read_object = read_object
        self._block_count = -(-member.size // BLOCK)
        self._earlier = earlier if self._block_count > RECENT_BLOCKS else None
        self._lock = threading.Lock()
        self._checked: _Checked | None = None
        self._damage: str | None = None
        self._blocks: dict[int, bytes] = {}
        self._cursors: dict[int, _Cursor] = {}

    def read(self, start: int, stop: int) -> Sequence[Bytes]:
        with self._lock:
            checked = self._checked or self._check_once()
            if self._record.method == ZIP_DEFLATED or self._block_count <= RECENT_BLOCKS:
                return [
                    self._block(number, checked)[max(start - number * BLOCK, 0) : stop - number * BLOCK]
                    for number in range(start // BLOCK, -(-stop // BLOCK))
                ]
        return self._read_object(checked.data_start + start, checked.data_start + stop)

    def _check_once(self) -> _Checked:
        if self._damage:
            raise ArchiveError(self._damage)
        earlier = self._earlier
        try:
            self._checked = earlier.check_once(self._member, self._check) if earlier else self._check()
        except (ArchiveError, zlib.error) as error:
            self._damage = f"this zip member cannot be read: {error}"
            raise ArchiveError(self._damage) from error
        return self._checked

    def _check(self) -> _Checked:
        record = self._record
        if record.method not in (ZIP_STORED, ZIP_DEFLATED):
            method = compressor_names.get(record.method, f"method {record.method}")
            how = "encrypted" if record.method == ENCRYPTED else f"compressed with {method}"
            raise ArchiveError(f"it is {how}; pack it again as stored or deflated")
        data_start = self._find_data()
        inflater = zlib.decompressobj(-zlib.MAX_WBITS) if record.method == ZIP_DEFLATED else None
        cursor = _Cursor(data_start, data_start + record.packed_size, inflater)
        spacing = max(RECENT_BLOCKS, -(-self._block_count // MAX_CHECKPOINTS)) if inflater else record.size
        checkpoints = {}
        crc = 0
        for number in range(self._block_count):
            if self._block_count > RECENT_BLOCKS and number % spacing == 0:
                checkpoints[number] = cursor.copy()
            block = self._take_block(cursor, number)
            crc = zlib.crc32(block, crc)
            if number < RECENT_BLOCKS:
                self._blocks[number] = block
        if cursor.take(1, self._read_object):
            raise ArchiveError(f"it is longer than its declared size of {record.size} bytes")
        if crc != record.crc:
            raise ArchiveError("it fails its CRC check")
        return _Checked(data_start, checkpoints)

    def _find_data(self) -> int:
        record = self._record
        name_start = record.start + LOCAL_HEADER.size
        if name_start <= record.stop:
            header = b"".join(self._read_object(record.start, name_start))
            magic, name_length, extra_length = LOCAL_HEADER.unpack(header)
            data_start: int = name_start + name_length + extra_length
            if magic == LOCAL_MAGIC and name_length and data_start + record.packed_size <= record.stop:
                name = b"".join(self._read_object(name_start, name_start + name_length))
                if zlib.crc32(name) == record.name_crc:
                    return data_start
        raise ArchiveError("its header disagrees with the zip's directory")

    def _take_block(self, cursor: _Cursor, number: int) -> bytes:
        length = min(BLOCK, self._record.size - number * BLOCK)
        block = cursor.take(length, self._read_object)
        if len(block) < length:
            raise ArchiveError(f"it is shorter than its declared size of {self._record.size} bytes")
        return block

    def _block(self, wanted: int, checked: _Checked) -> bytes:
        if wanted in self._blocks:
            return self._blocks[wanted]
        cursors = checked.checkpoints | self._cursors
        first = max(number for number in cursors if number <= wanted)
        cursor = cursors[first].copy()
        for number in range(first, wanted + 1):
            block = self._take_block(cursor, number)
            if wanted - number < RECENT_BLOCKS // 2:
                _keep_recent(self._blocks, number, block)
        _keep_recent(self._cursors, wanted + 1, cursor)
        return block


def _keep_recent(recent: dict[int, Kept], number: int, value: Kept) -> None:
    recent.pop(number, None)
    recent[number] = value
    if len(recent) > RECENT_BLOCKS:
        del recent[next(iter(recent))]
