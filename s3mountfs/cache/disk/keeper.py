"""Everything that changes the directory. One thread of one process does so at a time."""

import os
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from s3mountfs.cache.chunk import ChunkWrite
from s3mountfs.cache.disk import eviction
from s3mountfs.cache.disk.direct import DirectWriter
from s3mountfs.cache.disk.directory import CHUNKS, DISK_FULL, prepare, prune_side_files
from s3mountfs.cache.disk.files import PAGE, OpenFile, discard, footprint, whole_pages
from s3mountfs.cache.disk.index import SLOTS_PER_BUCKET, Index, IndexGone, Slot
from s3mountfs.cache.disk.ledger import Ledger, segment_path
from s3mountfs.cache.disk.records import Identity, checksums, record_size
from s3mountfs.model import GIB, KIB, Bytes, Priority

_SEGMENTS = 128
_SMALLEST_SEGMENT = 32 * KIB
_PAUSE_WHEN_FULL = 60.0
_AUDIT_INTERVAL = 30.0


class Keeper:
    """Admits chunks and evicts segments, so that the directory never passes the limit."""

    index: Index

    def __init__(self, directory: Path, limit: int, reads: dict[int, float]) -> None:
        """`reads` is where readers note when they last read each segment."""
        prepare(directory)
        self.limit = limit
        self._directory = directory
        self._folder = OpenFile(directory / CHUNKS, os.O_DIRECTORY)
        self._reads = reads
        self._judge = eviction.Judge()
        self._writer = DirectWriter()
        self._side_size = 0
        self._next_pruning, self._next_audit = 0.0, time.monotonic() + _AUDIT_INTERVAL
        self._serves_a_reader = False
        self._ceiling, self._ceiling_until = limit, 0.0
        self._tail: OpenFile | None = None
        self._tail_number = 0
        self._tail_end = 0
        self._pieces: list[Bytes] = []
        self._waiting: dict[bytes, Slot] = {}
        with self._folder.locked():
            self.ledger = Ledger(self._folder.path)
            self.ledger.load()
            self.ledger.reconcile(time.time())
            self._open_index()
        self.tidy()

    def used(self) -> int:
        return self._side_size + self.index.size + PAGE + self._stored_size()

    def free(self) -> int:
        # File systems add blocks of their own to a growing file, XFS as many as it has already.
        slack = self._segment_size() + 4 * PAGE
        return self._capacity() - self.used() - slack - max(0, self._index_allowance() - self.index.size)

    def room_for_guesses(self) -> int:
        idle_since = time.time() - eviction.IDLE
        return max(0, self.free() + sum([s.size for s in self.ledger.segments if s.used < idle_since]))

    def tidy(self) -> None:
        """Share our reads with other processes, see what changed behind our back, and get under the limit."""
        now = time.monotonic()
        if now >= self._next_pruning:
            began = time.thread_time()
            self._side_size = prune_side_files(self._directory, self.limit // 2)
            # However many files there are, this takes no more than 0.5% of a core.
            self._next_pruning = now + 200 * (time.thread_time() - began)
        with self._turn():
            if now >= self._next_audit:
                self._next_audit = now + _AUDIT_INTERVAL
                self.ledger.reconcile(time.time())
            self._make_room(0)
            self.ledger.save()

    def admit(self, batch: Sequence[tuple[Identity, ChunkWrite]]) -> list[bool]:
        with self._turn():
            self._make_room(0)
            self._serves_a_reader = any(c.priority is Priority.DEMAND or c.insist for _, c in batch)
            traffic = self.index.traffic
            for identity, chunk in batch:
                self._offer(identity, chunk, traffic)
                traffic += len(chunk.data) if chunk.priority is Priority.DEMAND else 0
            self._flush()
            self.index.traffic = traffic
            stored, slots = self.ledger.stored(), (self.index.find(identity.tag) for identity, _ in batch)
            return [slot is not None and slot.segment in stored for slot in slots]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Hold the lock, with an up-to-date view of the directory."""
        with self._folder.locked():
            if not self.ledger.is_in_place():
                raise FileNotFoundError("it was cleared or deleted")  # That takes a new keeper.
            if not self.ledger.load():
                self.ledger.reconcile(time.time())
            if not self.index.is_sound():
                self._open_index()
            for segment in self.ledger.segments:
                segment.used = max(segment.used, self._reads.get(segment.number, 0.0))
            self._measure_tail()
            try:
                yield
            except OSError as error:
                if error.errno in DISK_FULL:  # For a while, what the cache has is all that it may have.
                    self._measure_tail()
                    self._ceiling, self._ceiling_until = self.used(), time.monotonic() + _PAUSE_WHEN_FULL
                raise
            finally:
                self._pieces.clear()
                self._waiting.clear()

    def _open_index(self) -> None:
        path = self._folder.path / "index"
        discard(path.with_suffix(".new"))
        try:
            self.index = Index(path)
            # An index never shrinks, so one that was made for a far larger limit has to go.
            if self.index.size <= (
                self.limit // 8 if self._stored_size() > self.limit else self.limit * 3 // 4
            ):
                return
        except IndexGone:
            pass
        # Without the index nothing in the segments can be found again.
        while self.ledger.segments:
            self.ledger.remove(self.ledger.segments[-1])
        self.index = Index.create(path)

    def _offer(self, identity: Identity, chunk: ChunkWrite, traffic: int) -> None:
        now, history = time.time(), self.index.find(identity.tag)
        if history and history.segment in self.ledger.stored():
            if chunk.priority is Priority.DEMAND:
                self._reads[history.segment] = now
            return
        size = record_size(len(chunk.data))
        is_whole = len(chunk.data) == chunk.key.stop - chunk.key.start
        if identity.tag in self._waiting or not is_whole:
            return
        while (free := self.free()) < size + PAGE:
            if free + self._stored_size() < size + PAGE:
                return  # It would not fit in an empty cache.
            if not chunk.insist and eviction.is_echo(history, traffic, self._capacity()):
                return
            if not self._judge.may_evict(self.ledger.segments, chunk, history, now):
                if chunk.priority is Priority.DEMAND:
                    self._enter(eviction.after_miss(identity.tag, history, traffic, now))
                return
            self._evict()
        self._append(identity, chunk.data, size, now)

    def _append(self, identity: Identity, data: Bytes, size: int, now: float) -> None:
        if self._tail is None or self._tail_end >= self._segment_size():
            self._flush()
            if self._tail is not None:
                self._seal(self._tail)
            self._tail, self._tail_end = self.ledger.add(now), 0
            self._tail_number = self.ledger.segments[-1].number
        self._waiting[identity.tag] = Slot(identity.tag, self._tail_number, self._tail_end)
        self._pieces += checksums(data, identity.seed), data
        self._tail_end += size
        tail = self.ledger.segments[-1]
        tail.size = max(tail.size, whole_pages(self._tail_end))
        tail.used = self._reads[tail.number] = now

    def _seal(self, tail: OpenFile) -> None:
        """Settle what a full segment takes on the disk."""
        os.ftruncate(tail.fd, self._tail_end)  # Gives back preallocated blocks.
        # On a fragmented disk, ext4 adds a block as it places the data. That can outgrow a small reserve.
        if self._segment_size() < _SEGMENTS * PAGE:
            with suppress(OSError):
                os.posix_fallocate(tail.fd, 0, self._tail_end)
        self.ledger.segments[-1].size = footprint(os.fstat(tail.fd))

    def _flush(self) -> None:
        """Write the waiting records with one call, and only then the slots that point to them."""
        pieces, slots = self._pieces, self._waiting
        self._pieces, self._waiting = [], {}
        if self._tail is not None and pieces:
            self._writer.write(self._tail, pieces, self._tail_end - sum(map(len, pieces)))
            for slot in slots.values():
                self._enter(slot)

    def _enter(self, slot: Slot) -> None:
        """Put a slot in the index. If its bucket is full, grow the index or forget some history."""
        while not self.index.put(slot):
            spare = self.index.spare_slots(slot.tag, self.ledger.stored())
            if not self._make_room_for_index(slot, len(spare)):
                if spare:  # At random, so that some history outlasts an epoch of any length.
                    self.index.put_at(slot, random.choice(spare))
                return
            self.index = self.index.doubled()

    def _make_room_for_index(self, slot: Slot, spare: int) -> bool:
        """Whether the index may double. Only very small chunks take it past its allowance."""
        size = self.index.size
        if 3 * size + PAGE <= self._index_allowance():
            return True
        history_is_short = spare < SLOTS_PER_BUCKET // 2 and size <= self.limit // 64
        chunk_would_be_lost = slot.segment != 0 and spare == 0
        if not (history_is_short or chunk_would_be_lost):
            return False
        if self._serves_a_reader and size <= self.limit // 16:
            self._make_room(2 * size)
        return self.free() >= 2 * size

    def _make_room(self, size: int) -> None:
        while self.free() < size and self.ledger.segments:
            self._evict()

    def _evict(self) -> None:
        victim = eviction.least_recently_used(self.ledger.segments)
        if victim.number == self._tail_number:
            self._tail, self._pieces, self._waiting = None, [], {}
        self.ledger.remove(victim)

    def _measure_tail(self) -> None:
        """Find the end of the newest segment. Appending to it does not update the ledger."""
        while self.ledger.segments:
            tail = self.ledger.segments[-1]
            try:
                if self._tail is None or self._tail_number != tail.number:
                    self._tail = OpenFile(segment_path(self._folder.path, tail.number))
                    self._tail_number = tail.number
                status = os.fstat(self._tail.fd)
                if status.st_nlink:
                    self._tail_end, tail.size = status.st_size, footprint(status)
                    return
            except FileNotFoundError:
                pass
            self.ledger.remove(tail)
        self._tail = None

    def _stored_size(self) -> int:
        return sum([segment.size for segment in self.ledger.segments])

    def _capacity(self) -> int:
        return min(self._ceiling, self.limit) if time.monotonic() < self._ceiling_until else self.limit

    def _index_allowance(self) -> int:
        """Set aside, so that remembering misses never costs a stored chunk its place."""
        return self._capacity() // 64

    def _segment_size(self) -> int:
        return min(max(self._capacity() // _SEGMENTS, _SMALLEST_SEGMENT), GIB)
