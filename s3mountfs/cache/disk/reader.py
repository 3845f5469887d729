"""Reads and verifies records. It takes no lock: whatever a writer does meanwhile, the checksums decide."""

import resource
from collections import OrderedDict
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from s3mountfs.cache.disk.direct import DirectReader
from s3mountfs.cache.disk.files import SHORTAGES
from s3mountfs.cache.disk.index import Slot
from s3mountfs.cache.disk.records import BLOCK, CHECKSUM_SIZE, checksums, table_size
from s3mountfs.cache.disk.segments import segment_path

_MOST_OPEN_SEGMENTS = 256
_MOST_TABLES = 512


class RecordReader:
    """Thread-safe, because each change to its dictionaries is one call and a lost entry is made again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: OrderedDict[int, DirectReader] = OrderedDict()
        """Least recently used first."""
        self._tables: dict[Slot, bytes] = {}
        """Of chunks that are being read piece by piece, so that each piece takes one read of the disk."""

    def read(self, slot: Slot, size: int, seed: int, start: int, stop: int) -> memoryview | None:
        """Part of a chunk of `size` bytes, valid until this thread's next read. None if it is damaged."""
        file = self._file(slot.segment)
        first, end = start // BLOCK, -(-stop // BLOCK)
        length = min(end * BLOCK, size) - first * BLOCK
        data_offset = table_size(size)
        if first == 0:
            record = file.read(data_offset + length, slot.offset)
            table, blocks = bytes(record[:data_offset]), record[data_offset:]
        else:
            table = self._tables.get(slot) or bytes(file.read(data_offset, slot.offset))
            blocks = file.read(length, slot.offset + data_offset + first * BLOCK)
        expected = table[first * CHECKSUM_SIZE : end * CHECKSUM_SIZE]
        if len(blocks) != length or checksums(blocks, seed + first) != expected:
            return None
        if length < size:
            if len(self._tables) >= _MOST_TABLES:
                self._tables.clear()
            self._tables[slot] = table
        return blocks[start - first * BLOCK : stop - first * BLOCK]

    def forget(self, slot: Slot) -> None:
        self._files.pop(slot.segment, None)
        self._tables.pop(slot, None)

    def close_segments(self, keep: Container[int] = ()) -> None:
        for number in list(self._files):
            if number not in keep:
                self._files.pop(number, None)

    def _file(self, number: int) -> DirectReader:
        try:
            self._files.move_to_end(number)
            return self._files[number]
        except KeyError:
            pass
        share = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
        with suppress(KeyError):
            while len(self._files) >= min(share, _MOST_OPEN_SEGMENTS):
                self._files.popitem(last=False)
        path = segment_path(self._folder, number)
        try:
            file = DirectReader(path)
        except OSError as error:
            if error.errno not in SHORTAGES:
                raise
            self.close_segments()
            file = DirectReader(path)
        self._files[number] = file
        return file
