"""Whole copies of the URLs that cannot be read by range, in files without a name."""

import os
import tempfile
import threading
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import xxhash
from cachetools import LRUCache

from s3mountfs.errors import StoreError
from s3mountfs.model import GIB, MIB, Bytes, ObjectRef, Version

MAX_DOWNLOAD = 32 * GIB
MAX_KEPT = 1 * GIB
MAX_COPIES = 256
"""Each holds a descriptor."""


class Copy:
    """Its space is freed when neither the spool nor a reader holds it any more."""

    def __init__(self, descriptor: int, version: Version) -> None:
        self._descriptor = descriptor
        self.version = version
        weakref.finalize(self, os.close, descriptor)

    def pieces(self, start: int, stop: int) -> Generator[Bytes, None, None]:
        for offset in range(start, min(stop, self.version.size), MIB):
            yield os.pread(self._descriptor, min(MIB, stop - offset), offset)


class Spool:
    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._turns: weakref.WeakValueDictionary[ObjectRef, threading.Semaphore] = (
            weakref.WeakValueDictionary()
        )
        self._copies: LRUCache[ObjectRef, Copy] = LRUCache(MAX_KEPT, getsizeof=_weight)

    @contextmanager
    def turn(self, ref: ObjectRef) -> Iterator[None]:
        """Lets one thread at a time download a URL."""
        with self._lock:
            turn = self._turns.setdefault(ref, threading.Semaphore())
        with turn:
            yield

    def find(self, ref: ObjectRef, etag: str | None) -> Copy | None:
        with self._lock:
            copy = self._copies.get(ref)
        return copy if copy and copy.version.etag == etag else None

    def add(self, ref: ObjectRef, body: Generator[Bytes, None, None], etag: str | None, mtime: int) -> Copy:
        """Without an ETag, a hash of the content stands in for one."""
        digest = xxhash.xxh3_128()
        try:
            if self._directory:
                self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(body), tempfile.TemporaryFile(dir=self._directory) as file:
                for piece in body:
                    digest.update(piece)
                    file.write(piece)
                    if file.tell() > MAX_DOWNLOAD:
                        raise StoreError(f"{ref} cannot be read by range, and is past the limit of 32 GiB")
                file.flush()
                version = Version(file.tell(), etag or f"xxh3-{digest.hexdigest()}", mtime)
                copy = Copy(os.dup(file.fileno()), version)
        except OSError as error:
            raise StoreError(f"{ref} cannot be read by range, and saving it whole failed: {error}") from error
        with self._lock:
            self._copies[ref] = copy
        return copy


def _weight(copy: Copy) -> int:
    """Capped, so that a few copies of any size can be read side by side."""
    return min(max(copy.version.size, MAX_KEPT // MAX_COPIES), MAX_KEPT // 16)
