"""The default driver: it speaks the kernel's protocol itself.

libfuse can neither let another process answer a request nor take over a connection, and the engine needs
both. Everything here runs on the loop. What the namespace knows is answered at once, what it has to ask goes
to a thread, and a READ is answered by a worker.
"""

import errno
import mmap
from collections.abc import Callable
from functools import partial
from typing import Any

from s3mountfs.errors import MountError, NotFound
from s3mountfs.eventloop import WouldBlock
from s3mountfs.fs import xattrs
from s3mountfs.fs.attributes import BLOCK_SIZE, CAPACITY_BLOCKS, Ownership
from s3mountfs.fs.failures import LookAgain
from s3mountfs.fs.inodes import Stat, encode
from s3mountfs.fs.operations import AnswerIoctl, Operations
from s3mountfs.fuse import wire
from s3mountfs.fuse.device import Device
from s3mountfs.fuse.directories import FOREVER, Directories
from s3mountfs.model import FOLDER, Caller, Entry, Listing, join
from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel

_BODY = wire.IN_HEADER.size
_EXPIRED = wire.Lifetime.of(0)
_OPENED = wire.OPEN_OUT.pack(0, wire.FOPEN_KEEP_CACHE | wire.FOPEN_NOFLUSH)


class KernelDriver:
    def __init__(
        self,
        device: Device,
        operations: Operations,
        listings: int,
        ownership: Ownership,
        entry_seconds: float,
        read_ahead: int,
        answer_ioctl: AnswerIoctl,
        on_init: Callable[[MountError | None], None],
    ) -> None:
        self._device, self._inbox, self._send = device, device.inbox, device.send
        self._operations, self._inodes = operations, operations.inodes
        self._folder_times, self._check_for = operations.folder_times, operations.checks.for_node
        self._errno_for, self._ownership, self._on_init = operations.errno_for, ownership, on_init
        self._read_ahead, self._answer_ioctl = read_ahead, answer_ioctl
        self._entry_lifetime = wire.Lifetime.of(entry_seconds)
        self._folder_lifetime = wire.Lifetime.of(max(entry_seconds, 1))
        self._directories = Directories(
            listings, device, operations, ownership, self._entry_lifetime, self._entry
        )

    def serve(self) -> None:
        self._device.serve(
            {
                wire.INIT: self._init,
                wire.LOOKUP: self._lookup,
                wire.FORGET: self._forget,
                wire.BATCH_FORGET: self._batch_forget,
                wire.GETATTR: self._getattr,
                wire.GETXATTR: self._getxattr,
                wire.LISTXATTR: self._listxattr,
                wire.OPEN: self._open,
                wire.READ: self._read,
                wire.RELEASE: self._release,
                wire.OPENDIR: self._opendir,
                wire.READDIR: partial(self._readdir, False),
                wire.READDIRPLUS: partial(self._readdir, True),
                wire.RELEASEDIR: self._releasedir,
                wire.IOCTL: self._ioctl,
                wire.STATFS: self._statfs,
            }
        )

    def _init(self, request: int, _node: int, length: int) -> None:
        answer = wire.negotiate(
            self._inbox[_BODY:length], wire.LARGEST_READ // mmap.PAGESIZE, self._read_ahead
        )
        self._send(wire.reply(request, answer) if answer else wire.error(request, errno.EPROTO))
        too_old = MountError("This kernel is older than Linux 4.18. Mount with --driver fusepy.")
        self._on_init(None if answer else too_old)

    # Names

    def _lookup(self, request: int, parent: int, length: int) -> None:
        name = self._inbox[_BODY : length - 1].decode("utf-8", "surrogateescape")
        path = join(self._inodes.path(self._node(parent)), name)
        if (file := self._operations.peek(path, by_reader=True)) is not None:
            self._send(self._found(request, path, file))
        else:
            lookup = partial(self._operations.lookup, path)
            self._on_thread(request, length, "stat", path, lookup, partial(self._found, request, path))

    def _found(self, request: int, path: str, entry: Entry) -> bytes:
        return wire.reply(request, self._entry(*self._inodes.acquire(path, encode(path), entry)))

    def _forget(self, _request: int, node: int, _length: int) -> None:
        self._operations.forget(node, wire.NUMBER_IN.unpack_from(self._inbox, _BODY)[0])

    def _batch_forget(self, _request: int, _node: int, length: int) -> None:
        for node, count in wire.forgotten(self._inbox[_BODY:length]):
            self._operations.forget(node, count)

    def _getattr(self, request: int, node: int, length: int) -> None:
        node = self._node(node)
        if not self._inodes.is_folder(node):
            self._send(
                wire.reply(request, wire.ATTR_OUT.pack(*FOREVER, *self._attributes(self._inodes.stat(node))))
            )
            return
        path = self._inodes.path(node)

        def check() -> None:
            try:
                if self._operations.lookup(path) is FOLDER:
                    self._folder_times.check(path)
                    return
            except NotFound:
                pass
            raise LookAgain(path)

        def answer(_: None) -> bytes:
            attributes = self._attributes(self._inodes.stat(node))
            return wire.reply(request, wire.ATTR_OUT.pack(*self._folder_lifetime, *attributes))

        self._on_thread(request, length, "stat", path, check, answer)

    def _getxattr(self, request: int, node: int, length: int) -> None:
        (room,) = wire.GETXATTR_IN.unpack_from(self._inbox, _BODY)
        name = self._inbox[_BODY + wire.GETXATTR_IN.size : length - 1].decode(errors="replace")
        path, entry = self._load(node)
        work = partial(self._operations.attribute, entry, name)

        def answer(value: bytes | None) -> bytes:
            if value is None:
                return wire.error(request, xattrs.errno_for_missing(name))
            return wire.xattr_reply(request, value, room)

        if xattrs.takes_a_request(entry, name):
            self._on_thread(request, length, "getxattr", path, work, answer)
        else:
            self._send(answer(work()))

    def _listxattr(self, request: int, node: int, _length: int) -> None:
        (room,) = wire.GETXATTR_IN.unpack_from(self._inbox, _BODY)
        names = "".join(f"{name}\0" for name in self._operations.known_attributes(self._load(node)[1]))
        self._send(wire.xattr_reply(request, names.encode(), room))

    # Files

    def _open(self, request: int, node: int, length: int) -> None:
        uid, thread = wire.CALLER.unpack_from(self._inbox)
        self._operations.note_open(node, uid, thread)
        if (check := self._check_for(node)) is not None:
            self._device.defer(request, length)
            path = self._inodes.path(node)
            self._operations.note_check(node)
            self._operations.on_thread(path, check, partial(self._checked, request, node, path))
        elif not self._operations.open(node):
            self._device.defer(request, length)
            self._operations.finish_open(node, partial(self._opened, request, node))
        elif not self._send(wire.reply(request, _OPENED)):  # It has been answered, so no RELEASE will follow.
            self._operations.release(node)

    def _checked(self, request: int, node: int, path: str, failure: Exception | None) -> None:
        if not self._device.is_waiting(request):
            return
        if failure or node not in self._inodes:
            self._send(wire.error(request, self._errno_for(failure or LookAgain(path), "open", path)))
            self._device.settle(request)
        elif self._operations.open(node):
            self._opened(request, node, None)
        else:
            self._operations.finish_open(node, partial(self._opened, request, node))

    def _opened(self, request: int, node: int, failure: Exception | None) -> None:
        if failure:
            self._send(wire.error(request, self._errno_for(failure, "open", self._inodes.path(node))))
        elif not self._send(wire.reply(request, _OPENED)) and node in self._inodes:
            self._operations.release(node)
        self._device.settle(request)

    def _read(self, request: int, node: int, length: int) -> None:
        _, offset, size = wire.READ_IN.unpack_from(self._inbox, _BODY)
        if self._inodes.is_open(node):
            self._device.defer(request, length)
            self._operations.read(node, offset, size, request, partial(self._answer, request, node))
        else:  # An answered request is being replayed.
            self._send(wire.error(request, errno.EIO))

    def _answer(self, request: int, node: int, outcome: bytes | Exception | None) -> None:
        if isinstance(outcome, Exception):
            self._send(wire.error(request, self._errno_for(outcome, "read", self._inodes.path(node))))
        elif outcome is not None:
            self._send(wire.reply(request, outcome))
        self._device.settle(request)

    def _release(self, request: int, node: int, _length: int) -> None:
        # In this order, a replay cannot count it twice.
        if self._send(wire.reply(request)):
            self._operations.release(node)

    # Folders

    def _opendir(self, request: int, _node: int, _length: int) -> None:
        self._send(wire.reply(request, wire.OPEN_OUT.pack(self._directories.open(), 0)))

    def _readdir(self, plus: bool, request: int, node: int, length: int) -> None:
        handle, offset, room = wire.READ_IN.unpack_from(self._inbox, _BODY)
        path, directories = self._inodes.path(self._node(node)), self._directories

        def answer(listing: Listing) -> bytes:
            directories.keep(handle, listing, request)
            return wire.reply(request, directories.read(handle, path, offset, room, plus).entries)

        if directories.has_listing(handle, offset, request):
            try:
                reply = directories.read(handle, path, offset, room, plus)
            except WouldBlock:
                pass
            except Exception as error:
                self._send(wire.error(request, self._errno_for(error, "listing", path)))
                return
            else:
                self._send(wire.reply(request, reply.entries))
                directories.prepare(handle, path, reply, room)
                return
        self._on_thread(
            request, length, "listing", path, partial(directories.list, handle, path, offset), answer
        )

    def _releasedir(self, request: int, _node: int, _length: int) -> None:
        self._directories.close(wire.NUMBER_IN.unpack_from(self._inbox, _BODY)[0])
        self._send(wire.reply(request))

    def _statfs(self, request: int, _node: int, _length: int) -> None:
        self._send(wire.reply(request, wire.STATFS_OUT.pack(*[CAPACITY_BLOCKS] * 5, 4096, 255, 4096)))

    def _ioctl(self, request: int, node: int, length: int) -> None:
        def answer(reply: bytes) -> None:
            self._send(wire.reply(request, wire.IOCTL_OUT.pack() + reply))
            self._device.settle(request)

        if wire.IOCTL_IN.unpack_from(self._inbox, _BODY)[0] != channel.IOCTL:
            self._send(wire.error(request, errno.ENOTTY))
            return
        self._device.defer(request, length)
        caller = Caller(*wire.CALLER.unpack_from(self._inbox))
        data = self._inbox[_BODY + wire.IOCTL_IN.size : length]
        self._answer_ioctl(caller, self._inodes.path(self._node(node)), data, answer)

    # Shared steps

    def _node(self, node: int) -> int:
        return self._inodes.root if node == wire.ROOT_ID else node

    def _load(self, node: int) -> tuple[str, Entry | None]:
        return self._inodes.load(self._node(node))

    def _on_thread(
        self,
        request: int,
        length: int,
        operation: str,
        path: str,
        work: Callable[[], Any],
        answer: Callable[[Any], bytes],
    ) -> None:
        def finish(outcome: Any) -> None:
            if self._device.is_waiting(request):
                try:
                    if isinstance(outcome, Exception):
                        raise outcome
                    self._send(answer(outcome))
                except Exception as error:
                    self._send(wire.error(request, self._errno_for(error, operation, path)))
                self._device.settle(request)

        self._device.defer(request, length)
        self._operations.on_thread(path, work, finish)

    def _attributes(self, stat: Stat) -> tuple[int, ...]:
        number, size, mtime, ctime = stat
        uid, gid, file_mode, folder_mode = self._ownership
        # One link tells `find` that a folder's number of subfolders is unknown.
        if size < 0:
            mtime = self._folder_times.mtime(number)
            return number, 0, 0, mtime, mtime, ctime, folder_mode, 1, uid, gid, BLOCK_SIZE
        return number, size, (size + 511) >> 9, mtime, mtime, ctime, file_mode, 1, uid, gid, BLOCK_SIZE

    def _entry(self, node: int, stat: Stat) -> bytes:
        seconds, nanoseconds = self._entry_lifetime
        if stat[1] >= 0:
            valid = FOREVER
        else:  # Only GETATTR checks a folder's time.
            valid = _EXPIRED if self._folder_times.is_due(stat[0]) else self._folder_lifetime
        return wire.ENTRY_OUT.pack(node, seconds, valid[0], nanoseconds, valid[1], *self._attributes(stat))
