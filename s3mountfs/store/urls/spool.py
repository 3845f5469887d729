"""Whole copies of the URLs that cannot be read by range, in files without a name."""

import asyncio
import os
import tempfile
import weakref
from pathlib import Path

import xxhash
from cachetools import LRUCache

from s3mountfs.errors import StoreError
from s3mountfs.model import GIB, ObjectRef, Version
from s3mountfs.store.http.download import Sink

MAX_DOWNLOAD = 32 * GIB
MAX_KEPT = 1 * GIB
MAX_COPIES = 256
"""Each holds a descriptor."""


class Copy:
    """Its space is freed when neither the spool nor a reader holds it any more."""

    version: Version

    def __init__(self, ref: ObjectRef, directory: Path | None) -> None:
        self._ref, self._digest = ref, xxhash.xxh3_128()
        self.size = 0
        try:
            if directory:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from None
        weakref.finalize(self, self._file.close)

    def append(self, piece: memoryview) -> None:
        self.size += len(piece)
        if self.size > MAX_DOWNLOAD:
            raise StoreError(f"{self._ref} cannot be read by range, and is past the limit of 32 GiB")
        self._digest.update(piece)
        try:
            self._file.write(piece)
            self._file.flush()
        except OSError as error:
            raise self._failure(error) from None

    def finish(self, etag: str | None, mtime: int) -> None:
        """Without an ETag, a hash of the content stands in for one."""
        self.version = Version(self.size, etag or f"xxh3-{self._digest.hexdigest()}", mtime)

    def feed(self, sink: Sink, start: int, stop: int) -> None:
        sink.begin(self.version)
        stop = min(stop, self.size)
        while start < stop:
            start += os.preadv(self._file.fileno(), [sink.window(start)[: stop - start]], start)
            sink.commit(start)

    def _failure(self, error: OSError) -> StoreError:
        return StoreError(f"{self._ref} cannot be read by range, and saving it whole failed: {error}")


class Spool:
    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self._locks: weakref.WeakValueDictionary[ObjectRef, asyncio.Lock] = weakref.WeakValueDictionary()
        self._copies: LRUCache[ObjectRef, Copy] = LRUCache(MAX_KEPT, getsizeof=_weight)

    def lock(self, ref: ObjectRef) -> asyncio.Lock:
        """Lets one request at a time download a URL."""
        return self._locks.setdefault(ref, asyncio.Lock())

    def find(self, ref: ObjectRef, etag: str | None) -> Copy | None:
        copy = self._copies.get(ref)
        return copy if copy and copy.version.etag == etag else None

    def add(self, ref: ObjectRef, copy: Copy) -> None:
        self._copies[ref] = copy


def _weight(copy: Copy) -> int:
    """Capped, so that a few copies of any size can be read side by side."""
    return min(max(copy.size, MAX_KEPT // MAX_COPIES), MAX_KEPT // 16)
