"""Whole copies of the URLs that cannot be read by range, in files without a name."""

import asyncio
import os
import tempfile
import weakref
from functools import partial
from pathlib import Path
from typing import IO

import xxhash
from cachetools import LRUCache

from s3mountfs.errors import StoreError
from s3mountfs.model import GIB, MIB, Bytes, ObjectRef, Version
from s3mountfs.store.failures import Transient
from s3mountfs.store.http.download import Sink
from s3mountfs.threads import DiskThreads, Stalled

MAX_DOWNLOAD = 32 * GIB
MAX_KEPT = 1 * GIB
MAX_COPIES = 256
"""Each holds a descriptor."""
_WRITE_SIZE = MIB
_MOST_IN_MEMORY = 64 * MIB
_PATIENCE = 1.0


class Copy:
    """Its space is freed when neither the spool nor a reader holds it any more.

    What a stalled disk does not take stays in memory.
    """

    version: Version

    def __init__(self, ref: ObjectRef, spool: "Spool") -> None:
        self._ref, self._spool, self._digest = ref, spool, xxhash.xxh3_128()
        self.size = 0
        self._files: list[IO[bytes]] = []
        """Its file, once it has one."""
        self._tail = bytearray()
        """What follows the bytes in the file."""
        weakref.finalize(self, _close, spool.thread, self._files)

    def append(self, piece: memoryview) -> None:
        self.size += len(piece)
        if self.size > MAX_DOWNLOAD:
            raise StoreError(f"{self._ref} cannot be read by range, and is past the limit of 32 GiB")
        self._digest.update(piece)
        self._tail += piece
        if len(self._tail) >= _WRITE_SIZE:
            self._save_tail()

    def finish(self, etag: str | None, mtime: int) -> None:
        """Without an ETag, a hash of the content stands in for one."""
        self._save_tail()
        self.version = Version(self.size, etag or f"xxh3-{self._digest.hexdigest()}", mtime)

    @property
    def size_in_memory(self) -> int:
        return len(self._tail)

    @property
    def is_at_hand(self) -> bool:
        return len(self._tail) == self.size or not self._spool.thread.is_stalled

    def feed(self, sink: Sink, start: int, stop: int) -> None:
        stop, saved = min(stop, self.size), self.size - len(self._tail)
        sink.begin(self.version)
        while start < stop:
            window = sink.window(start)[: stop - start]
            if start >= saved:
                data: Bytes = memoryview(self._tail)[start - saved :][: len(window)]
            else:
                data = self._read(min(len(window), saved - start), start)
            window[: len(data)] = data
            sink.commit(start := start + len(data))

    def _read(self, size: int, offset: int) -> bytes:
        try:
            return self._spool.thread.call(lambda: os.pread(self._files[0].fileno(), size, offset))
        except Stalled as stall:
            raise Transient(f"the copy of {self._ref} cannot be read: {stall.strerror}") from None

    def _save_tail(self) -> None:
        try:
            if not self._spool.thread.is_stalled:
                self._spool.thread.call(partial(self._write, bytes(self._tail), self.size - len(self._tail)))
                self._tail.clear()
        except Stalled:
            pass
        except OSError as error:
            raise StoreError(
                f"{self._ref} cannot be read by range, and saving it whole failed: {error}"
            ) from None
        if len(self._tail) > _MOST_IN_MEMORY:
            raise Transient(f"{self._ref} cannot be read by range, and the disk does not answer")

    def _write(self, data: bytes, offset: int) -> None:
        if not self._files:
            if directory := self._spool.directory:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._files.append(tempfile.TemporaryFile(dir=directory))  # noqa: SIM115
        (file,) = self._files
        file.seek(offset)
        file.write(data)
        file.flush()


class Spool:
    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self.thread = DiskThreads("spool", _PATIENCE)
        self._locks: weakref.WeakValueDictionary[ObjectRef, asyncio.Lock] = weakref.WeakValueDictionary()
        self._copies: LRUCache[ObjectRef, Copy] = LRUCache(MAX_KEPT, getsizeof=_weight)

    def lock(self, ref: ObjectRef) -> asyncio.Lock:
        """Lets one request at a time download a URL."""
        return self._locks.setdefault(ref, asyncio.Lock())

    def find(self, ref: ObjectRef, etag: str | None) -> Copy | None:
        copy = self._copies.get(ref)
        return copy if copy and copy.version.etag == etag and copy.is_at_hand else None

    def add(self, ref: ObjectRef, copy: Copy) -> None:
        self._copies[ref] = copy


def _close(thread: DiskThreads, files: list[IO[bytes]]) -> None:
    """On a thread, since even closing a file may wait for the disk."""
    for file in files:
        thread.try_start(file.close)


def _weight(copy: Copy) -> int:
    """Capped, so that a few copies of any size can be read side by side. Memory weighs more than the disk."""
    on_disk = min(max(copy.size, MAX_KEPT // MAX_COPIES), MAX_KEPT // 16)
    return max(on_disk, copy.size_in_memory * (MAX_KEPT // _MOST_IN_MEMORY))
