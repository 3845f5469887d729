"""A worker's side of the shared cache. It does as the server says, and reports how each request went."""

import asyncio
import itertools
import pickle
import time
from collections.abc import Callable, Coroutine
from typing import Any

from cachetools import TTLCache

from s3mountfs.cache.shared.bucket import CacheBucket, Quirks
from s3mountfs.cache.shared.entries import Entry, entry_for
from s3mountfs.cache.shared.read import AskOrigin, NotShared, SharedRead
from s3mountfs.cache.shared.room import WriteRoom
from s3mountfs.eventloop import Done, Loop
from s3mountfs.ipc.jobs import WorkerSettings
from s3mountfs.ipc.link import Message
from s3mountfs.model import ObjectRef, Version
from s3mountfs.store.http.transport import Exchange, Transport

_SAMPLED = 16
"""While there are no hits, one read in this many still asks."""
_DIRECT_SECONDS = 10.0
_FLUSH_SECONDS = 5.0


class SharedCacheClient:
    def __init__(
        self, loop: Loop, transport: Transport, settings: WorkerSettings, send: Callable[[Message], None]
    ) -> None:
        self.transport, self.writes = transport, False
        self.room = WriteRoom(
            settings.shared_write_limit // settings.workers,
            settings.connections,
            lambda is_busy: send(("shared_writing", self._number, is_busy)),
            lambda seconds: send(("shared_backlog", seconds)),
        )
        self._loop, self._settings, self._send = loop, settings, send
        self._cache: CacheBucket | None = None
        self._quirks = Quirks()
        self._number, self._asks = 0, True
        self._reads = itertools.count()
        self._direct: TTLCache[str, bool] = TTLCache(4096, _DIRECT_SECONDS)
        self._tasks: set[asyncio.Task[None]] = set()

    def configure(self, number: int, route: bytes | None, prefix: str, asks: bool, writes: bool) -> None:
        """Without a route, the cache is not to be used. `number` is this worker's."""
        self._number, self._asks, self.writes = number, asks, writes
        self._cache = (
            CacheBucket(self.transport, pickle.loads(route), prefix, self._report, self._quirks, self.room)
            if route
            else None
        )

    def flush(self) -> None:
        """Finish the writes, once the loop has stopped."""
        self.writes = False
        if self.room.entries:
            self._loop.run_until_complete(asyncio.wait(self._tasks, timeout=_FLUSH_SECONDS))

    def count(self, counter: str) -> None:
        self._send(("shared_count", counter))

    def go_direct(self, entry: Entry) -> None:
        """The next attempts at this entry leave the cache out."""
        self._direct[entry.name] = True

    def read(
        self, ref: ObjectRef, version: Version, start: int, stop: int, origin: AskOrigin, done: Done[bytes]
    ) -> SharedRead | None:
        """None if the range has to come straight from the origin."""
        asks = self._asks or next(self._reads) % _SAMPLED == 0
        if self._cache is None or not (asks or self.writes):
            return None
        entry = self._entry_at(ref, version, start)
        if stop > entry.stop or entry.name in self._direct:
            return None
        read = SharedRead(self, self._cache, entry, (start, stop), origin, done)
        self._start(read.run(asks))
        return read

    def fill(
        self, ref: ObjectRef, version: Version, start: int, origin: AskOrigin, done: Done[bytes]
    ) -> None:
        """See to it that the cache has a chunk. Its last block shows whether the entry is there and uncut."""
        entry = self._entry_at(ref, version, start)
        if self._cache is None:
            done(NotShared())
        else:
            self._start(
                SharedRead(self, self._cache, entry, (entry.stop - 1, entry.stop), origin, done).fill()
            )

    def metered(self, download: Exchange) -> Exchange:
        """The server cannot tell which attempts reach the origin, so each of those is reported."""
        done, began = download.done, time.monotonic()

        def report(outcome: Any) -> None:
            size = len(outcome) if isinstance(outcome, bytes) else download.received
            seconds = None if isinstance(outcome, Exception) else time.monotonic() - began
            self._send(("origin_get", size, seconds))
            download.done = done  # Breaks the cycle, so that the body goes at once.
            done(outcome)

        download.done = report
        return download

    def _entry_at(self, ref: ObjectRef, version: Version, offset: int) -> Entry:
        settings = self._settings
        start = offset - offset % settings.chunk_size
        stop = min(start + settings.chunk_size, version.size)
        return entry_for(settings.endpoint, ref, version.etag, version.size, start, stop)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._ended)

    def _report(self, purpose: str, size: int, seconds: float, problem: str) -> None:
        self._send(("shared_request", purpose, size, seconds, problem))

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        task.result()  # A bug has to end the worker, like any other, or its readers would wait for ever.
