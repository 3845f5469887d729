"""The table of the chunks that workers hold or are fetching. It lives on the server's loop.

A chunk enters the table when its fetch is planned, so there is one fetch however many readers want it. It
leaves when its memory is needed. No byte passes through here: the table only tells workers what to fetch, to
write and to drop. Each link keeps its messages in order, so a chunk that is dropped after a read was sent for
it is still there for that read.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from s3mountfs.cache.access import AccessChecks, Cached
from s3mountfs.cache.batches import Batch, Batches
from s3mountfs.cache.chunk import REQUEST_SIZE, ChunkKey, block_keys, chunk_keys
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.fetch import Fetch, Fetcher
from s3mountfs.cache.memory import OVERHEAD, Chunk, MemoryBudget
from s3mountfs.cache.permissions import Permissions
from s3mountfs.cache.reads import Reads
from s3mountfs.cache.shared.tier import SharedTier
from s3mountfs.errors import ObjectChanged
from s3mountfs.eventloop import Done
from s3mountfs.ipc.jobs import REFUSED, RUNNING
from s3mountfs.ipc.link import Link
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, MIB, File, ObjectRef, Priority, RequestContext, Version
from s3mountfs.store.store import Store

_STRIPE = 8 * MIB
"""A large object changes worker after this much. A read across such an edge costs a copy."""
_BULK_FILES = 600
_BULK_BYTES = 128 * MIB
_WRITE_TIMEOUT = 0.25
_MOST_UNREAD = 1_500_000


class ChunkCache:
    def __init__(
        self,
        store: Store,
        metrics: Metrics,
        *,
        chunk_size: int,
        memory_limit: int,
        disk: DiskCache | None,
        shared: SharedTier | None,
        permissions: Permissions,
        workers: int,
        handoff: int,
    ) -> None:
        self.chunk_size, self.disk, self.shared = chunk_size, disk, shared
        self.memory = MemoryBudget(memory_limit, disk is not None, self._drop)
        self.access = AccessChecks(permissions, store, disk, metrics)
        self.bulk_in_flight = 0
        self.on_change: Callable[[ObjectRef, Version], None] = lambda ref, version: None
        """Hears of each version that the store refuses."""
        self._store, self._scheduler, self._metrics = store, store.scheduler, metrics
        self._chunks: dict[ChunkKey, Chunk] = {}
        self._by_number: dict[int, Chunk] = {}
        self._next_number = 1
        self._discovering: dict[ObjectRef, Fetch] = {}
        self._awaiting_memory: deque[Fetch] = deque()
        self._unread: set[int] = set()
        """Hashes of the guesses in memory or on the disk, to tell used from wasted."""
        self._disk_room = (0, float("-inf"))
        self._is_watching_writes = False

        handlers: dict[str, Callable[..., None]] = {}
        self.links = [Link(store.loop, handlers, partial(self._lose, worker)) for worker in range(workers)]
        self.fetcher = fetcher = Fetcher(
            store.scheduler, self.links, metrics, self._on_version, self._on_finish, shared is not None
        )
        self.batches = batches = Batches(self, store.scheduler, metrics)
        self.reads = Reads(self, store.loop, self.links, handoff, metrics, store.scheduler.scheme)
        handlers |= {"found": fetcher.found, "stalled": fetcher.stalled, "ended": fetcher.ended}
        handlers |= {"arrived": self._arrived, "written": self._written, "delivered": self.reads.delivered}
        handlers |= {"left": batches.left, "downloaded": batches.downloaded, "finished": batches.finished}
        handlers["room"] = self._note_room
        if disk:
            handlers["disk_stalled"] = disk.note_stall
        if shared:
            handlers |= shared.handlers
            shared.start(self.links)

    # For readers

    def find(self, key: ChunkKey) -> Chunk | None:
        return self._chunks.get(key)

    def on_disk(self, key: ChunkKey) -> bool:
        return self.disk is not None and key in self.disk

    def stored(self, keys: list[ChunkKey], version: Version) -> dict[ChunkKey, Cached]:
        """Those that are on the disk and not in the table. `access` says whether they may be served."""
        if self.disk is None or not (keys := [key for key in keys if key not in self._chunks]):
            return {}
        slots, own = zip(keys, self.disk.find(keys), strict=True), self.disk.mount_id
        return {key: Cached(key, version, slot.needs_no_key, slot.is_by(own)) for key, slot in slots if slot}

    def demand(self, key: ChunkKey, version: Version, read_stop: int, force_admit: bool = False) -> Chunk:
        """Plan to fetch a missing chunk, with its neighbours. `start_demanded` must follow."""
        keys = [key]
        if version.size > self.chunk_size:
            start, stop = (0, version.size) if version.size <= REQUEST_SIZE else (key.start, read_stop)
            missing = self.missing(key.ref, version, start, min(stop, start + REQUEST_SIZE))
            runs = list(self._runs(missing, REQUEST_SIZE))
            keys = next((run for run in runs if key in run), keys)
            if self._is_sharing():  # The neighbours have requests of their own.
                others = [run for run in runs if run is not keys]
                self._awaiting_memory += [self._plan(run, version, DEMAND, force_admit) for run in others]
        self._awaiting_memory.append(self._plan(keys, version, DEMAND, force_admit))
        return self._chunks[key]

    def demand_blocks(self, blocks: list[ChunkKey], version: Version) -> None:
        """Like `demand`, for those of these blocks that are missing."""
        for keys in self._runs(self._absent(blocks, None), REQUEST_SIZE):
            self._awaiting_memory.append(self._plan(keys, version, DEMAND, False))

    def start_demanded(self) -> None:
        """Start the planned fetches that there is memory for, which may evict other chunks."""
        queue = self._awaiting_memory
        while queue and self.memory.make_room(
            sum([chunk.cost for chunk in queue[0].chunks]), Priority.DEMAND
        ):
            self._submit(queue.popleft())

    def note_read(self, key: ChunkKey, chunk: Chunk | None, count: int) -> None:
        """`count` bytes of a chunk go to a reader. It may be on the disk alone."""
        if self._unread:
            self.note_guess_read(hash(key), key.stop - key.start)
        if chunk is None:
            return
        chunk.served += count
        if chunk.fetch is not None:
            self._scheduler.promote(chunk.fetch)
        elif chunk.pool is not None:
            if chunk.was_refused:
                self.write_again(chunk, force_admit=False)
            self.memory.keep_read(chunk)

    def discover(
        self, ref: ObjectRef, context: RequestContext, with_chunk: bool, done: Done[Version]
    ) -> None:
        """Learn an object's version from a GET of its first chunk, or of a byte if memory is short."""
        if (fetch := self._discovering.get(ref)) is not None:
            fetch.on_version.append(done)
            if context.priority is Priority.DEMAND:
                self._scheduler.promote(fetch)
            return
        with_chunk = with_chunk and not (ref.bucket and self._is_sharing())  # An entry's name needs the ETag.
        with_chunk = with_chunk and self.memory.make_room(self.chunk_size + OVERHEAD, context.priority)
        fetch = Fetch(self.fetcher, ref, None, context, self._worker_for(ref, 0))
        fetch.on_version, self._discovering[ref] = [done], fetch
        if with_chunk:
            self._add(ChunkKey(ref, "", 0, self.chunk_size), fetch)
        self._submit(fetch)

    def write_again(self, chunk: Chunk, *, force_admit: bool) -> None:
        chunk.was_refused, chunk.force_admit = False, force_admit
        self.memory.begin_write(chunk)
        self.links[chunk.worker].send(("write", chunk.number, force_admit))

    # For look-ahead

    def missing(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[ChunkKey]:
        """The chunks of the range that are neither cached nor on their way."""
        return self._absent(chunk_keys(ref, version, start, stop, self.chunk_size), version)

    def check_access_ahead(self, file: File) -> None:
        """If the file is on the disk, ask now whether it may be read, so that no reader has to wait."""
        ref, version, _ = file
        if not self.access.permissions.allows_folder_of(ref):
            self.missing(ref, version, 0, 1)

    def missing_blocks(self, chunk: ChunkKey, start: int, stop: int) -> list[ChunkKey]:
        return self._absent(block_keys(chunk, start, stop), None)

    def _absent(self, keys: list[ChunkKey], version: Version | None) -> list[ChunkKey]:
        """With the version, it also checks access to what is on the disk, since that is about to be read."""
        chunks, batched = self._chunks, self.batches.places
        keys = [key for key in keys if key not in chunks and key not in batched]
        if self.disk is None or not keys:
            return keys
        slots = list(zip(keys, self.disk.find(keys), strict=True))
        for key, slot in slots:
            if slot and version:
                self.access.check_ahead(
                    Cached(key, version, slot.needs_no_key, slot.is_by(self.disk.mount_id))
                )
                break
        return [key for key, slot in slots if slot is None]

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
            if not self.memory.make_room(
                keys[-1].stop - keys[0].start + len(keys) * OVERHEAD, context.priority
            ):
                break
            self._submit(self._plan(keys, version, context, force_admit))
            started += len(keys)
        return started

    def prefetch(
        self,
        ref: ObjectRef,
        version: Version,
        start: int,
        stop: int,
        context: RequestContext,
        request_size: int = REQUEST_SIZE,
        force_admit: bool = False,
    ) -> int:
        """Start fetching what the range lacks. Returns the offset at which memory ran out, or `stop`."""
        missing = self.missing(ref, version, start, stop)
        started = self.fetch_ahead(missing, version, context, request_size, force_admit)
        return stop if started == len(missing) else max(start, missing[started].start)

    def arriving(self, ref: ObjectRef, version: Version, start: int, stop: int) -> Chunk | None:
        """The first chunk of the range that a read would wait for."""
        for key in self.keys_held(ref, version, start, stop):
            if (chunk := self._chunks.get(key)) is not None and chunk.fetch is not None:
                return chunk
        return None

    def abandon(self, ref: ObjectRef, version: Version, start: int, stop: int) -> None:
        """Free the memory of guesses that will not be read after all."""
        for key in self.keys_held(ref, version, start, stop):
            if (chunk := self._chunks.get(key)) is not None and self.memory.is_unread_guess(chunk):
                self._drop(chunk)

    def keys_held(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[ChunkKey]:
        """The chunks of the range, or blocks where it takes only part of a chunk that is not cached."""
        keys = []
        for key in chunk_keys(ref, version, start, stop, self.chunk_size):
            is_whole = (start <= key.start and key.stop <= stop) or key in self._chunks or self.on_disk(key)
            keys += [key] if is_whole else block_keys(key, start, stop)
        return keys

    def bulk_headroom(self, file_size: int) -> int:
        """Bytes that a fill may add to what is between the store and the disk. More would only queue up."""
        depth = min(max(_BULK_FILES * file_size, 8 * MIB), _BULK_BYTES)
        return depth - self.bulk_in_flight - self.memory.unwritten.size

    def room_for_bulk(self) -> int:
        """Bytes that a fill may still fetch."""
        if self.disk is None:
            return self.memory.room_for(Priority.BULK)
        room, reported_at = self._disk_room  # Our own view of the disk is up to a second behind the workers'.
        room = room if time.monotonic() - reported_at < 2 else self.disk.room()
        return room - self.memory.unwritten.size - self.bulk_in_flight

    # For batches

    def take_numbers(self, count: int) -> int:
        self._next_number += count
        return self._next_number - count

    def expect(self, size: int, is_bulk: bool) -> None:
        self.memory.expect(size)
        self.bulk_in_flight += size * is_bulk

    def adopt(self, key: ChunkKey, version: Version, number: int, batch: Batch, outcome: int) -> None:
        """A file of a batch becomes a chunk."""
        fetch = Fetch(self.fetcher, key.ref, version, batch.context, batch.worker)
        chunk = self._add(key, fetch, number)
        self._chunks.setdefault(key, chunk)
        self.bulk_in_flight += chunk.cost * chunk.is_bulk
        if outcome == RUNNING:
            self.memory.reserve([chunk], fetch.began_as)
            self.fetcher.adopt_attempt(fetch, -number, batch)
            return
        self._arrived(number)
        fetch.chunks = []
        if outcome == REFUSED:
            self._written([(number, False, True)])

    def note_guesses(self, keys: list[ChunkKey]) -> None:
        """These have been fetched ahead, and are on the disk."""
        self._metrics.lookahead_fetched += sum([key[3] for key in keys])
        self._unread.update(map(hash, keys))
        self._bound_unread()

    def note_guess_read(self, mark: int, size: int) -> None:
        """`mark` is the hash of a chunk's key."""
        if mark in self._unread:
            self._unread.remove(mark)
            self._metrics.lookahead_used += size

    def _bound_unread(self) -> None:
        if len(self._unread) > _MOST_UNREAD:
            self._unread.clear()

    # A chunk's life

    def _worker_for(self, ref: ObjectRef, offset: int) -> int:
        """All of a URL goes to one worker, which may have had to download it whole."""
        return (hash(ref.key) + (offset // _STRIPE if ref.bucket else 0)) % len(self.links)

    def _plan(
        self, keys: list[ChunkKey], version: Version, context: RequestContext, force_admit: bool
    ) -> Fetch:
        ref = keys[0].ref
        fetch = Fetch(self.fetcher, ref, version, context, self._worker_for(ref, keys[0].start))
        fetch.force_admit, fetch.size = force_admit, keys[-1].stop - keys[0].start
        for key in keys:
            self._chunks[key] = self._add(key, fetch)
        return fetch

    def _add(self, key: ChunkKey, fetch: Fetch, number: int = 0) -> Chunk:
        chunk = Chunk(key, number or self.take_numbers(1), fetch.worker, fetch)
        chunk.is_bulk, chunk.force_admit = fetch.began_as is Priority.BULK, fetch.force_admit
        self._by_number[chunk.number] = chunk
        fetch.chunks.append(chunk)
        return chunk

    def _submit(self, fetch: Fetch) -> None:
        self.memory.reserve(fetch.chunks, fetch.began_as)
        if fetch.began_as is Priority.BULK:
            for chunk in fetch.chunks if fetch.version else ():  # A discovery counts once its size is known.
                self.bulk_in_flight += chunk.cost
        self._scheduler.submit(fetch)

    def _on_version(self, fetch: Fetch, version: Version) -> None:
        fetch.version, fetch.size = version, min(version.size, self.chunk_size)
        for chunk in fetch.chunks:
            self.memory.resize(
                chunk, ChunkKey(fetch.ref, version.etag, 0, min(version.size, self.chunk_size))
            )
            self.bulk_in_flight += chunk.cost * chunk.is_bulk
            self._chunks.setdefault(chunk.key, chunk)
        if fetch.ref.bucket:
            self._store.note_version(version)
        self._end_discovery(fetch, version)

    def _end_discovery(self, fetch: Fetch, outcome: Version | Exception) -> None:
        del self._discovering[fetch.ref]
        while fetch.on_version:
            fetch.on_version.pop(0)(outcome)

    def _arrived(self, number: int) -> None:
        chunk = self._by_number.get(number)
        if chunk is None or (fetch := chunk.fetch) is None:
            return
        chunk.fetch = None
        self.bulk_in_flight -= chunk.cost * chunk.is_bulk
        if fetch.version and not fetch.is_shared:  # The shared cache does not speak for the store.
            self.access.permissions.note_read(fetch.ref, fetch.version)
        if self.disk is not None:
            self.memory.begin_write(chunk)
            if self.memory.unwritten.size > self.memory.write_limit and not self._is_watching_writes:
                self._watch_writes()
        if fetch.began_as is not Priority.DEMAND:
            self._metrics.lookahead_fetched += chunk.cost - OVERHEAD
            self._metrics.lookahead_used += chunk.cost - OVERHEAD if chunk.served else 0
        if fetch.began_as is Priority.DEMAND or chunk.served:
            self.memory.keep_read(chunk)
        else:
            self._unread.add(hash(chunk.key))
            self._bound_unread()
            self.memory.keep_guess(chunk)
        self._wake(chunk)

    def _on_finish(self, fetch: Fetch, failure: Exception | None) -> None:
        if fetch.version:  # Otherwise a denial may only mean that there is no such object.
            self.access.note_failure(fetch.ref, failure)
            if isinstance(failure, ObjectChanged):
                self.on_change(fetch.ref, fetch.version)
        for chunk in fetch.chunks:
            if chunk.fetch is not None:
                # The failure of a guess is no answer for a reader.
                chunk.fetch, chunk.error = None, failure if fetch.priority is Priority.DEMAND else None
                self.bulk_in_flight -= chunk.cost * chunk.is_bulk if fetch.version else 0
                self._drop(chunk)
                self._wake(chunk)
        if fetch.version is None and failure is not None:
            self._end_discovery(fetch, failure)

    def _wake(self, chunk: Chunk) -> None:
        while chunk.waiting:
            chunk.waiting.pop()()
        if self._awaiting_memory:
            self.start_demanded()

    def _note_room(self, room: int) -> None:
        self._disk_room = room, time.monotonic()

    def _written(self, written: list[tuple[int, bool, bool]]) -> None:
        memory = self.memory
        for number, is_admitted, was_guess in written:
            if (chunk := self._by_number.get(number)) is None:
                continue
            if not is_admitted and was_guess and (chunk.force_admit or not memory.is_unread_guess(chunk)):
                self.write_again(chunk, force_admit=chunk.force_admit)
            elif chunk.is_bulk and (is_admitted or chunk.force_admit) and memory.is_unread_guess(chunk):
                self._drop(chunk)
            else:
                chunk.was_refused = was_guess and not is_admitted
                memory.end_write(chunk)
        self.start_demanded()

    def _watch_writes(self) -> None:
        """Bulk waits for a slow disk. Other chunks wait briefly, and then go on without it."""
        memory, overdue = self.memory, time.monotonic() - _WRITE_TIMEOUT
        for chunk in list(memory.unwritten.chunks):
            if memory.unwritten.size <= memory.write_limit or chunk.arrived_at > overdue:
                break
            if not (chunk.is_bulk or chunk.force_admit) or chunk.served:
                self.links[chunk.worker].send(("skip_write", chunk.number))
                memory.end_write(chunk)
        self.start_demanded()
        self._is_watching_writes = memory.unwritten.size > memory.write_limit
        if self._is_watching_writes:
            self._store.loop.call_later(_WRITE_TIMEOUT / 4, self._watch_writes)

    def _drop(self, chunk: Chunk) -> None:
        self.memory.release(chunk)
        del self._by_number[chunk.number]
        if self._chunks.get(chunk.key) is chunk:
            del self._chunks[chunk.key]
        self.links[chunk.worker].send(("drop", chunk.number))

    def _lose(self, worker: int) -> None:
        """A worker has died. Its successor gets the fetches and reads that were under way."""
        # Giving up one thing starts others. Those are for the successor, so the losses are counted first.
        attempts, batches, jobs = (part.held_by(worker) for part in (self.fetcher, self.batches, self.reads))
        for chunk in [chunk for chunk in self._by_number.values() if chunk.worker == worker]:
            if chunk.fetch is None and chunk.pool is not None:
                self._drop(chunk)
        if self.shared:
            self.shared.lose(worker)
        self.fetcher.lose(worker, attempts)
        self.batches.lose(batches)
        self.reads.lose(jobs)
        self.start_demanded()

    def _runs(self, keys: Iterable[ChunkKey], request_size: int) -> Iterator[list[ChunkKey]]:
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
