"""Wraps a worker's GETs to the origin, and puts the shared cache in front of them."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from s3mountfs.cache.messages import AttemptResult
from s3mountfs.cache.shared.client import SharedCacheClient
from s3mountfs.cache.shared.read import AskOrigin, NotShared, SharedRead
from s3mountfs.eventloop import Done
from s3mountfs.model import ObjectRef, Version
from s3mountfs.store.backend import Attempt, AttemptOptions, Client
from s3mountfs.store.http.download import BytesSink, Sink


class CachedOrigin(Client):
    def __init__(self, origin: Client, client: SharedCacheClient) -> None:
        self._origin, self._client = origin, client

    def get(
        self,
        ref: ObjectRef,
        version: Version | None,
        start: int,
        stop: int,
        sink: Sink,
        options: AttemptOptions,
        done: Done[Version],
    ) -> Attempt:
        if version is not None:
            origin = partial(self._get_bytes, ref, version, options)
            deliver = partial(_deliver, version, start, sink, done)
            if read := self._read(ref, version, start, stop, origin, deliver):
                return read
        return self._reported(partial(self._origin.get, ref, version, start, stop, sink, options), done)

    def get_whole(
        self,
        ref: ObjectRef,
        etag: str,
        size: int,
        version_id: str,
        options: AttemptOptions,
        done: Done[bytes],
    ) -> Attempt:
        def origin(_start: int, _stop: int, done: Done[bytes]) -> Attempt:
            return self._reported(partial(self._origin.get_whole, ref, etag, size, version_id, options), done)

        return self._read(ref, Version(size, etag, 0), 0, size, origin, done) or origin(0, size, done)

    def fill(
        self, ref: ObjectRef, version: Version, start: int, options: AttemptOptions, done: Done[bytes]
    ) -> None:
        """See to it that the cache has a chunk. Its last block shows whether the entry is there and uncut."""
        client, origin = self._client, partial(self._get_bytes, ref, version, options)
        if client.cache is None:
            return done(NotShared())
        entry = client.entry_at(ref, version, start)
        read = SharedRead(client, client.cache, entry, (entry.stop - 1, entry.stop), origin, done)
        return client.start(read.fill())

    def _read(
        self, ref: ObjectRef, version: Version, start: int, stop: int, origin: AskOrigin, done: Done[bytes]
    ) -> SharedRead | None:
        """None if the range has to come straight from the origin."""
        client, asks = self._client, self._client.should_ask()
        if client.cache is None or not (asks or client.writes):
            return None
        entry = client.entry_at(ref, version, start)
        if stop > entry.stop or entry.name in client.direct:
            return None
        read = SharedRead(client, client.cache, entry, (start, stop), origin, done)
        client.start(read.run(asks))
        return read

    def _get_bytes(
        self,
        ref: ObjectRef,
        version: Version,
        options: AttemptOptions,
        start: int,
        stop: int,
        done: Done[bytes],
    ) -> Attempt:
        sink = BytesSink(start, stop, version)
        get = partial(self._origin.get, ref, version, start, stop, sink, options)
        return self._reported(get, lambda end: done(end if isinstance(end, Exception) else sink.data))

    def _reported(self, get: Callable[[Done[Any]], Attempt], done: Done[Any]) -> Attempt:
        """The server cannot tell which attempts reach the origin, so each of those is reported."""

        def report(outcome: Any) -> None:
            download = running.pop()  # Breaks the cycle, so that the body goes at once.
            size = len(outcome) if isinstance(outcome, bytes) else download.received
            seconds = [] if isinstance(outcome, Exception) else [time.monotonic() - began]
            self._client.server.origin_asked(AttemptResult(size, None, 1, seconds))
            done(outcome)

        began, running = time.monotonic(), [get(report)]
        return running[0]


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
