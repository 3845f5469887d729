"""The second driver: the same operations through mfusepy's public API, and libfuse beneath it.

libfuse names files by path, so the kernel has one inode for all versions of a file, with one size and one set
of pages. Three rules keep versions apart. The kernel keeps no attributes, and no pages from one open to the
next. While a path is open, it stays on its version. And an open of another version than the kernel last heard
of gets ESTALE, on which the kernel looks the path up again.
"""

import ctypes
import errno
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from stat import S_IFDIR, S_IFREG
from typing import Any

from cachetools import LRUCache

from s3mountfs import eventloop
from s3mountfs.errors import MountError, ObjectChanged
from s3mountfs.fs import xattrs
from s3mountfs.fs.attributes import BLOCK_SIZE, CAPACITY_BLOCKS, Ownership
from s3mountfs.fs.failures import LookAgain
from s3mountfs.fs.inodes import encode, inode_number
from s3mountfs.fs.operations import AnswerIoctl, Operations
from s3mountfs.fuse.libfuse import load_libfuse
from s3mountfs.model import Caller, Entry, File, Listing, join, split
from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel
from s3mountfs.threads import attempt

_THREADS = 1024
_SLOW_SECONDS = 0.002
"""A call that takes longer has waited for the store."""
_RELEASE_TIMEOUT = 0.25
"""close() returns before we hear of it, so a handle that looks open may be about to go."""
_RELEASE_TIMEOUT_AGAIN = 0.02
"""For a handle that has already outlived one such wait, and so is likely to stay."""


@dataclass(slots=True)
class _OpenPath:
    node: int
    file: File
    handles: int = 0
    is_superseded: bool = False
    has_failed: bool = False


class FusepyDriver:
    """Its public methods are those of mfusepy's Operations, which libfuse calls on its own threads."""

    use_ns = True

    def __init__(
        self,
        operations: Operations,
        ownership: Ownership,
        read_ahead: int,
        answer_ioctl: AnswerIoctl,
        on_init: Callable[[], None],
    ) -> None:
        self._operations, self._ownership, self._on_init = operations, ownership, on_init
        self._loop, self._read_ahead = operations.loop, read_ahead
        self._answer_ioctl, self._context = answer_ioctl, load_libfuse().fuse_get_context
        self._lock = threading.Condition()
        self._open: dict[str, _OpenPath] = {}
        self._told: LRUCache[str, Entry] = LRUCache(65_536)
        self._handles = count(1)
        self._listings: dict[int, Listing] = {}

    def init_with_config(self, connection: Any, _config: Any) -> None:
        connection.max_background = connection.congestion_threshold = _THREADS // 2
        connection.max_readahead = min(connection.max_readahead, self._read_ahead)
        self._on_init()

    def getattr(self, path: str, fh: int | None = None) -> dict[str, int]:
        path = path[1:]
        with self._as_errno("stat", path):
            entry = self._entry(path)
        with self._lock:
            entry = self._told[path] = held.file if (held := self._open.get(path)) else entry
        uid, gid, file_mode, folder_mode = self._ownership
        number, size, mtime, ctime = self._operations.inodes.describe(path, entry)
        if size < 0:
            self._operations.folder_times.check(path)
            mtime = self._operations.folder_times.mtime(number)
        return {
            "st_ino": number,
            "st_mode": folder_mode if size < 0 else file_mode,
            "st_nlink": 1,
            "st_uid": uid,
            "st_gid": gid,
            "st_size": max(size, 0),
            "st_blocks": (size + 511) // 512,
            "st_blksize": BLOCK_SIZE,
            "st_atime": mtime * 10**9,
            "st_mtime": mtime * 10**9,
            "st_ctime": ctime * 10**9,
        }

    def getxattr(self, path: str, name: str, position: int = 0) -> bytes:
        with self._as_errno("getxattr", path[1:]):
            value = self._operations.attribute(self._entry(path[1:]), name)
        if value is None:
            raise OSError(xattrs.errno_for_missing(name), "")
        return value

    def listxattr(self, path: str) -> list[str]:
        with self._as_errno("stat", path[1:]):
            return list(self._operations.known_attributes(self._entry(path[1:])))

    def open(self, path: str, flags: int) -> int:
        path = path[1:]
        with self._as_errno("open", path):
            current = attempt(partial(self._operations.lookup_to_open, path))
            with self._lock:
                held = self._still_open(path, current) or self._start(path, current)
                held.handles += 1
            try:
                eventloop.wait_for(self._loop, partial(self._open_node, held.node, self._caller()))
            except Exception:
                self._leave(path)
                raise
        return held.node

    def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
        with self._as_errno("read", path[1:]):
            try:
                data: bytes = eventloop.wait_for(
                    self._loop, partial(self._operations.read, fh, offset, size, 0)
                )
                return data
            except ObjectChanged:
                self._open[path[1:]].has_failed = True
                raise

    def release(self, path: str, fh: int) -> int:
        self._loop.call_soon_threadsafe(self._operations.release, fh)
        self._leave(path[1:])
        return 0

    def opendir(self, path: str) -> int:
        return next(self._handles)

    def readdir_with_offset(
        self, path: str, offset: int, fh: int
    ) -> Iterator[tuple[str, dict[str, int], int]]:
        path = path[1:]
        with self._as_errno("listing", path):
            if not offset or fh not in self._listings:
                self._listings[fh] = self._operations.list(path)
            names, folders = self._listings[fh]
            for position in range(offset, len(names) + 2):
                if position < 2:
                    name, target = ((".", path), ("..", split(path)[0]))[position]
                else:
                    target = join(path, name := names[position - 2])
                mode = S_IFDIR if position < 2 or name in folders else S_IFREG
                yield name, {"st_mode": mode, "st_ino": inode_number(encode(target))}, position + 1

    def releasedir(self, path: str, fh: int) -> int:
        self._listings.pop(fh, None)
        return 0

    def statfs(self, path: str) -> dict[str, int]:
        counts = ("f_blocks", "f_bfree", "f_bavail", "f_files", "f_ffree", "f_favail")
        return {"f_bsize": 4096, "f_frsize": 4096, "f_namemax": 255, **dict.fromkeys(counts, CAPACITY_BLOCKS)}

    def ioctl(self, path: str, command: int, _argument: int, fh: int, flags: int, data: int) -> int:
        if command & 0xFFFFFFFF != channel.IOCTL:
            raise OSError(errno.ENOTTY, "")
        request = ctypes.string_at(data, channel.BUFFER_SIZE)
        reply: bytes = eventloop.wait_for(
            self._loop, partial(self._answer_ioctl, self._caller(), path[1:], request)
        )
        ctypes.memmove(data, reply, len(reply))
        return 0

    def _caller(self) -> Caller:
        uid, _, thread = self._context()
        return Caller(uid, thread)

    def _entry(self, path: str) -> Entry:
        return held.file if (held := self._open.get(path)) else self._operations.lookup(path)

    def _still_open(self, path: str, current: Entry | Exception) -> _OpenPath | None:
        held = self._open.get(path)
        if held is None or (_is_same(current, held.file) and not held.has_failed):
            return held
        timeout = _RELEASE_TIMEOUT_AGAIN if held.is_superseded and not held.has_failed else _RELEASE_TIMEOUT
        held.is_superseded = True
        if self._lock.wait_for(lambda: not held.handles, timeout):
            return self._open.get(path)
        if held.has_failed:
            uri = self._operations.uri(held.file.ref)
            raise ObjectChanged(f"{uri} has changed, and a program still has the old version open")
        return held

    def _start(self, path: str, current: Entry | Exception) -> _OpenPath:
        if isinstance(current, Exception):
            raise current
        if not isinstance(current, File) or not _is_same(self._told.get(path), current):
            raise LookAgain(path)
        acquire = partial(self._operations.inodes.acquire, path, encode(path), current)
        held = self._open[path] = _OpenPath(eventloop.call(self._loop, acquire)[0], current)
        return held

    def _open_node(self, node: int, caller: Caller, done: eventloop.Done[None]) -> None:
        self._operations.note_open(node, *caller)
        if self._operations.open(node):
            done(None)
        else:
            self._operations.finish_open(node, done)

    def _leave(self, path: str) -> None:
        with self._lock:
            held = self._open[path]
            held.handles -= 1
            if not held.handles:
                del self._open[path]
                self._loop.call_soon_threadsafe(self._operations.forget, held.node, 1)
                self._lock.notify_all()

    @contextmanager
    def _as_errno(self, operation: str, path: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Exception as error:
            raise OSError(self._operations.errno_for(error, operation, path), "") from None
        finally:
            if operation != "read" and (seconds := time.monotonic() - began) > _SLOW_SECONDS:
                self._loop.call_soon_threadsafe(self._operations.waits.add_for_names, seconds)


def serve(driver: FusepyDriver, device: int) -> None:
    """Answer the kernel on a mounted connection, until the filesystem is unmounted."""
    mfusepy = load_libfuse()
    options = {"foreground": True, "use_ino": True, "entry_timeout": 0, "attr_timeout": 0}
    if mfusepy.fuse_version_minor >= 12:  # Before that there was no limit.
        options["max_threads"] = _THREADS
    try:
        mfusepy.FUSE(driver, f"/dev/fd/{device}", **options)
    except RuntimeError as error:
        raise MountError(f"libfuse has failed with status {error}. Run `s3mountfs doctor`.") from None


def _is_same(entry: object, file: File) -> bool:
    return isinstance(entry, File) and entry.version.same_bytes(file.version) and entry.span == file.span
