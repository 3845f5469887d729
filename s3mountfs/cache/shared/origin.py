"""The origin's bucket as a worker sees it, with the shared cache in front of its GETs."""

from functools import partial

from s3mountfs.cache.shared.client import SharedCacheClient
from s3mountfs.eventloop import Done
from s3mountfs.model import ObjectRef, Version
from s3mountfs.store.http.download import BytesSink, Sink
from s3mountfs.store.http.route import Route
from s3mountfs.store.http.s3 import Bucket, Terms
from s3mountfs.store.http.transport import Exchange


class CachedOrigin(Bucket):
    def __init__(self, client: SharedCacheClient, route: Route) -> None:
        super().__init__(client.transport, route)
        self._client = client

    def get(
        self,
        ref: ObjectRef,
        version: Version | None,
        start: int,
        stop: int,
        sink: Sink,
        terms: Terms,
        done: Done[Version],
    ) -> Exchange:
        if version is not None:
            origin = partial(self._get_bytes, ref, version, terms)
            deliver = partial(_deliver, version, start, sink, done)
            if read := self._client.read(ref, version, start, stop, origin, deliver):
                return read
        return self._client.metered(super().get(ref, version, start, stop, sink, terms, done))

    def get_whole(
        self, ref: ObjectRef, etag: str, size: int, version_id: str, terms: Terms, done: Done[bytes]
    ) -> Exchange:
        get_whole = partial(super().get_whole, ref, etag, size, version_id, terms)

        def origin(_start: int, _stop: int, done: Done[bytes]) -> Exchange:
            return self._client.metered(get_whole(done))

        return self._client.read(ref, Version(size, etag, 0), 0, size, origin, done) or origin(0, size, done)

    def fill(self, ref: ObjectRef, version: Version, start: int, terms: Terms, done: Done[bytes]) -> None:
        self._client.fill(ref, version, start, partial(self._get_bytes, ref, version, terms), done)

    def _get_bytes(
        self, ref: ObjectRef, version: Version, terms: Terms, start: int, stop: int, done: Done[bytes]
    ) -> Exchange:
        sink = BytesSink(start, stop, version)

        def ended(outcome: Version | Exception) -> None:
            done(outcome if isinstance(outcome, Exception) else sink.data)

        return self._client.metered(super().get(ref, version, start, stop, sink, terms, ended))


def _deliver(
    version: Version, start: int, sink: Sink, done: Done[Version], outcome: bytes | Exception
) -> None:
    if isinstance(outcome, Exception):
        return done(outcome)
    sink.begin(version)
    rest = memoryview(outcome)
    while rest:
        window = sink.window(start)
        count = min(len(window), len(rest))
        window[:count] = rest[:count]
        start, rest = start + count, rest[count:]
        sink.commit(start)
    return done(version)
