"""Moves segment data past the page cache, where the file system allows it.

The kernel caches what readers take from the mount. A second copy under the cache's own files would halve the
memory for that, and filling fresh pages costs several times the CPU of the write itself.
"""

import ctypes
import errno
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from s3mountfs.cache.disk.files import PAGE, OpenFile, whole_pages
from s3mountfs.model import KIB, MIB, Bytes

_SMALLEST_WRITE = 256 * KIB
_STAGE = 16 * MIB


class DirectReader:
    def __init__(self, path: Path) -> None:
        try:
            self._file = OpenFile(path, os.O_RDONLY | os.O_DIRECT)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self._file = OpenFile(path, os.O_RDONLY)

    def read(self, size: int, offset: int) -> memoryview:
        """Fewer bytes where the file ends."""
        skip = offset % PAGE
        length = whole_pages(skip + size)
        buffer = bytearray(length + PAGE)
        start = -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % PAGE
        aligned = memoryview(buffer)[start : start + length]
        try:
            count = os.preadv(self._file.fd, [aligned], offset - skip)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            # The device's blocks are larger than a page.
            self._file = OpenFile(self._file.path, os.O_RDONLY)
            count = os.preadv(self._file.fd, [aligned], offset - skip)
        return aligned[skip : min(count, skip + size)]


class DirectWriter:
    """For one thread at a time."""

    def __init__(self) -> None:
        stage = mmap.mmap(-1, _STAGE, mmap.MAP_PRIVATE)  # Direct I/O needs aligned memory.
        with suppress(OSError):  # Huge pages are quicker to pin and make larger requests.
            stage.madvise(mmap.MADV_HUGEPAGE)
        self._stage = memoryview(stage)
        self._supported = True

    def write(self, file: OpenFile, pieces: Sequence[Bytes], offset: int) -> None:
        if self._supported and sum(map(len, pieces)) >= _SMALLEST_WRITE:
            try:
                return self._write_staged(
                    file, OpenFile(file.path, os.O_WRONLY | os.O_DIRECT), pieces, offset
                )
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                self._supported = False
        return file.write(pieces, offset)

    def _write_staged(self, file: OpenFile, direct: OpenFile, pieces: Sequence[Bytes], offset: int) -> None:
        """The stage mirrors the file from a page boundary. Partial pages are written as usual."""
        stage = self._stage
        base, start = offset - offset % PAGE, offset % PAGE
        filled = start

        def drain() -> None:
            first = min(whole_pages(start), filled)
            last = max(first, filled - filled % PAGE)
            for target, begin, end in ((file, start, first), (direct, first, last), (file, last, filled)):
                if begin < end:
                    target.write([stage[begin:end]], base + begin)

        for whole in pieces:
            piece = memoryview(whole)
            while piece:
                count = min(len(piece), _STAGE - filled)
                stage[filled : filled + count] = piece[:count]
                piece, filled = piece[count:], filled + count
                if filled == _STAGE:
                    drain()
                    base, start, filled = base + _STAGE, 0, 0
        drain()
