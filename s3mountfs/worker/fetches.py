"""Makes the attempts at chunks that the server asks for, and reports how each ends."""

import asyncio
from functools import cached_property, partial
from typing import TYPE_CHECKING

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.messages import AttemptReports, AttemptResult, FetchJobs, Fields, version_from
from s3mountfs.cache.shared.client import SharedCacheClient
from s3mountfs.cache.shared.origin import CachedOrigin
from s3mountfs.cache.shared.read import SharedRead
from s3mountfs.errors import StoreError
from s3mountfs.ipc.mailbox import WorkerSettings
from s3mountfs.model import ObjectRef, Priority, Version
from s3mountfs.store.http.download import BytesSink, Sink
from s3mountfs.store.http.route import Route
from s3mountfs.store.http.s3 import Bucket, Terms
from s3mountfs.store.http.transport import Exchange, Transport
from s3mountfs.worker.chunks import Chunks
from s3mountfs.worker.splitter import ChunkSplitter

if TYPE_CHECKING:
    from s3mountfs.store.urls.reader import UrlReader


class Fetches(FetchJobs):
    def __init__(
        self,
        transport: Transport,
        shared: SharedCacheClient | None,
        chunks: Chunks,
        settings: WorkerSettings,
        server: AttemptReports,
    ) -> None:
        self.origins: dict[str, Bucket | CachedOrigin] = {}
        self._transport, self._shared, self._chunks = transport, shared, chunks
        self._settings, self._server = settings, server
        self._running: dict[int, Exchange] = {}
        self._url_tasks: set[asyncio.Task[None]] = set()

    def route(self, route: Route) -> None:
        origin = Bucket(self._transport, route)
        self.origins[route.bucket] = CachedOrigin(origin, self._shared) if self._shared else origin

    def fetch(
        self,
        request: int,
        bucket: str,
        key: str,
        version: Fields | None,
        options: Fields,
        chunks: list[tuple[int, int, int]],
        priority: int,
        force_admit: bool,
    ) -> None:
        """It goes on from the first byte that is missing."""
        ref, known, terms = (
            ObjectRef(bucket, key),
            version_from(version) if version else None,
            Terms(*options),
        )
        buffers = []
        for number, start, stop in chunks:
            buffer = self._chunks.buffer(number)
            if buffer.filled < stop - start:
                buffer.key = ChunkKey(ref, known.etag if known else "", start, stop)
                buffer.priority, buffer.force_admit = min(buffer.priority, Priority(priority)), force_admit
                buffers.append(buffer)
        sink: Sink
        if buffers:
            start, stop = buffers[0].key.start + buffers[0].filled, buffers[-1].key.stop
            on_version = None if known else partial(self._found, request)
            sink = ChunkSplitter(buffers, self._chunks.note_arrival, on_version)
        elif known is None:
            start, stop, sink = 0, 1, BytesSink(0, 1, None)
        else:
            return self.end(request, None)
        if not bucket:
            task = asyncio.create_task(self._fetch_url(request, ref, known, start, stop, sink, terms.timeout))
            self._url_tasks.add(task)
            return task.add_done_callback(self._url_tasks.discard)
        done = partial(self.end, request) if buffers else partial(self._end_probe, request)
        return self.adopt(request, self.origins[bucket].get(ref, known, start, stop, sink, terms, done))

    def share(self, request: int, bucket: str, key: str, version: Fields, options: Fields, at: int) -> None:
        origin, done = self.origins[bucket], partial(self.end, request)
        assert isinstance(origin, CachedOrigin)
        origin.fill(ObjectRef(bucket, key), version_from(version), at, Terms(*options), done)

    def abort(self, request: int) -> None:
        if isinstance(download := self._running.get(request), SharedRead):
            download.cancel()
        elif download:
            self._transport.cancel(download)

    def adopt(self, request: int, download: Exchange) -> None:
        download.on_stall = partial(self._server.stalled, request)
        self._running[request] = download

    def end(self, request: int, outcome: object, received: int = 0) -> None:
        if download := self._running.pop(request, None):
            received = received or download.received
        if isinstance(outcome, Exception) and not isinstance(outcome, StoreError):
            raise outcome
        self._server.ended(
            request, AttemptResult(received, outcome if isinstance(outcome, Exception) else None)
        )

    def _found(self, request: int, version: Version) -> None:
        self._server.found(request, tuple(version))

    def _end_probe(self, request: int, outcome: Version | Exception) -> None:
        if isinstance(outcome, Version):
            self._found(request, outcome)
        self.end(request, outcome)

    @cached_property
    def _urls(self) -> "UrlReader":
        from s3mountfs.store.urls.reader import UrlReader  # Few mounts need it.

        return UrlReader(self._transport, self._settings.ca_bundle, self._settings.cache_dir)

    async def _fetch_url(
        self,
        request: int,
        ref: ObjectRef,
        known: Version | None,
        start: int,
        stop: int,
        sink: Sink,
        timeout: float,
    ) -> None:
        try:
            version = await self._urls.get(ref, known, start, stop, sink, timeout)
        except StoreError as failure:
            return self.end(request, failure)
        if isinstance(sink, BytesSink):
            self._found(request, version)
        return self.end(request, version, min(stop, version.size) - start)
