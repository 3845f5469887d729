"""The few ways in which the cache touches a file."""

import ctypes
import errno
import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from s3mountfs.model import Bytes

PAGE = 4096
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
"""Errors that tell of this process or machine, and nothing of the file."""
_MOST_PIECES = 1024  # IOV_MAX
_LOCK_TIMEOUT = 10.0

# Calls through PyDLL keep the GIL. For a page that is in memory, handing the GIL to another of a
# hundred threads costs far more than the call. mmap would keep it too, but dies of SIGBUS on a cut file.
# Declaring `argtypes` would double the cost of a call, so callers pass sizes and offsets as C values.
_libc = ctypes.PyDLL(None, use_errno=True)
_pread, _pwrite = _libc.pread, _libc.pwrite
_long = ctypes.c_long.from_param
_SMALL = 32
_Small, _Page = ctypes.c_char * _SMALL, ctypes.c_char * PAGE


class OpenFile:
    """A descriptor that closes with its last reference, so no thread can close it under another."""

    fd = -1
    _opened: os.stat_result | None = None

    def __init__(self, path: Path | str, flags: int = os.O_RDWR) -> None:
        self._path = os.fspath(path)
        self.fd = os.open(path, flags | os.O_NOFOLLOW, 0o600)

    def __del__(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)

    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def size_in_place(self) -> int | None:
        """The file's size, or None if its path no longer leads to it."""
        self._opened = self._opened or os.fstat(self.fd)
        try:
            status = os.stat(self._path)
        except FileNotFoundError:
            return None
        return status.st_size if os.path.samestat(self._opened, status) else None

    def peek(self, size: int, offset: int) -> bytes:
        """Read at most a page without giving up the GIL. A file that cannot be read has nothing."""
        buffer = _Small() if size <= _SMALL else _Page()
        count: int = _pread(self.fd, buffer, _long(size if size < PAGE else PAGE), _long(offset))
        if count >= 0:
            return buffer.raw[:count]
        if (number := ctypes.get_errno()) in SHORTAGES:
            raise OSError(number, os.strerror(number))
        return b""

    def poke(self, data: bytes, offset: int) -> None:
        """Overwrite a few bytes without giving up the GIL."""
        if _pwrite(self.fd, data, _long(len(data)), _long(offset)) < 0:
            number = ctypes.get_errno()
            raise OSError(number, os.strerror(number))

    def write(self, pieces: Sequence[Bytes], offset: int) -> None:
        for first in range(0, len(pieces), _MOST_PIECES):
            group = pieces[first : first + _MOST_PIECES]
            size = sum(map(len, group))
            done = os.pwritev(self.fd, group, offset)
            while done < size:  # The disk is probably full, and the next call will say so.
                done += os.pwrite(self.fd, b"".join(group)[done:], offset + done)
            offset += size

    def try_lock(self) -> bool:
        try:
            fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(self) -> None:
        fcntl.flock(self.fd, fcntl.LOCK_UN)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Exclude other processes, but never wait for ever on one that was stopped."""
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while not self.try_lock():
            if time.monotonic() > deadline:
                raise TimeoutError("another process keeps it locked")
            time.sleep(0.001)
        try:
            yield
        finally:
            self.unlock()


def discard(path: Path | str) -> None:
    """Empty a file and delete it. That frees the space at once, and tells whoever holds it open."""
    with suppress(OSError):
        file = OpenFile(path, os.O_WRONLY | os.O_NONBLOCK)
        if os.fstat(file.fd).st_nlink == 1:  # Another link is somebody's copy of the cache.
            os.ftruncate(file.fd, 0)
    with suppress(FileNotFoundError):
        os.unlink(path)


def whole_pages(size: int) -> int:
    return -(-size // PAGE) * PAGE


def footprint(status: os.stat_result) -> int:
    """What du counts for a file, with or without --apparent-size."""
    return max(status.st_blocks * 512, whole_pages(status.st_size))
