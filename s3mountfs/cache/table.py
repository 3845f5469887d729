"""The chunks that workers hold or are about to get, and the memory that they take. There is no I/O here.

A chunk enters when its fetch is planned, so there is one fetch however many readers want it. Each link keeps
its messages in order, so a chunk that is dropped after a read was sent for it is still there for that read.

Prefetches may take about half of the budget, and never wait for it. Fetches in demand evict chunks that have
been read, and otherwise queue. Chunks that wait for the disk may hold an eighth before writes are skipped.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from enum import IntEnum

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.messages import ChunkJobs
from s3mountfs.metrics import Metrics
from s3mountfs.model import MIB, Priority
from s3mountfs.store.backend import Request

OVERHEAD = 512
"""What a chunk costs beside its data, which matters for tiny objects."""
WRITE_TIMEOUT = 0.25
_ABANDONED_AFTER = 5.0
_MOST_UNREAD = 1_500_000
_KEEP_CONSUMED_BESIDE_DISK = 16 * MIB
"""The kernel and the disk both hold what was read, and reused memory is far cheaper than fresh pages."""


class State(IntEnum):
    """A chunk moves down this list, except that another write takes it back to WRITING."""

    PLANNED = 0
    """Its fetch waits for memory."""
    FETCHING = 1
    PREFETCHING = 2
    UNREAD = 3
    """Prefetched. It is evicted only for another prefetch, and after some seconds."""
    WRITING = 4
    """Read or demanded, and kept until the write to the disk has been attempted."""
    READ = 5
    """Read in part. It is evicted when memory is short."""
    CONSUMED = 6
    """Read to its full length, and so the first to be evicted."""
    DROPPED = 7
    FAILED = 8


PLANNED, FETCHING, PREFETCHING, UNREAD, WRITING, READ, CONSUMED, DROPPED, FAILED = State
_DEMAND, _BULK = Priority.DEMAND, Priority.BULK


class Chunk:
    """The server's record of a chunk in a worker. Only the table changes it."""

    __slots__ = (
        "cost", "error", "fetch", "force_admit", "is_bulk", "key", "number", "priority", "served",
        "since", "state", "waiting", "was_refused", "worker",
    )  # fmt: skip

    def __init__(
        self,
        key: ChunkKey,
        number: int,
        worker: int,
        priority: Priority,
        fetch: Request | None = None,
        force_admit: bool = False,
    ) -> None:
        self.key, self.number, self.worker, self.state = key, number, worker, PLANNED
        self.cost = key.stop - key.start + OVERHEAD
        self.priority, self.is_bulk, self.force_admit = priority, False, force_admit
        self.fetch = fetch
        """What to promote for a reader. None once the chunk has arrived or failed."""
        self.waiting: list[Callable[[], None]] = []
        """Called once it has arrived or failed."""
        self.error: Exception | None = None
        self.served = 0
        self.since = 0.0
        """When it arrived, or was last offered to the disk."""
        self.was_refused = False
        """The disk has turned it away as a prefetch, so a read offers it again."""


class ChunkTable:
    def __init__(
        self,
        limit: int,
        has_disk: bool,
        workers: Sequence[ChunkJobs],
        metrics: Metrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.write_limit = limit // 8 if has_disk else 0
        self.prefetch_limit = (limit - self.write_limit) // 2
        self.used = self.bulk_in_flight = self.unwritten_size = 0
        self.unwritten: dict[Chunk, None] = {}
        """Those that wait for the disk, oldest first. Each is UNREAD or WRITING."""
        self.batched: dict[ChunkKey, int] = {}
        """The files in batches, which have memory but no record, each with its batch's number."""
        self._limit, self._has_disk = limit, has_disk
        self._workers, self._metrics, self._clock = workers, metrics, clock
        self._keep_consumed = _KEEP_CONSUMED_BESIDE_DISK if has_disk else limit
        self._by_key: dict[ChunkKey, Chunk] = {}
        self._by_number: dict[int, Chunk] = {}
        self.find, self.numbered = self._by_key.get, self._by_number.get
        self._chunks: list[OrderedDict[Chunk, None]] = [OrderedDict() for _ in State]
        self._sizes = [0 for _ in State]
        self._unread: set[int] = set()
        """Hashes of the prefetched keys in memory or on the disk, to tell used from wasted."""

    def absent(self, keys: list[ChunkKey]) -> list[ChunkKey]:
        return [key for key in keys if key not in self._by_key and key not in self.batched]

    # Memory

    def room_for(self, priority: Priority) -> int:
        """What prefetches may take. Bulk evicts nothing that was read, and leaves room for read-ahead."""
        prefetched = self._sizes[PREFETCHING] + self._sizes[UNREAD]
        if priority is _BULK:
            return min(self.prefetch_limit * 3 // 4 - prefetched, self._limit - self.used)
        return min(self.prefetch_limit - prefetched, self._limit - self._pinned())

    def make_room(self, size: int, priority: Priority) -> bool:
        if priority is _DEMAND:
            # One fetch may always run, however large, so that every read finishes.
            is_alone = not self._sizes[FETCHING] and self._sizes[WRITING] <= self.write_limit
            return is_alone or self._pinned() + size <= self._limit
        while size > self.room_for(priority):
            oldest = next(iter(self._chunks[UNREAD]), None)
            if oldest is None or self._clock() - oldest.since < _ABANDONED_AFTER:
                return False
            self._drop(oldest)
        return True

    def reserve(self, size: int, is_bulk: bool) -> None:
        """Room for prefetches that have no record."""
        self._charge(PREFETCHING, size, is_bulk)
        self._trim()

    def release(self, size: int, is_bulk: bool) -> None:
        self._charge(PREFETCHING, -size, is_bulk)

    # What happens to a chunk

    def add(self, chunk: Chunk, *, is_identified: bool = True) -> None:
        """A chunk of an unknown version and size is neither found nor counted as bulk until `identify`."""
        chunk.is_bulk = is_identified and chunk.priority is _BULK
        self._by_number[chunk.number] = chunk
        if is_identified:
            self._by_key.setdefault(chunk.key, chunk)

    def start(self, chunks: list[Chunk]) -> None:
        """Call this only after `make_room` has returned True for them."""
        for chunk in chunks:
            self._move(chunk, FETCHING if chunk.priority is _DEMAND else PREFETCHING)
        self._trim()

    def identify(self, chunk: Chunk, key: ChunkKey) -> None:
        self._charge(chunk.state, -chunk.cost, False)
        chunk.key, chunk.cost, chunk.is_bulk = key, key.stop - key.start + OVERHEAD, chunk.priority is _BULK
        self._charge(chunk.state, chunk.cost, chunk.is_bulk)
        self._by_key.setdefault(key, chunk)

    def arrive(self, chunk: Chunk) -> None:
        """All of it is in its worker, which queues the write to the disk by itself."""
        chunk.fetch, chunk.since = None, self._clock()
        if self._has_disk:
            self.unwritten[chunk] = None
            self.unwritten_size += chunk.cost
        if chunk.priority is not _DEMAND:
            self.note_prefetched([chunk.key])
            if not chunk.served:
                return self._move(chunk, UNREAD)
            self.note_prefetch_used(hash(chunk.key), chunk.cost - OVERHEAD)
        return self._keep_read(chunk)

    def fail(self, chunk: Chunk, error: Exception | None) -> None:
        """`error` is for its readers. Without one, they fetch it again."""
        chunk.fetch, chunk.error = None, error
        self._drop(chunk, FAILED)

    def note_read(self, key: ChunkKey, chunk: Chunk | None, count: int) -> None:
        """`count` bytes go to a reader. Without a record, they are on the disk alone."""
        if self._unread:
            self.note_prefetch_used(hash(key), key.stop - key.start)
        if chunk is not None:
            chunk.served += count
            if UNREAD <= chunk.state <= CONSUMED:
                if chunk.was_refused:
                    self.write_again(chunk, force_admit=False)
                self._keep_read(chunk)

    def write_again(self, chunk: Chunk, *, force_admit: bool) -> None:
        chunk.was_refused, chunk.force_admit = False, force_admit
        if chunk not in self.unwritten:
            chunk.since, self.unwritten[chunk] = self._clock(), None
            self.unwritten_size += chunk.cost
            if chunk.state is not UNREAD:
                self._move(chunk, WRITING)
        self._workers[chunk.worker].write(chunk.number, force_admit)

    def note_written(self, chunk: Chunk, is_admitted: bool, as_prefetch: bool) -> None:
        is_refused, is_unread = as_prefetch and not is_admitted, chunk.state is UNREAD
        if is_refused and (chunk.force_admit or not is_unread):
            self.write_again(chunk, force_admit=chunk.force_admit)
        elif chunk.is_bulk and is_unread and (is_admitted or chunk.force_admit):
            self._drop(chunk)
        else:
            chunk.was_refused = is_refused
            self._end_write(chunk)

    def skip_overdue_writes(self) -> None:
        """Bulk waits for a slow disk. Other chunks wait briefly, and then go on without it."""
        overdue = self._clock() - WRITE_TIMEOUT
        for chunk in list(self.unwritten):
            if self.unwritten_size <= self.write_limit or chunk.since > overdue:
                break
            if not (chunk.is_bulk or chunk.force_admit) or chunk.served:
                self._workers[chunk.worker].skip_write(chunk.number)
                self._end_write(chunk)

    def abandon(self, key: ChunkKey) -> None:
        """Free the memory of a prefetch that will not be read after all."""
        if (chunk := self.find(key)) is not None and chunk.state is UNREAD:
            self._drop(chunk)

    def lose(self, worker: int) -> None:
        """Drop what a dead worker held. Fetches that are under way go on with its successor."""
        for chunk in list(self._by_number.values()):
            if chunk.worker == worker and chunk.state >= UNREAD:
                self._drop(chunk)

    # How much of what was prefetched is used

    def note_prefetched(self, keys: list[ChunkKey]) -> None:
        if len(self._unread) > _MOST_UNREAD:
            self._unread.clear()
        self._unread.update(map(hash, keys))
        self._metrics.lookahead_fetched += sum([key[3] - key[2] for key in keys])

    def note_prefetch_used(self, key_hash: int, size: int) -> None:
        if key_hash in self._unread:
            self._unread.remove(key_hash)
            self._metrics.lookahead_used += size

    def _keep_read(self, chunk: Chunk) -> None:
        if chunk in self.unwritten:
            self._move(chunk, WRITING)
        else:
            self._move(chunk, CONSUMED if chunk.served >= chunk.cost - OVERHEAD else READ)
            self._trim()

    def _end_write(self, chunk: Chunk) -> None:
        if chunk in self.unwritten:
            del self.unwritten[chunk]
            self.unwritten_size -= chunk.cost
            if chunk.state is WRITING:
                self._keep_read(chunk)

    def _drop(self, chunk: Chunk, state: State = DROPPED) -> None:
        self._move(chunk, state)
        self._end_write(chunk)
        del self._by_number[chunk.number]
        if self._by_key.get(chunk.key) is chunk:
            del self._by_key[chunk.key]
        self._workers[chunk.worker].drop(chunk.number)

    def _move(self, chunk: Chunk, state: State) -> None:
        if chunk.state is state and state < DROPPED:
            self._chunks[state].move_to_end(chunk)
            return
        if chunk.state is not PLANNED:
            del self._chunks[chunk.state][chunk]
            self._charge(chunk.state, -chunk.cost, chunk.is_bulk)
        chunk.state = state
        if state < DROPPED:
            self._chunks[state][chunk] = None
            self._charge(state, chunk.cost, chunk.is_bulk)

    def _charge(self, state: State, size: int, is_bulk: bool) -> None:
        self._sizes[state] += size
        self.used += size
        if is_bulk and state is PREFETCHING:
            self.bulk_in_flight += size

    def _pinned(self) -> int:
        return self.used - self._sizes[READ] - self._sizes[CONSUMED]

    def _trim(self) -> None:
        sizes = self._sizes
        while sizes[CONSUMED] > self._keep_consumed or (self.used > self._limit and sizes[CONSUMED]):
            self._drop(next(iter(self._chunks[CONSUMED])))
        while self.used > self._limit and sizes[READ]:
            self._drop(next(iter(self._chunks[READ])))
