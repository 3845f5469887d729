"""The chunk cache for threads: parsers, archive members and `warm` call it, and wait."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol

from s3mountfs import eventloop
from s3mountfs.cache.access import Cached
from s3mountfs.cache.chunk import REQUEST_SIZE, ChunkKey, chunk_keys
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.reads import Read
from s3mountfs.cache.table import DROPPED, FAILED
from s3mountfs.errors import ObjectChanged
from s3mountfs.eventloop import Done
from s3mountfs.model import DEMAND, Bytes, ObjectRef, RequestContext, Version
from s3mountfs.store.store import Store

_FLUSH_SECONDS = 30.0
_POLL_SECONDS = 0.01


class ObjectReader(Protocol):
    def read(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[Bytes]:
        """Every byte of the range that lies within the object, or an error."""

    def prefetch(
        self, ref: ObjectRef, version: Version, start: int, stop: int, context: RequestContext
    ) -> int:
        """Start fetching what the range lacks. Returns how far that went."""


class BlockingCache:
    def __init__(self, cache: ChunkCache, store: Store) -> None:
        self.chunk_size, self.disk = cache.chunk_size, cache.disk
        self._cache, self._store, self._loop = cache, store, store.runtime.loop

    def read(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[Bytes]:
        def serve(at: int, done: Done[Bytes]) -> None:
            self._cache.reads.serve(Read(ref, version, at, min(at + REQUEST_SIZE, stop), 0, done))

        stop = min(stop, version.size)
        return [eventloop.wait_for(self._loop, partial(serve, at)) for at in range(start, stop, REQUEST_SIZE)]

    def prefetch(
        self,
        ref: ObjectRef,
        version: Version,
        start: int,
        stop: int,
        context: RequestContext,
        force_admit: bool = False,
    ) -> int:
        def prefetch() -> int:
            missing = self._cache.missing(ref, version, start, stop)
            started = self._cache.fetch_ahead(missing, version, context, force_admit=force_admit)
            return stop if started == len(missing) else max(start, missing[started].start)

        return eventloop.call(self._loop, prefetch)

    def head(self, ref: ObjectRef, context: RequestContext = DEMAND) -> Version:
        """Without a HEAD, a worker asks for one byte, as it may have to keep the whole object."""
        has_head = self._store.backend_for(ref).has_head
        return self._store.head(ref, context) if has_head else self._discover(ref, context, False)

    def discover(self, ref: ObjectRef, context: RequestContext = DEMAND) -> Version:
        """Learn an object's version from a GET of its first chunk, which saves a HEAD."""
        if self.disk is not None and self.disk.knows(ref):
            return self.head(ref, context)
        try:
            return self._discover(ref, context, True)
        except ObjectChanged:  # An empty object has no range to give.
            return self.head(ref, context)

    def on_disk(self, ref: ObjectRef, version: Version, start: int, stop: int) -> bool:
        return not self._cache.access.not_on_disk(chunk_keys(ref, version, start, stop, self.chunk_size))

    def may_read(self, ref: ObjectRef, version: Version, context: RequestContext) -> bool:
        """Whether what an earlier mount has derived from the object may be used. The store may be asked."""
        ends = [chunk_keys(ref, version, at, at + 1, self.chunk_size) for at in (0, version.size - 1)]
        if not ends[0]:
            return True
        keys = ends[0] + ends[1]
        needs_no_key = any(slot and slot.needs_no_key for slot in (self.disk.find(keys) if self.disk else ()))
        check = partial(self._cache.access.check, Cached(keys[0], version, needs_no_key), context)
        is_allowed: bool = eventloop.wait_for(self._loop, check)
        return is_allowed

    def note_derived(self, ref: ObjectRef, version: Version) -> None:
        """This mount has read the object, so `may_read` need never ask."""
        self._loop.call_soon_threadsafe(self._cache.access.permissions.note_object_read, ref, version)

    def ensure_on_disk(self, ref: ObjectRef, version: Version, start: int, stop: int) -> None:
        """Wait until the range is on the disk or on its way there. Unlike a read, this promotes no fetch."""
        eventloop.run(
            self._loop, self._ensure(chunk_keys(ref, version, start, stop, self.chunk_size), version)
        )

    def flush(self) -> None:
        """Wait for the writes that are queued now."""
        eventloop.run(self._loop, self._flush())

    def _discover(self, ref: ObjectRef, context: RequestContext, with_chunk: bool) -> Version:
        start: Callable[[Done[Version]], None] = partial(self._cache.discover, ref, context, with_chunk)
        return eventloop.wait_for(self._loop, start)

    async def _ensure(self, keys: list[ChunkKey], version: Version) -> None:
        cache, table = self._cache, self._cache.table
        for key in keys:
            while cache.access.not_on_disk([key]):
                if key in table.batched:
                    cache.batches.take_out(key, (is_out := asyncio.Event()).set)
                    await is_out.wait()
                    continue
                chunk = table.find(key) or cache.fetcher.demand(key, version, key.stop, force_admit=True)
                if chunk.fetch is not None:
                    chunk.waiting.append((arrived := asyncio.Event()).set)
                    cache.fetcher.start_demanded()
                    await arrived.wait()
                if chunk.error:
                    raise chunk.error
                if chunk.state not in (DROPPED, FAILED):
                    if not (chunk.force_admit and chunk in table.unwritten):
                        table.write_again(chunk, force_admit=True)
                    break
                if chunk.state is DROPPED and chunk.force_admit:  # Fetched, and the write was attempted.
                    break

    async def _flush(self) -> None:
        unwritten = self._cache.table.unwritten
        queued = list(unwritten)
        for _ in range(int(_FLUSH_SECONDS / _POLL_SECONDS)):
            if not any(chunk in unwritten for chunk in queued):
                return
            await asyncio.sleep(_POLL_SECONDS)


class UncachedReader:
    """For commands that read an object without a mount. It keeps the latest request's bytes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._latest: tuple[object, bytes] = None, b""

    def read(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[Bytes]:
        pieces: list[Bytes] = []
        for key in chunk_keys(ref, version, start, stop, REQUEST_SIZE):
            if self._latest[0] != key:
                self._latest = key, self._store.get(ref, key.start, key.stop, version)[1]
            pieces.append(memoryview(self._latest[1])[max(start - key.start, 0) : stop - key.start])
        return pieces

    def prefetch(
        self, ref: ObjectRef, version: Version, start: int, stop: int, context: RequestContext
    ) -> int:
        return stop
