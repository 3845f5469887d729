"""Bytes of an object version by range, with one fetch for a chunk however many readers want it."""

from collections.abc import Iterable, Iterator

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.fetch import Fetch, Flight
from s3mountfs.cache.fetcher import Fetcher
from s3mountfs.cache.tiers import Tiers
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, MIB, Bytes, Errand, ObjectRef, Priority, Version
from s3mountfs.store.store import Store

REQUEST_SIZE = 4 * MIB
"""Adjacent chunks share a GET up to this size, and an object no larger is fetched whole."""
_MEMORY_POLL = 0.5
"""Freed memory wakes only a few waiters, who may no longer need it."""
_BULK_FILES = 320
_BULK_BYTES = 128 * MIB


class ChunkCache:
    def __init__(
        self, store: Store, metrics: Metrics, *, chunk_size: int, memory_limit: int, disk: DiskCache | None
    ) -> None:
        self.chunk_size = chunk_size
        self.tiers = Tiers(memory_limit, disk, metrics)
        self._store = store
        self._metrics = metrics
        self._lock = self.tiers.lock
        self._memory = self.tiers.memory
        self._fetcher = Fetcher(store, self.tiers, metrics)
        self._flights = self._fetcher.flights

    @property
    def bulk_in_flight(self) -> int:
        """Bytes that bulk fetches have yet to hand to the tiers."""
        return self._fetcher.bulk_in_flight

    def read(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[Bytes]:
        """Every byte of the range that lies within the object, or an error."""
        return [
            self._read_chunk(
                key, version, max(start, key.start) - key.start, min(stop, key.stop) - key.start, stop
            )
            for key in self._keys(ref, version, start, stop)
        ]

    def prefetch(
        self,
        ref: ObjectRef,
        version: Version,
        start: int,
        stop: int,
        errand: Errand,
        *,
        request_size: int = REQUEST_SIZE,
        insist: bool = False,
    ) -> int:
        """Start fetching what the range lacks. Returns the offset at which memory ran out, or `stop`."""
        missing = list(self.missing(ref, version, start, stop))
        started = self.fetch_ahead(missing, version, errand, request_size=request_size, insist=insist)
        return stop if started == len(missing) else max(start, missing[started].start)

    def fetch_ahead(
        self,
        missing: list[ChunkKey],
        version: Version,
        errand: Errand,
        *,
        request_size: int = REQUEST_SIZE,
        insist: bool = False,
    ) -> int:
        """Start fetching chunks that `missing` has named. Returns how many there was memory for."""
        done = 0
        for keys in _runs(missing, request_size):
            while keys:
                with self._lock:
                    flights = self._fetcher.board(keys, Fetch(version, errand.child(), insist))
                if flights is None:
                    return done
                self._fetcher.launch(flights)
                # Boarding stops at a chunk that somebody else has taken in the meantime.
                passed = min(len(flights) + 1, len(keys))
                done, keys = done + passed, keys[passed:]
        return done

    def missing(self, ref: ObjectRef, version: Version, start: int, stop: int) -> Iterator[ChunkKey]:
        """The chunks of the range that are neither cached nor on their way."""
        for key in self._keys(ref, version, start, stop):
            if not (key in self._flights or key in self._memory or self.tiers.on_disk(key)):
                yield key

    def is_arriving(self, ref: ObjectRef, version: Version, offset: int) -> bool:
        """Whether a read here would wait for a fetch that is under way."""
        return any(key in self._flights for key in self._keys(ref, version, offset, offset + 1))

    def bulk_headroom(self, file_size: int) -> int:
        """Bytes that a fill may add to what is between the store and the disk. More would only queue up."""
        depth = min(max(_BULK_FILES * file_size, 8 * MIB), _BULK_BYTES)
        return depth - self.bulk_in_flight - self.tiers.unwritten

    def on_disk(self, ref: ObjectRef, version: Version, start: int, stop: int) -> bool:
        return all(map(self.tiers.on_disk, self._keys(ref, version, start, stop)))

    def secure(self, ref: ObjectRef, version: Version, start: int, stop: int) -> None:
        """Make sure that the disk gets the range, waiting for it if need be."""
        for key in self._keys(ref, version, start, stop):
            # Waiting like this leaves a fetch its low priority.
            if (flight := self._flights.get(key)) is not None:
                flight.wait(-1)
            if not self.tiers.on_disk(key):
                data = (flight and flight.data) or self._await_chunk(key, version, key.stop)
                self.tiers.persist(ChunkWrite(key, data, Priority.BULK, insist=True))

    def abandon(self, ref: ObjectRef, version: Version, start: int, stop: int) -> None:
        """Free the memory of guesses that will not be read after all."""
        with self._lock:
            for key in self._keys(ref, version, start, stop):
                self._memory.drop_guess(key)

    def discover(self, ref: ObjectRef, errand: Errand = DEMAND) -> Version:
        """Learn an object's version from a GET of its first chunk, which saves a HEAD."""
        priority = errand.priority
        if self.tiers.disk is not None and self.tiers.disk.knows(ref):
            return self._store.head(ref, errand)
        with self._lock:
            reserved = self._memory.reserve(self.chunk_size, priority)
        if not reserved:
            return self._store.head(ref, errand)
        pieces: list[Bytes] = []
        try:
            version = self._store.get(
                ref, 0, self.chunk_size, None, lambda _, piece: pieces.append(piece), errand
            )
            if data := b"".join(pieces):
                pieces.clear()
                key = ChunkKey(ref, version.etag, 0, len(data))
                with self._lock:
                    self.tiers.keep(key, data, guessed=priority is not Priority.DEMAND, wanted=False)
                self.tiers.persist(ChunkWrite(key, data, priority))
            return version
        finally:
            with self._lock:
                self._memory.release(self.chunk_size, priority)
                self._fetcher.memory_freed.notify_all()

    def _keys(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[ChunkKey]:
        size, step = version.size, self.chunk_size
        if start >= stop or start >= size:
            return []
        return [
            ChunkKey(ref, version.etag, offset, min(offset + step, size))
            for offset in range(start - start % step, min(stop, size), step)
        ]

    def _read_chunk(self, key: ChunkKey, version: Version, start: int, stop: int, read_stop: int) -> Bytes:
        with self._lock:
            data: Bytes | None = self.tiers.read_memory(key)
        if data is not None:
            self._metrics.memory_hits += 1
        elif key not in self._flights and (part := self.tiers.read_disk(key, start, stop)) is not None:
            self._metrics.disk_hits += 1
            return part
        else:
            self._metrics.misses += 1
            data = self._await_chunk(key, version, read_stop)
        with self._lock:
            self._memory.spend(key, stop - start)
        return data if stop - start == len(data) else memoryview(data)[start:stop]

    def _await_chunk(self, key: ChunkKey, version: Version, read_stop: int) -> Bytes:
        while True:
            keys = [key] if key in self._flights else self._worth_fetching_with(key, version, read_stop)
            # A bulk fetch may have come and gone, all the way to the disk, since the caller looked there.
            whole = self.tiers.read_disk(key, 0, key.stop - key.start) if self.tiers.on_disk(key) else None
            if whole is not None:
                return whole
            with self._lock:
                if (data := self.tiers.read_memory(key)) is not None:
                    return data
                flights: list[Flight] | None = []
                if key not in self._flights:
                    flights = self._fetcher.board(keys, Fetch(version, Errand(Priority.DEMAND)))
                    if flights is None:
                        self._fetcher.memory_freed.wait(_MEMORY_POLL)
                        continue
                if (flight := self._flights.get(key)) is not None:
                    flight.wanted = True
            self._fetcher.launch(flights or [])
            if flight is None:  # Somebody took a chunk before ours in the meantime, which ended the run.
                continue
            self._fetcher.wait_for(flight)
            if flight.data is not None:
                return flight.data
            # The failure of a guess is no answer. If it used up the deadline, the store remembers that.
            if flight.error is not None and flight.fetch.priority is Priority.DEMAND:
                raise flight.error

    def _worth_fetching_with(self, key: ChunkKey, version: Version, read_stop: int) -> list[ChunkKey]:
        if version.size <= self.chunk_size:
            return [key]
        start, stop = (0, version.size) if version.size <= REQUEST_SIZE else (key.start, read_stop)
        runs = _runs(self.missing(key.ref, version, start, min(stop, start + REQUEST_SIZE)), REQUEST_SIZE)
        return next((run for run in runs if key in run), [key])


def _runs(keys: Iterable[ChunkKey], request_size: int) -> Iterator[list[ChunkKey]]:
    """Groups of adjacent chunks, each for one request."""
    run: list[ChunkKey] = []
    for key in keys:
        if run and (key.start != run[-1].stop or key.stop - run[0].start > request_size):
            yield run
            run = []
        run.append(key)
    if run:
        yield run
