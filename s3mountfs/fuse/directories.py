"""Open directories, for the kernel driver.

A handle keeps its listing until it is rewound, so an offset always means the same name.

The kernel takes about as long to make a reply's inodes as we take to make the reply. So the next one is
prepared meanwhile.
"""

import itertools
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from stat import S_IFDIR, S_IFREG
from typing import NamedTuple

from s3mountfs.errors import MountError
from s3mountfs.fs.attributes import BLOCK_SIZE, Ownership
from s3mountfs.fs.inodes import Stat, encode, inode_number
from s3mountfs.fs.operations import Operations
from s3mountfs.fuse import wire
from s3mountfs.fuse.device import Device
from s3mountfs.fuse.open_listings import OpenListings
from s3mountfs.model import FOLDER, Listing, split

FOREVER = wire.Lifetime.of(365 * 86400)
"""A file's attributes never change, since another version is another inode."""
_DOTS = 2
_SMALLEST_ENTRY = wire.DIRENT.size + 8
_MOST_INODES = 1_500_000
"""Past this a listing gives names only. A mere scan should not fill our memory, nor the kernel's."""
_MOST_UNKNOWN = 8
"""After this many files in a row whose sizes are unknown, the rest of a reply is not worth looking up."""
_PREPARED_SECONDS = 0.05
"""An entry's lifetime starts when the kernel gets it, so it must not wait long before that."""


class Reply(NamedTuple):
    entries: bytes
    offset: int
    next_offset: int
    nodes: list[int]
    """A lookup has been counted for each."""
    made_at: float


class Directories:
    def __init__(
        self,
        saved: int,
        device: Device,
        operations: Operations,
        ownership: Ownership,
        lifetime: wire.Lifetime,
        pack_entry: Callable[[int, Stat], bytes],
    ) -> None:
        self._device, self._operations, self._ownership = device, operations, ownership
        self._lifetime, self._pack_entry = lifetime, pack_entry
        self._handles = itertools.count(secrets.randbits(62))  # Unlike those of earlier servers.
        self._listings = OpenListings(saved)
        self._prepared: dict[int, Reply] = {}

    def open(self) -> int:
        return next(self._handles)

    def close(self, handle: int) -> None:
        self._discard(self._prepared.pop(handle, None))
        self._listings.drop(handle)

    def has_listing(self, handle: int, offset: int, request: int) -> bool:
        """Offset 0 takes a new one, unless the reader may already have the answer to this very request."""
        return bool(self._listings.get(handle)) and (offset > 0 or request in self._listings.replayable)

    def list(self, handle: int, path: str, offset: int) -> Listing:
        """On a thread: the listing for `keep`."""
        listing = (offset and self._listings.get(handle)) or self._operations.list(path)
        # Reading these here repairs a damaged manifest, which the loop cannot wait for.
        for name in listing.names[max(offset - _DOTS, 0) : offset + 4096] if offset else listing.names[:1]:
            self._operations.peek(name)
        return listing

    def keep(self, handle: int, listing: Listing, request: int) -> None:
        self._discard(self._prepared.pop(handle, None))
        self._listings.keep(handle, listing, request)

    def read(self, handle: int, path: str, offset: int, room: int, plus: bool) -> Reply:
        if reply := self._prepared.pop(handle, None):
            is_fresh = reply.made_at > max(self._device.expired_at, time.monotonic() - _PREPARED_SECONDS)
            if plus and is_fresh and reply.offset == offset and len(reply.entries) <= room:
                return reply
            self._discard(reply)
        return self._make_reply(handle, path, offset, room, plus)

    def prepare(self, handle: int, path: str, sent: Reply, room: int) -> None:
        if sent.nodes and sent.next_offset < len(self._listings[handle].names) + _DOTS:
            with suppress(Exception):  # The request itself will meet that again.
                self._prepared[handle] = self._make_reply(handle, path, sent.next_offset, room, plus=True)

    def _discard(self, reply: Reply | None) -> None:
        for node in reply.nodes if reply else ():
            self._operations.forget(node, 1)

    def _make_reply(self, handle: int, path: str, offset: int, room: int, plus: bool) -> Reply:
        made_at, nodes = time.monotonic(), []
        names, folders = listing = self._listings[handle]
        raw_path, prefix = encode(path), wire.NAME_ONLY if plus else b""
        dots = (b".", raw_path), (b"..", encode(split(path)[0]))
        entries = [
            prefix + wire.dirent(inode_number(target), position + 1, S_IFDIR, name)
            for position, (name, target) in enumerate(dots)
            if position >= offset
        ]
        room -= sum(map(len, entries))
        first = max(offset - _DOTS, 0)
        acquire, peek, pack = self._operations.inodes.acquire, self._operations.peek, wire.DIRENTPLUS.pack
        uid, gid, file_mode, _ = self._ownership
        (seconds, nanoseconds), forever = self._lifetime, FOREVER.seconds
        plus = plus and len(self._operations.inodes) < _MOST_INODES
        is_current = plus and bool(folders) and self._operations.peek_list(path) == listing
        base, raw_base = (f"{path}/", raw_path + b"/") if path else ("", b"")
        fixed_size = len(prefix) + wire.DIRENT.size
        upcoming = names[first : first + room // (len(prefix) + _SMALLEST_ENTRY)]
        next_offset, unknown = first + _DOTS + len(upcoming), 0
        for position, name in enumerate(upcoming, first + _DOTS + 1):
            raw_name = name.encode("utf-8", "surrogateescape")
            room -= fixed_size + (len(raw_name) + 7 & ~7)
            if room < 0:
                next_offset = position - 1
                break
            if name in folders:
                mode, entry = S_IFDIR, FOLDER if is_current else None
            else:
                mode, entry = S_IFREG, None
                if plus and unknown < _MOST_UNKNOWN and (file := peek(child := base + name)) is not None:
                    # A scan comes through here for every name, so this is `pack_entry` and `dirent` in one.
                    node, (number, size, mtime, _) = acquire(child, raw_base + raw_name, file)
                    length, blocks = len(raw_name), size + 511 >> 9
                    fixed = pack(
                        node, seconds, forever, nanoseconds, 0, number, size, blocks, mtime, mtime, mtime,
                        file_mode, 1, uid, gid, BLOCK_SIZE, number, position, length, S_IFREG >> 12,
                    )  # fmt: skip
                    entries += fixed, raw_name, wire.PADDING[length & 7]
                    nodes.append(node)
                    unknown = 0
                    continue
                unknown += 1
            head = prefix
            if entry is not None:
                node, stat = acquire(base + name, raw_base + raw_name, entry)
                head = self._pack_entry(node, stat)
                nodes.append(node)
            entries += head, wire.dirent(inode_number(raw_base + raw_name), position, mode, raw_name)
        if not entries and first < len(names):  # An empty reply would end the listing.
            raise MountError("the kernel left no room for a name")
        return Reply(b"".join(entries), offset, next_offset, nodes, made_at)
