"""What a worker's reads of the shared cache have in common: the server's instructions, and room to write."""

import asyncio
import itertools
from collections.abc import Coroutine
from typing import Any

from cachetools import TTLCache

from s3mountfs.cache.messages import Reports, SharedCacheJobs
from s3mountfs.cache.shared.bucket import CacheBucket, Quirks
from s3mountfs.cache.shared.entries import Entry, entry_for
from s3mountfs.cache.shared.room import WriteRoom
from s3mountfs.eventloop import Loop
from s3mountfs.ipc.mailbox import WorkerSettings
from s3mountfs.model import ObjectRef, Version
from s3mountfs.store.http.transport import Transport
from s3mountfs.store.s3.client import S3Route

_SAMPLED = 16
"""While there are no hits, one read in this many still asks."""
_DIRECT_SECONDS = 10.0
_FLUSH_SECONDS = 5.0


class SharedCacheClient(SharedCacheJobs):
    def __init__(self, loop: Loop, transport: Transport, settings: WorkerSettings, server: Reports) -> None:
        self.transport, self.server, self.count = transport, server, server.shared_count
        self.cache: CacheBucket | None = None
        self.direct: TTLCache[str, bool] = TTLCache(4096, _DIRECT_SECONDS)
        """Names of the entries whose next attempts bypass the cache."""
        self.room = WriteRoom(
            settings.shared_write_limit // settings.workers,
            settings.connections,
            lambda is_busy: server.shared_writing(self._number, is_busy),
            server.shared_backlog,
        )
        self._loop, self._settings, self._quirks = loop, settings, Quirks()
        self._number, self._asks, self.writes = 0, True, False
        self._reads = itertools.count()
        self._tasks: set[asyncio.Task[None]] = set()

    def use_shared_cache(
        self, worker: int, route: S3Route | None, prefix: str, asks: bool, writes: bool
    ) -> None:
        self._number, self._asks, self.writes, report = worker, asks, writes, self.server.shared_request
        self.cache = (
            CacheBucket(self.transport, route, prefix, report, self._quirks, self.room) if route else None
        )

    def should_ask(self) -> bool:
        return self._asks or next(self._reads) % _SAMPLED == 0

    def entry_at(self, ref: ObjectRef, version: Version, offset: int) -> Entry:
        settings = self._settings
        start = offset - offset % settings.chunk_size
        stop = min(start + settings.chunk_size, version.size)
        return entry_for(settings.endpoint, ref, version.etag, version.size, start, stop)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._ended)

    def flush(self) -> None:
        """Finish the writes, once the loop has stopped."""
        self.writes = False
        if self.room.entries:
            self._loop.run_until_complete(asyncio.wait(self._tasks, timeout=_FLUSH_SECONDS))

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        task.result()  # A bug has to end the worker, like any other, or its readers would wait for ever.
