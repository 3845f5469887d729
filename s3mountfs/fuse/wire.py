"""The kernel's FUSE protocol as bytes, without I/O. Names follow linux/fuse.h, which the tests compare."""

import errno
from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

KERNEL_VERSION = 7
KERNEL_MINOR_VERSION = 31
OLDEST_MINOR_VERSION = 27
"""That of Linux 4.18."""
ROOT_ID = 1
MIN_READ_BUFFER = 8192
LARGEST_READ = 1 << 20

LOOKUP, FORGET, GETATTR, OPEN, READ, STATFS, RELEASE = 1, 2, 3, 14, 15, 17, 18
INIT, OPENDIR, READDIR, RELEASEDIR, INTERRUPT, IOCTL = 26, 27, 28, 29, 36, 39
GETXATTR, LISTXATTR, BATCH_FORGET, READDIRPLUS = 22, 23, 42, 44
SETATTR, SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK, WRITE = 4, 6, 8, 9, 10, 11, 12, 13, 16
SETXATTR, REMOVEXATTR, CREATE, FALLOCATE, RENAME2 = 21, 24, 35, 43, 45
WRITING = frozenset(
    (SETATTR, SYMLINK, MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK, WRITE,
     SETXATTR, REMOVEXATTR, CREATE, FALLOCATE, RENAME2)
)  # fmt: skip

ASYNC_READ, DO_READDIRPLUS, ASYNC_DIO, PARALLEL_DIROPS, MAX_PAGES = 1, 1 << 13, 1 << 15, 1 << 18, 1 << 22
FOPEN_KEEP_CACHE, FOPEN_NOFLUSH = 1 << 1, 1 << 5
NOTIFY_INVAL_INODE, NOTIFY_INVAL_ENTRY, NOTIFY_STORE = 2, 3, 4
EXPIRE_ONLY = 1

IN_HEADER = Struct("=IIQQ8xI4x")
"""Length, opcode, request, node and the caller's thread."""
CALLER = Struct("=24xI4xI")
"""The uid and the thread in that header."""
OUT_HEADER = Struct("=IiQ")
INIT_IN = Struct("=IIII")
INIT_OUT = Struct("=IIIIHHIIH34x")
READ_IN = Struct("=QQI20x")
"""Handle, offset and size."""
NUMBER_IN = Struct("=Q")
"""The start of FORGET (a count), INTERRUPT (a request) and RELEASEDIR (a handle)."""
BATCH_FORGET_IN = Struct("=I4x")
FORGET_ONE = Struct("=QQ")
GETXATTR_IN = GETXATTR_OUT = Struct("=I4x")
"""The caller's room, and the room that it needs."""
IOCTL_IN = Struct("=12xI16x")
"""The command. Its data follows."""
IOCTL_OUT = Struct("=16x")
OPEN_OUT = Struct("=QI4x")
STATFS_OUT = Struct("=5QIII28x")
_ATTR = "QQQqqq12xIIII4xI4x"
ATTR_OUT = Struct("=QI4x" + _ATTR)
ENTRY_OUT = Struct("=Q8xQQII" + _ATTR)
DIRENT = Struct("=QQII")
DIRENTPLUS = Struct(ENTRY_OUT.format + "QQII")
NOTIFY_STORE_OUT = Struct("=QQI4x")
NOTIFY_INVAL_INODE_OUT = Struct("=Qqq")
NOTIFY_INVAL_ENTRY_OUT = Struct("=QII")

NAME_ONLY = bytes(ENTRY_OUT.size)
"""Goes before a dirent in READDIRPLUS where there are no attributes to give."""
PADDING = [bytes(-length % 8) for length in range(8)]
_SMALLEST_MAX_WRITE = 4096
_MOST_BACKGROUND = 0xFFFF


class Lifetime(NamedTuple):
    seconds: int
    nanoseconds: int

    @classmethod
    def of(cls, seconds: float) -> "Lifetime":
        return cls(int(seconds), int(seconds % 1 * 1e9))


def reply_header(request: int, size: int) -> bytes:
    return OUT_HEADER.pack(OUT_HEADER.size + size, 0, request)


def reply(request: int, body: bytes = b"") -> bytes:
    return OUT_HEADER.pack(OUT_HEADER.size + len(body), 0, request) + body


def error(request: int, number: int) -> bytes:
    return OUT_HEADER.pack(OUT_HEADER.size, -number, request)


def xattr_reply(request: int, value: bytes, room: int) -> bytes:
    """A caller without room asks how much it needs."""
    if not room:
        return reply(request, GETXATTR_OUT.pack(len(value)))
    return reply(request, value) if len(value) <= room else error(request, errno.ERANGE)


def negotiate(offer: bytes, pages_per_read: int, most_read_ahead: int) -> bytes | None:
    """The body of the reply to INIT, or None if the kernel is too old."""
    major, minor, read_ahead, offered = INIT_IN.unpack_from(offer)
    if (major, minor) < (KERNEL_VERSION, OLDEST_MINOR_VERSION):
        return None
    flags = offered & (ASYNC_READ | DO_READDIRPLUS | ASYNC_DIO | PARALLEL_DIROPS | MAX_PAGES)
    # A waiting request costs us a record, so there is no reason for one to hold up another.
    background = congested = _MOST_BACKGROUND
    version = KERNEL_VERSION, min(minor, KERNEL_MINOR_VERSION)
    return INIT_OUT.pack(
        *version,
        min(read_ahead, most_read_ahead),
        flags,
        background,
        congested,
        _SMALLEST_MAX_WRITE,
        1,
        pages_per_read,
    )


def forgotten(body: bytes) -> Iterator[tuple[int, int]]:
    """The nodes of a BATCH_FORGET, each with its count."""
    (count,) = BATCH_FORGET_IN.unpack_from(body)
    return FORGET_ONE.iter_unpack(body[BATCH_FORGET_IN.size :][: count * FORGET_ONE.size])


def dirent(number: int, next_offset: int, mode: int, name: bytes) -> bytes:
    return DIRENT.pack(number, next_offset, len(name), mode >> 12) + name + PADDING[len(name) & 7]


def store(node: int, size: int) -> bytes:
    """Goes before `size` bytes that are to fill a node's page cache from its start."""
    body = NOTIFY_STORE_OUT.pack(node, 0, size)
    return OUT_HEADER.pack(OUT_HEADER.size + len(body) + size, NOTIFY_STORE, 0) + body


def expire_attributes(node: int) -> bytes:
    return _notification(NOTIFY_INVAL_INODE, NOTIFY_INVAL_INODE_OUT.pack(node, -1, 0))


def expire_entry(parent: int, name: bytes) -> bytes:
    """Before Linux 6.2 the flag is padding, and the entry is dropped."""
    body = NOTIFY_INVAL_ENTRY_OUT.pack(parent, len(name), EXPIRE_ONLY)
    return _notification(NOTIFY_INVAL_ENTRY, body + name + b"\0")


def _notification(code: int, body: bytes) -> bytes:
    return OUT_HEADER.pack(OUT_HEADER.size + len(body), code, 0) + body
