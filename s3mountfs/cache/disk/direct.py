"""Moves segment data past the page cache, where the file system allows it.

The kernel caches what readers take from the mount. A second copy under the cache's own files would halve the
memory for that, and filling fresh pages costs several times the CPU of the write itself.

Direct I/O wants whole pages, both in memory and in the file. Data that already lies so goes to the disk from
where it is. The rest passes through an aligned buffer.
"""

import ctypes
import errno
import fcntl
import itertools
import mmap
import os
import threading
from collections.abc import Sequence
from contextlib import suppress

from s3mountfs.cache.disk.files import PAGE, OpenFile, whole_pages
from s3mountfs.model import KIB, MIB, Bytes

SMALLEST_WRITE = 256 * KIB
"""Below this, waiting for the disk costs more than the page cache does."""
_STAGING_SIZE = 4 * MIB
_HUGE_PAGE = 2 * MIB
_SCRATCH_SIZE = _HUGE_PAGE
_HUGE_SCRATCHES = 4
"""How many threads read into a huge page. In small pages, a thread pays only for its largest read."""

# ctypes gives the address of writable buffers only. This is a Py_buffer, whose first word is the address.
_BufferInfo = ctypes.c_size_t * 16
_get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, _BufferInfo, ctypes.c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, _BufferInfo)(("PyBuffer_Release", ctypes.pythonapi))


def can_write_in_place(data: Bytes) -> bool:
    """Whether the data starts on a page, and is large enough to be worth padding the file for."""
    return len(data) >= SMALLEST_WRITE and _address(data) % PAGE == 0


def _address(data: Bytes) -> int:
    info = _BufferInfo()
    _get_buffer(data, info, 0)
    address: int = info[0]
    _release_buffer(info)
    return address


def _aligned_memory(size: int, huge: bool) -> memoryview:
    """Huge pages are far quicker to pin, and make larger requests of the disk."""
    memory = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
    view = memoryview(memory)
    return view[-_address(view) % _HUGE_PAGE :][:size]


def _set_direct(file: OpenFile, direct: bool) -> None:
    fcntl.fcntl(file.fd, fcntl.F_SETFL, os.O_DIRECT if direct else 0)


class _Scratch(threading.local):
    memory: memoryview | None = None
    _made = itertools.count()

    def take(self, size: int) -> memoryview:
        if size > _SCRATCH_SIZE:
            return _aligned_memory(size, huge=True)
        if self.memory is None:
            self.memory = _aligned_memory(_SCRATCH_SIZE, huge=next(self._made) < _HUGE_SCRATCHES)
        return self.memory[:size]


_scratch = _Scratch()


class DirectReader:
    def __init__(self, path: str) -> None:
        self._file = OpenFile(path, os.O_RDONLY)
        with suppress(OSError):  # Not every file system has it.
            _set_direct(self._file, True)

    def read(self, size: int, offset: int) -> memoryview:
        """Fewer bytes where the file ends. This thread's next read, of any file, overwrites them."""
        skip = offset % PAGE
        pages = _scratch.take(whole_pages(skip + size))
        try:
            count = os.preadv(self._file.fd, [pages], offset - skip)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            _set_direct(self._file, False)  # The device's blocks are larger than a page.
            count = os.preadv(self._file.fd, [pages], offset - skip)
        return pages[skip : min(count, skip + size)]


class DirectWriter:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._staging: memoryview | None = None
        self._supported = True

    def write(self, file: OpenFile, pieces: Sequence[Bytes], offset: int) -> None:
        """A write that is small, or is not of whole pages, goes through the page cache."""
        size = sum(map(len, pieces))
        if self._supported and size >= SMALLEST_WRITE and size % PAGE == offset % PAGE == 0:
            try:
                _set_direct(file, True)
                return self._write_pages(file, pieces, offset)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                # On a full disk, it is the rest of a short write that is unaligned. The next write says so.
            finally:
                _set_direct(file, False)
            file.write(pieces, offset)
            self._supported = False
            return None
        return file.write(pieces, offset)

    def _write_pages(self, file: OpenFile, pieces: Sequence[Bytes], offset: int) -> None:
        if self._staging is None:
            self._staging = _aligned_memory(_STAGING_SIZE, huge=True)
        staging = self._staging
        runs: list[Bytes] = []
        listed = filled = 0  # How much of the staging buffer is in `runs`, and how much is in use.
        for whole in pieces:
            piece = memoryview(whole)
            if filled % PAGE == 0 and can_write_in_place(piece):
                count = len(piece) - len(piece) % PAGE
                runs += staging[listed:filled], piece[:count]
                piece, listed = piece[count:], filled
            while piece:
                count = min(len(piece), _STAGING_SIZE - filled)
                staging[filled : filled + count] = piece[:count]
                piece, filled = piece[count:], filled + count
                if filled == _STAGING_SIZE:
                    runs.append(staging[listed:])
                    file.write(runs, offset)
                    offset += sum(map(len, runs))
                    runs, listed, filled = [], 0, 0
        file.write([*runs, staging[listed:filled]], offset)
