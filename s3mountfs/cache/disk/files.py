"""The few ways in which the cache touches a file."""

import ctypes
import errno
import fcntl
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from s3mountfs.eventloop import WouldBlock
from s3mountfs.model import Bytes

PAGE = 4096
SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
"""Errors that tell of this process or machine, and nothing of the file."""
LOOKUP_FLAGS = os.O_RDWR | os.O_NOATIME
"""For files that are read without waiting. A new access time may wait for the journal."""
_MOST_PIECES = 1024  # IOV_MAX
_LOCK_TIMEOUT = 10.0
_RWF_NOWAIT = 8

# For a page that is in memory, handing the GIL to another of a hundred threads costs far more than the read.
# Calls through PyDLL keep the GIL, which is safe because RWF_NOWAIT fails where it would wait for the disk.
# Declaring `argtypes` would double the cost of a call, so callers pass offsets as C values.
_preadv2 = getattr(ctypes.PyDLL(None), "preadv2", None)
_long = ctypes.c_long.from_param


class _PageBuffer(threading.local):
    def __init__(self) -> None:
        page = ctypes.create_string_buffer(PAGE)
        self.view_and_vector = memoryview(page), (ctypes.c_size_t * 2)(ctypes.addressof(page), PAGE)


_buffer = _PageBuffer()


class OpenFile:
    """A descriptor that closes with its last reference, so no thread can close it under another."""

    fd = -1
    _opened: os.stat_result | None = None

    def __init__(self, path: Path | str, flags: int = os.O_RDWR) -> None:
        self._path = os.fspath(path)
        self.fd = os.open(path, flags | os.O_NOFOLLOW, 0o600)

    def __del__(self) -> None:
        if self.fd >= 0:
            with suppress(OSError):  # NFS reports failed writes here. Checksums catch those.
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

    def peek(self, size: int, offset: int, wait: bool = True) -> bytes:
        """Read at most a page. A file that cannot be read has nothing.

        Without `wait`, raises WouldBlock unless the kernel can give it all from memory.
        """
        view, vector = _buffer.view_and_vector
        vector[1] = size
        if _preadv2 and _preadv2(self.fd, vector, 1, _long(offset), _RWF_NOWAIT) == size:
            return view[:size].tobytes()
        if not wait:
            raise WouldBlock
        try:
            return os.pread(self.fd, size, offset)
        except OSError as error:
            if error.errno in SHORTAGES:
                raise
            return b""

    def poke(self, data: bytes, offset: int) -> None:
        """Overwrite a few bytes."""
        os.pwrite(self.fd, data, offset)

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
