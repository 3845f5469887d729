"""The list of segments: the files that chunks are appended to, and that are evicted whole.

The ledger saves every process from scanning the directory. The directory remains the truth, and
`reconcile` rebuilds the ledger from it.
"""

import os
import re
import secrets
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh3_64_digest

from s3mountfs.cache.disk.files import OpenFile, discard, footprint

SEGMENT_NAME = re.compile(r"[0-9a-f]{8}\.seg")
_STAMP = 8
_ROW = struct.Struct("<IQdd")


@dataclass(slots=True)
class Segment:
    number: int
    size: int
    """As du counts it."""
    created: float
    used: float
    """When it was last read or appended to."""


def segment_path(folder: Path, number: int) -> Path:
    return folder / f"{number:08x}.seg"


class Ledger:
    """Anybody may call `stored`. The rest needs the directory's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = OpenFile(folder / "ledger", os.O_RDWR | os.O_CREAT)
        self.segments: list[Segment] = []
        """Oldest first. Chunks are appended to the last."""
        self._stamp: bytes | None = None
        self._stored: tuple[bytes | None, frozenset[int]] = (None, frozenset())

    def is_in_place(self) -> bool:
        return self._file.is_in_place()

    def stored(self) -> frozenset[int]:
        """The numbers of the segments that exist."""
        if self._file.peek(_STAMP, 0) != self._stored[0] and (content := self._read()):
            self._stored = content[0], frozenset(segment.number for segment in content[1])
        return self._stored[1]

    def load(self) -> bool:
        """Take up what other processes changed. False if the ledger is new or damaged."""
        if self._file.peek(_STAMP, 0) == self._stamp:
            return True
        content = self._read()
        self._stamp, self.segments = content or (None, self.segments)
        return content is not None

    def save(self) -> None:
        rows = b"".join([_ROW.pack(s.number, s.size, s.created, s.used) for s in self.segments])
        stamp = xxh3_64_digest(rows)
        if stamp == self._stamp:
            return
        self._stamp = None  # If writing fails, the next `load` must not trust what is in memory.
        self._file.write([stamp, rows], 0)
        os.ftruncate(self._file.fd, _STAMP + len(rows))
        self._stamp = stamp
        self._stored = stamp, frozenset(segment.number for segment in self.segments)

    def reconcile(self, now: float) -> None:
        """Make the ledger say what the directory holds."""
        known = {segment.number: segment for segment in self.segments}
        found = []
        for name in filter(SEGMENT_NAME.fullmatch, os.listdir(self._folder)):
            with suppress(FileNotFoundError):
                number, status = int(name[:8], 16), os.lstat(self._folder / name)
                segment = known.get(number) or Segment(number, 0, status.st_mtime, status.st_mtime)
                # The clock may have been set back.
                created, used = min(segment.created, now), min(segment.used, now)
                found.append(Segment(number, footprint(status), created, used))
        found.sort(key=lambda segment: segment.created)
        self.segments = found
        if self._read() is None:
            self._stamp = None
        self.save()

    def add(self, now: float) -> OpenFile:
        """Start a segment. Its number is random, so slots of evicted ones don't come back to life."""
        number = 0
        while number == 0 or number in self.stored():
            number = secrets.randbits(32)
        self.segments.append(Segment(number, 0, now, now))
        self.save()
        return OpenFile(segment_path(self._folder, number), os.O_RDWR | os.O_CREAT | os.O_TRUNC)

    def remove(self, segment: Segment) -> None:
        # The ledger goes first, so that readers can tell an eviction from damage.
        self.segments.remove(segment)
        try:
            self.save()
        finally:
            discard(segment_path(self._folder, segment.number))

    def _read(self) -> tuple[bytes, list[Segment]] | None:
        try:
            content = os.pread(self._file.fd, min(os.fstat(self._file.fd).st_size, 1 << 24), 0)
        except OSError:
            return None
        stamp, rows = content[:_STAMP], content[_STAMP:]
        if stamp != xxh3_64_digest(rows):
            return None
        return stamp, [Segment(*row) for row in _ROW.iter_unpack(rows)]
