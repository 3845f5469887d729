"""The memory that the supervisor holds for its children, so that it outlives any of them."""

import ctypes
import mmap
import os
from typing import NamedTuple, Self

from s3mountfs.metrics import Metrics

MOST_DEATHS = 10
"""Work that has seen this many processes die may be what kills them, so it fails."""
MOST_WORKERS = 64
Heartbeats = ctypes.c_int64 * (1 + MOST_WORKERS)
"""A counter for the server and for each worker, which rises while its loop runs."""
_MFD_CLOEXEC = 1
_libc = ctypes.CDLL(None, use_errno=True)


class SharedState(NamedTuple):
    """Descriptors of files in memory."""

    metrics: int
    heartbeats: int
    inodes: int
    inbox: int
    """The kernel's latest request."""
    requests: int
    """Those that have been read, and not yet answered."""
    listings: int
    """Of the open directories."""
    orders: int
    """The announced lists of files."""
    warnings: int
    """Those that are logged once for the whole mount."""
    permissions: int
    """What the store has let the mount read."""

    @classmethod
    def create(cls) -> Self:
        return cls(*(memory_file(name) for name in cls._fields))

    def open_metrics(self) -> Metrics:
        return Metrics.from_buffer(map_file(self.metrics, ctypes.sizeof(Metrics)))

    def open_heartbeats(self) -> ctypes.Array[ctypes.c_int64]:
        return Heartbeats.from_buffer(map_file(self.heartbeats, ctypes.sizeof(Heartbeats)))


def memory_file(name: str) -> int:
    """Through libc, because the Pythons of conda and uv are built without `os.memfd_create`."""
    descriptor: int = _libc.memfd_create(f"s3mountfs-{name}".encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def map_file(descriptor: int, size: int) -> mmap.mmap:
    os.ftruncate(descriptor, size)
    return mmap.mmap(descriptor, size)
