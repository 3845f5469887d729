"""The table of segments: the files that chunks are appended to, and that are evicted whole.

The table, in the file `ledger`, saves every process from scanning the directory. The directory remains the
truth, and `reconcile` rebuilds the table from it. A checksum leads the file. It shows a torn or damaged
table, and one small read of it tells a process whether its own copy is current.
"""

import os
import re
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from xxhash import xxh3_64_digest

from s3mountfs.cache.disk.files import LOOKUP_FLAGS, SHORTAGES, OpenFile, discard, footprint
from s3mountfs.eventloop import WouldBlock

SEGMENT_NAME = re.compile(r"[0-9a-f]{8}\.seg")
_STAMP = 8
_TRUSTED_FOR = 0.05
_ROW = struct.Struct("<IQdd")


@dataclass(slots=True, eq=False)
class Segment:
    number: int
    size: int
    """As du counts it."""
    written: float
    """When it was last appended to."""
    used: float
    """When it was last read or appended to."""


def segment_path(folder: Path, number: int) -> str:
    return f"{folder}/{number:08x}.seg"


class SegmentTable:
    """Anybody may call `stored` and `probably_has`. The rest needs the directory's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = OpenFile(folder / "ledger", LOOKUP_FLAGS | os.O_CREAT)
        self.segments: list[Segment] = []
        """Least recently written first."""
        self._stamp: bytes | None = None
        self._stored: tuple[bytes | None, frozenset[int]] = (None, frozenset())
        self._trusted_until = 0.0

    def is_in_place(self) -> bool:
        return self._file.size_in_place() is not None

    def stored(self, wait: bool = True) -> frozenset[int]:
        """The numbers of the segments that exist. `wait` is as in `OpenFile.peek`."""
        if self._file.peek(_STAMP, 0, wait) != self._stored[0]:
            if not wait:
                raise WouldBlock
            if content := self._read() or self._read():
                self._stored = content[0], frozenset([row[0] for row in _ROW.iter_unpack(content[1])])
        return self._stored[1]

    def probably_has(self, number: int, wait: bool) -> bool:
        """Like `stored`, but may overlook what another process has just evicted. That saves most reads."""
        now = time.monotonic()
        if now < self._trusted_until and number in self._stored[1]:
            return True
        stored = self.stored(wait)
        self._trusted_until = now + _TRUSTED_FOR
        return number in stored

    def size(self) -> int:
        return sum([segment.size for segment in self.segments])

    def least_recently_used(self) -> Segment:
        return min(self.segments, key=attrgetter("used"))

    def open(self, number: int) -> OpenFile:
        return OpenFile(segment_path(self._folder, number))

    def load(self) -> bool:
        """Take up what other processes changed. False if the table is new or damaged."""
        if self._file.peek(_STAMP, 0) == self._stamp:
            return True
        self._stamp = None
        if content := self._read():
            self._stamp, self.segments = content[0], [Segment(*row) for row in _ROW.iter_unpack(content[1])]
        return content is not None

    def save(self) -> None:
        rows = b"".join([_ROW.pack(s.number, s.size, s.written, s.used) for s in self.segments])
        stamp = xxh3_64_digest(rows)
        if stamp == self._stamp:
            return
        self._stamp = None  # If writing fails, the next `load` must not trust what is in memory.
        self._file.write([stamp + rows], 0)
        if self._file.peek(1, _STAMP + len(rows)):
            os.ftruncate(self._file.fd, _STAMP + len(rows))
        self._stamp = stamp
        self._stored = stamp, frozenset([segment.number for segment in self.segments])

    def note_reads(self, reads: Mapping[int, float]) -> None:
        for segment in self.segments:
            if (read := reads.get(segment.number, 0.0)) > segment.used:
                segment.used = read

    def note_write(self, segment: Segment, size: int, now: float) -> None:
        segment.size, segment.written, segment.used = max(segment.size, size), now, now
        self.segments.remove(segment)
        self.segments.append(segment)
        self.save()

    def note_size(self, number: int, size: int) -> None:
        for segment in reversed(self.segments):
            if segment.number == number:
                if segment.size != size:
                    segment.size = size
                    self.save()
                return

    def reconcile(self, now: float) -> None:
        """Make the table say what the directory holds."""
        known = {segment.number: segment for segment in self.segments}
        found = []
        for name in filter(SEGMENT_NAME.fullmatch, os.listdir(self._folder)):
            with suppress(FileNotFoundError):
                number, status = int(name[:8], 16), os.lstat(self._folder / name)
                segment = known.get(number) or Segment(number, 0, status.st_mtime, status.st_mtime)
                # The clock may have been set back.
                written, used = min(segment.written, now), min(segment.used, now)
                found.append(Segment(number, footprint(status), written, used))
        found.sort(key=lambda segment: segment.written)
        self.segments = found
        if self._read() is None:
            self._stamp = None
        self.save()

    def add(self, now: float) -> tuple[Segment, OpenFile]:
        """Start a segment. Its number is random, so slots of evicted ones don't come back to life."""
        number = 0
        while number == 0 or number in self.stored():
            number = int.from_bytes(os.urandom(4))
        file = OpenFile(segment_path(self._folder, number), os.O_RDWR | os.O_CREAT | os.O_TRUNC)
        self.segments.append(Segment(number, 0, now, now))
        self.save()
        return self.segments[-1], file

    def remove(self, segment: Segment) -> None:
        # The table goes first, so that readers can tell an eviction from damage.
        self.segments.remove(segment)
        try:
            self.save()
        finally:
            discard(segment_path(self._folder, segment.number))

    def _read(self) -> tuple[bytes, bytes] | None:
        """The checksum and the rows. Without the lock, this may fail only because a writer is at work."""
        try:
            content = os.pread(self._file.fd, min(self._file.size(), 1 << 24), 0)
        except OSError as error:
            if error.errno in SHORTAGES:
                raise
            return None
        stamp, rows = content[:_STAMP], content[_STAMP:]
        return (stamp, rows) if stamp == xxh3_64_digest(rows) else None
