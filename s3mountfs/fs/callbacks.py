"""Connects the operations to libfuse's C structures.

These replace mfusepy's own wrappers, which copy through dictionaries and turn unknown failures into EINVAL.
They run for every file that a loader opens, so they are written for speed.
"""

import ctypes
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_64_intdigest

from s3mountfs.fs.failures import FailureReporter
from s3mountfs.fs.operations import Operations
from s3mountfs.model import KIB, Entry, File

_BLOCK_SIZE = 128 * KIB
"""Python sizes its read buffer by this."""
_CAPACITY_BLOCKS = 1 << 38
_WRITABLE_VIEW = 0x200
_view_of = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
# Unlike libfuse's own prototype, this one keeps the GIL instead of fighting for it after every name.
_Filler = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int
)


@dataclass(frozen=True)
class Ownership:
    uid: int
    gid: int
    file_mode: int
    dir_mode: int


def _inode(path: bytes) -> int:
    return xxh3_64_intdigest(path) >> 1 or 1


def _decode(path: bytes) -> str:
    return path[1:].decode("utf-8", "surrogateescape")


def encode(path: str) -> bytes:
    return ("/" + path).encode("utf-8", "surrogateescape")


class Callbacks:
    """Each returns what libfuse expects: a count or 0, or a negative errno."""

    def __init__(
        self,
        operations: Operations,
        ownership: Ownership,
        reporter: FailureReporter,
        stat_type: Callable[[], Any],
    ) -> None:
        self._operations = operations
        self._ownership = ownership
        self._errno_for = reporter.errno_for
        self._stat_type = stat_type
        self._mounted_at = int(time.time())

    def getattr(self, raw_path: bytes | None, buffer: Any, info: Any) -> int:
        path = ""
        try:
            if raw_path is None:
                opened = self._operations.files[info.contents.fh]
                self._describe(buffer.contents, encode(opened.path), opened.file)
            else:
                path = _decode(raw_path)
                self._describe(buffer.contents, raw_path, self._operations.getattr(path))
        except Exception as error:
            return -self._errno_for(error, "stat", path)
        return 0

    def open(self, raw_path: bytes, info: Any) -> int:
        path, details = _decode(raw_path), info.contents
        try:
            details.fh, details.keep_cache = self._operations.open(path)
        except Exception as error:
            return -self._errno_for(error, "open", path)
        return 0

    def read(self, _path: bytes | None, buffer: Any, size: int, offset: int, info: Any) -> int:
        handle, filled = info.contents.fh, 0
        try:
            target = _view_of(buffer, size, _WRITABLE_VIEW)
            for piece in self._operations.read(handle, offset, size):
                target[filled : filled + len(piece)] = piece
                filled += len(piece)
        except Exception as error:
            return -self._errno_for(error, "read", self._operations.files[handle].path)
        return filled

    def release(self, _path: bytes | None, info: Any) -> int:
        self._operations.release(info.contents.fh)
        return 0

    def opendir(self, raw_path: bytes, info: Any) -> int:
        info.contents.fh = self._operations.opendir(_decode(raw_path))
        return 0

    def readdir(
        self, _path: bytes | None, buffer: Any, filler: Any, offset: int, info: Any, _flags: int
    ) -> int:
        handle = info.contents.fh
        path = self._operations.folders[handle].path
        try:
            names, folders = self._operations.readdir(handle, rewind=offset == 0)
            fill, attributes = ctypes.cast(filler, _Filler), self._stat_type()
            address, own = ctypes.addressof(attributes), encode(path)
            attributes.st_mode = stat.S_IFDIR
            for position, (dots, target) in enumerate(
                ((b".", own), (b"..", own.rpartition(b"/")[0] or b"/"))
            ):
                attributes.st_ino = _inode(target)
                if position >= offset and fill(buffer, dots, address, position + 1, 0):
                    return 0
            base = own + b"/" if path else own
            for index in range(max(offset - 2, 0), len(names)):
                name = names[index]
                raw_name = name.encode("utf-8", "surrogateescape")
                attributes.st_mode = stat.S_IFDIR if name in folders else stat.S_IFREG
                attributes.st_ino = _inode(base + raw_name)
                if fill(buffer, raw_name, address, index + 3, 0):
                    break
        except Exception as error:
            return -self._errno_for(error, "listing", path)
        return 0

    def releasedir(self, _path: bytes | None, info: Any) -> int:
        self._operations.releasedir(info.contents.fh)
        return 0

    def statfs(self, _path: bytes, buffer: Any) -> int:
        # A bucket has no capacity, but tools misread zeros. This shows as an empty petabyte.
        result = buffer.contents
        result.f_bsize = result.f_frsize = 4096
        result.f_blocks = result.f_bfree = result.f_bavail = _CAPACITY_BLOCKS
        result.f_files = result.f_ffree = result.f_favail = _CAPACITY_BLOCKS
        result.f_namemax = 255
        return 0

    def _describe(self, result: Any, raw_path: bytes, entry: Entry) -> None:
        """libfuse has zeroed `result`."""
        ownership = self._ownership
        if isinstance(entry, File):
            result.st_mode = stat.S_IFREG | ownership.file_mode
            result.st_size = size = entry.size
            result.st_blocks = (size + 511) // 512
            mtime = entry.version.mtime
        else:
            result.st_mode = stat.S_IFDIR | ownership.dir_mode
            mtime = self._mounted_at
        result.st_nlink = 1  # For a folder, 1 tells find that the number of subfolders is unknown.
        result.st_ino = _inode(raw_path)
        result.st_uid, result.st_gid, result.st_blksize = ownership.uid, ownership.gid, _BLOCK_SIZE
        result.st_atimespec.tv_sec = result.st_mtimespec.tv_sec = result.st_ctimespec.tv_sec = mtime
