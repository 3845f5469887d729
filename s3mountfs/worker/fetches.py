"""Makes the attempts at chunks that the server asks for, and reports how each ends."""

from functools import partial

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.messages import AttemptReports, AttemptResult, FetchJobs, Fields
from s3mountfs.cache.shared.client import SharedCacheClient
from s3mountfs.cache.shared.origin import CachedOrigin
from s3mountfs.errors import StoreError
from s3mountfs.model import ObjectRef, Priority, Version
from s3mountfs.store.backend import Attempt, AttemptOptions, Client, Route
from s3mountfs.store.http.download import BytesSink, Sink
from s3mountfs.store.http.transport import Transport
from s3mountfs.worker.chunks import Chunks
from s3mountfs.worker.splitter import ChunkSplitter


class Fetches(FetchJobs):
    def __init__(
        self,
        transport: Transport,
        shared: SharedCacheClient | None,
        chunks: Chunks,
        server: AttemptReports,
    ) -> None:
        self.origins: dict[str, Client] = {}
        self._transport, self._shared, self._chunks = transport, shared, chunks
        self._server = server
        self._running: dict[int, Attempt] = {}

    def route(self, route: Route, is_shared: bool) -> None:
        origin = route.connect(self._transport)
        self.origins[route.bucket] = (
            CachedOrigin(origin, self._shared) if self._shared and is_shared else origin
        )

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
        ref, known = ObjectRef(bucket, key), Version(*version) if version else None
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
        done = partial(self.end, request) if buffers else partial(self._end_probe, request)
        download = self.origins[bucket].get(ref, known, start, stop, sink, AttemptOptions(*options), done)
        return self.adopt(request, download)

    def share(self, request: int, bucket: str, key: str, version: Fields, options: Fields, at: int) -> None:
        origin, done = self.origins[bucket], partial(self.end, request)
        assert isinstance(origin, CachedOrigin)
        origin.fill(ObjectRef(bucket, key), Version(*version), at, AttemptOptions(*options), done)

    def abort(self, request: int) -> None:
        if download := self._running.get(request):
            download.cancel()

    def adopt(self, request: int, download: Attempt) -> None:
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
