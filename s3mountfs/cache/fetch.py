"""Plans the GETs for missing chunks, starts them as memory allows, and tells the table how they end."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from s3mountfs.cache.access import AccessChecks
from s3mountfs.cache.chunk import REQUEST_SIZE, ChunkKey, chunk_keys
from s3mountfs.cache.hedging import should_hedge
from s3mountfs.cache.messages import ChunkReports, Jobs, Written
from s3mountfs.cache.shared.tier import SharedTier
from s3mountfs.cache.table import OVERHEAD, WRITE_TIMEOUT, Chunk, ChunkTable
from s3mountfs.cache.workers import WorkerRequest, Workers
from s3mountfs.errors import ObjectChanged
from s3mountfs.eventloop import Done
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, MIB, ObjectRef, Priority, RequestContext, Version
from s3mountfs.store.store import Store

_STRIPE = 8 * MIB
"""A large object changes worker after this much. A read across such an edge costs a copy."""


class Fetch(WorkerRequest):
    """One GET for adjacent chunks. Without a version, the first reply sets it."""

    hedge: "Fetch | None" = None
    """The other of two requests for the same chunks."""
    is_hedge = is_withdrawn = force_admit = False
    failure: Exception | None = None

    def __init__(
        self,
        fetcher: "Fetcher",
        worker: int,
        ref: ObjectRef,
        version: Version | None,
        context: RequestContext,
        number: int = 0,
    ) -> None:
        super().__init__(fetcher.workers, worker, ref, context, number)
        self._fetcher, self.version = fetcher, version
        self.chunks: list[Chunk] = []
        self.is_shared = fetcher.shared is not None and self.backend.uses_login

    @property
    def is_cancelled(self) -> bool:
        return self.is_withdrawn or super().is_cancelled

    def send(self, jobs: Jobs) -> None:
        chunks = [(chunk.number, chunk.key.start, chunk.key.stop) for chunk in self.chunks if chunk.fetch]
        version, options = self.version and tuple(self.version), tuple(self.options)
        jobs.fetch(self.number, *self.ref, version, options, chunks, int(self.priority), self.force_admit)

    def note_version(self, version: Version) -> None:
        self._fetcher.identify(self, version)

    def note_stall(self, seconds: float) -> None:
        if self.priority is Priority.DEMAND and self.version and not self.hedge:
            self._fetcher.consider_hedge(self, seconds)

    def finish(self, outcome: Exception | None) -> None:
        self._fetcher.finish(self, outcome)


class Fetcher(ChunkReports):
    def __init__(
        self,
        store: Store,
        workers: Workers,
        table: ChunkTable,
        access: AccessChecks,
        shared: SharedTier | None,
        metrics: Metrics,
        chunk_size: int,
        on_change: Callable[[ObjectRef, Version], None],
    ) -> None:
        self.workers, self.shared, self.chunk_size = workers, shared, chunk_size
        self._store, self._scheduler = store, store.runtime.scheduler
        self._table, self._access = table, access
        self._metrics, self._on_change = metrics, on_change
        self._discovering: dict[ObjectRef, tuple[Fetch, list[Done[Version]]]] = {}
        self._awaiting_memory: deque[Fetch] = deque()
        self._is_watching_writes = False

    def missing(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[ChunkKey]:
        """The chunks of the range that are neither cached nor on their way.

        Those on the disk are about to be read, so access to them is checked now.
        """
        keys = self._table.absent(chunk_keys(ref, version, start, stop, self.chunk_size))
        if not (stored := self._access.find(keys, version)):
            return keys
        self._access.check_ahead(next(iter(stored.values())))
        return [key for key in keys if key not in stored]

    def demand(self, key: ChunkKey, version: Version, read_stop: int, force_admit: bool = False) -> Chunk:
        """Plan to fetch a missing chunk, with its neighbours. `start_demanded` must follow."""
        keys = [key]
        if version.size > self.chunk_size:
            start, stop = (0, version.size) if version.size <= REQUEST_SIZE else (key.start, read_stop)
            runs = list(self._runs(self.missing(key.ref, version, start, min(stop, start + REQUEST_SIZE))))
            keys = next((run for run in runs if key in run), keys)
            if self._is_sharing():  # The neighbours have requests of their own.
                others = [run for run in runs if run is not keys]
                self._awaiting_memory += [self._plan(run, version, DEMAND, force_admit) for run in others]
        self._awaiting_memory.append(fetch := self._plan(keys, version, DEMAND, force_admit))
        return fetch.chunks[keys.index(key)]

    def demand_blocks(self, blocks: list[ChunkKey], version: Version) -> None:
        """Like `demand`, for those of these blocks that are missing."""
        for keys in self._runs(self._access.not_on_disk(self._table.absent(blocks))):
            self._awaiting_memory.append(self._plan(keys, version, DEMAND, False))

    def start_demanded(self) -> None:
        """Start the planned fetches that there is memory for, which may evict other chunks."""
        queue = self._awaiting_memory
        while queue and self._table.make_room(sum([each.cost for each in queue[0].chunks]), Priority.DEMAND):
            self._submit(queue.popleft())

    def fetch_ahead(
        self,
        missing: list[ChunkKey],
        version: Version,
        context: RequestContext,
        request_size: int = REQUEST_SIZE,
        force_admit: bool = False,
    ) -> int:
        """Start fetching chunks that `missing` has named. Returns how many there was memory for."""
        started = 0
        for keys in self._runs(missing, request_size):
            cost = keys[-1].stop - keys[0].start + len(keys) * OVERHEAD
            if not self._table.make_room(cost, context.priority):
                break
            self._submit(self._plan(keys, version, context, force_admit))
            started += len(keys)
        return started

    def discover(
        self, ref: ObjectRef, context: RequestContext, with_chunk: bool, done: Done[Version]
    ) -> None:
        """Learn an object's version from a GET of its first chunk, or of a byte if memory is short."""
        if ref in self._discovering:
            fetch, waiting = self._discovering[ref]
            waiting.append(done)
            if context.priority is Priority.DEMAND:
                self._scheduler.promote(fetch)
            return
        fetch = Fetch(self, self._worker_for(ref, 0), ref, None, context)
        self._discovering[ref] = fetch, [done]
        if self._is_sharing() and self._store.backend_for(ref).uses_login:
            with_chunk = False  # An entry's name needs the ETag.
        if with_chunk and self._table.make_room(self.chunk_size + OVERHEAD, context.priority):
            self._add(ChunkKey(ref, "", 0, self.chunk_size), self.workers.take_numbers(1), fetch)
        self._submit(fetch)

    def adopt(self, key: ChunkKey, version: Version, number: int, batch: WorkerRequest) -> None:
        """A GET of a batch goes on by itself."""
        fetch = Fetch(self, batch.worker, key.ref, version, batch.context, number)
        self._add(key, number, fetch)
        self._table.start(fetch.chunks)
        self.workers.hand_over(batch, fetch)

    def watch_writes(self) -> None:
        """Call this after chunks have arrived."""
        if self._table.unwritten_size > self._table.write_limit and not self._is_watching_writes:
            self._is_watching_writes = True
            self.workers.loop.call_soon(self._skip_writes)

    # How a fetch goes

    def identify(self, fetch: Fetch, version: Version) -> None:
        fetch.version, fetch.size = version, min(version.size, self.chunk_size)
        for chunk in fetch.chunks:
            self._table.identify(chunk, ChunkKey(fetch.ref, version.etag, 0, fetch.size))
        fetch.backend.note_version(version)
        for done in self._discovering.pop(fetch.ref)[1]:
            done(version)

    def consider_hedge(self, fetch: Fetch, seconds: float) -> None:
        is_throttled = self._scheduler.limiter.is_throttled(time.monotonic())
        if should_hedge(seconds, self._metrics) and not is_throttled:
            self._metrics.hedges += 1
            hedge = Fetch(self, fetch.worker, fetch.ref, fetch.version, RequestContext(Priority.AHEAD))
            hedge.chunks, hedge.force_admit, hedge.is_hedge = fetch.chunks, fetch.force_admit, True
            fetch.hedge, hedge.hedge = hedge, fetch
            self._scheduler.submit(hedge)

    def arrived(self, chunk: int) -> None:
        record = self._table.numbered(chunk)
        if record is None or not isinstance(fetch := record.fetch, Fetch):
            return
        if fetch.version and not fetch.is_shared:  # The shared cache does not speak for the store.
            self._access.permissions.note_read(fetch.ref, fetch.version)
        self._table.arrive(record)
        self.watch_writes()
        self._wake(record)

    def written(self, chunks: Written) -> None:
        for number, is_admitted, as_prefetch in chunks:
            if (chunk := self._table.numbered(number)) is not None:
                self._table.note_written(chunk, is_admitted, as_prefetch)
        self.start_demanded()

    def finish(self, fetch: Fetch, failure: Exception | None) -> None:
        other, fetch.hedge, fetch.failure = fetch.hedge, None, failure
        if other is not None:
            other.hedge = None
            if not (fetch.is_hedge and failure):  # The first request is still trying, and its outcome counts.
                other.is_withdrawn = True
                self._scheduler.reconsider()
        if fetch.is_hedge:
            return
        if fetch.version and failure:  # Without a version, a denial may mean that there is no such object.
            self._access.note_failure(fetch.ref, failure)
            if isinstance(failure, ObjectChanged):
                self._on_change(fetch.ref, fetch.version)
        for chunk in fetch.chunks:
            if chunk.fetch is not None:  # A prefetch gives up early, so its failure is none for a reader.
                self._table.fail(chunk, failure if fetch.priority is Priority.DEMAND else None)
                self._wake(chunk)
        if fetch.version is None and failure is not None:
            for done in self._discovering.pop(fetch.ref)[1]:
                done(failure)

    def _wake(self, chunk: Chunk) -> None:
        while chunk.waiting:
            chunk.waiting.pop()()
        self.start_demanded()

    def _skip_writes(self) -> None:
        self._table.skip_overdue_writes()
        self.start_demanded()
        self._is_watching_writes = self._table.unwritten_size > self._table.write_limit
        if self._is_watching_writes:
            self.workers.loop.call_later(WRITE_TIMEOUT / 4, self._skip_writes)

    # Planning

    def _worker_for(self, ref: ObjectRef, offset: int) -> int:
        """All of a URL goes to one worker, which may have had to download it whole."""
        stripe = offset // _STRIPE if self._store.backend_for(ref).serves_ranges else 0
        return (hash(ref.key) + stripe) % len(self.workers.jobs)

    def _plan(
        self, keys: list[ChunkKey], version: Version, context: RequestContext, force_admit: bool
    ) -> Fetch:
        ref, _, start, _ = keys[0]
        fetch = Fetch(self, self._worker_for(ref, start), ref, version, context)
        fetch.force_admit, fetch.size = force_admit, keys[-1].stop - start
        for number, key in enumerate(keys, self.workers.take_numbers(len(keys))):
            self._add(key, number, fetch)
        return fetch

    def _add(self, key: ChunkKey, number: int, fetch: Fetch) -> None:
        chunk = Chunk(key, number, fetch.worker, fetch.priority, fetch, fetch.force_admit)
        fetch.chunks.append(chunk)
        self._table.add(chunk, is_identified=fetch.version is not None)

    def _submit(self, fetch: Fetch) -> None:
        self._table.start(fetch.chunks)
        self._scheduler.submit(fetch)

    def _runs(self, keys: Iterable[ChunkKey], request_size: int = REQUEST_SIZE) -> Iterator[list[ChunkKey]]:
        """Groups of adjacent keys, each for one request. The shared cache has an entry for each chunk."""
        run: list[ChunkKey] = []
        by_chunk = self._is_sharing()
        for key in keys:
            if run and (
                key.start != run[-1].stop
                or key.stop - run[0].start > request_size
                or (by_chunk and key.start % self.chunk_size == 0)
            ):
                yield run
                run = []
            run.append(key)
        if run:
            yield run

    def _is_sharing(self) -> bool:
        return self.shared is not None and self.shared.is_used
