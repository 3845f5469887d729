"""Keeps the directory under its limit: counts what is there, evicts segments, and grows the index.

All that changes the segment table or the index happens inside `locked()`, which first takes up what other
processes did. A file is counted in the table before it grows, so room that is free there is free.
"""

import errno
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from s3mountfs.cache.disk import admission
from s3mountfs.cache.disk.directory import CHUNKS, chunk_files, prepare, prune_side_files, side_files, size_of
from s3mountfs.cache.disk.files import PAGE, OpenFile, discard
from s3mountfs.cache.disk.index import SLOTS_PER_BUCKET, Index, IndexGone, Slot
from s3mountfs.cache.disk.limit import SMALLEST_LIMIT, default_limit, is_on_network, try_quota
from s3mountfs.cache.disk.segments import SegmentTable
from s3mountfs.model import GIB, KIB

SEGMENTS = 128
_SMALLEST_SEGMENT = 32 * KIB
_PAUSE_WHEN_FULL = 60.0
_AUDIT_INTERVAL = 30.0
_QUOTA_REMEMBERED = 24 * 3600.0
_SAME_SHORTAGE = 5.0
"""Seconds within which all writers that run out of quota give way only once between them."""


class CacheSpace:
    """For one thread at a time, but any thread may look up in `index` and call `table.stored`."""

    index: Index

    def __init__(self, directory: Path, limit: int | None, reads: dict[int, float]) -> None:
        """Without a limit, it follows the room that others leave on the disk."""
        prepare(directory)
        self._gives_way, self._is_on_network = not limit, not limit and is_on_network(directory)
        self.limit = limit or default_limit(
            directory, size_of(chunk_files(directory) + side_files(directory)), self._is_on_network
        )
        self.reads = reads
        """Where readers note when they last read each segment."""
        self._directory = directory
        self._folder = OpenFile(directory / CHUNKS, os.O_DIRECTORY)
        self._side_size = 0
        self._next_pruning, self._next_audit = 0.0, time.monotonic() + _AUDIT_INTERVAL
        self._ceiling, self._ceiling_until = self.limit, 0.0
        with self._folder.locked():
            self.table = SegmentTable(directory / CHUNKS)
            self.table.load()
            self.table.reconcile(time.time())
            self._open_index()
        self.tidy()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the directory's lock, with an up-to-date view of it."""
        with self._folder.locked():
            if not self.table.is_in_place():
                raise FileNotFoundError("it was cleared or deleted")  # That takes a new CacheSpace.
            if not self.table.load():
                self.table.reconcile(time.time())
            if not self.index.is_sound():
                self._open_index()
            yield

    def tidy(self) -> None:
        """Share our reads with other processes, see what changed behind our back, and get under the limit."""
        now = time.monotonic()
        if now >= self._next_pruning:
            began = time.thread_time()
            self._side_size = prune_side_files(self._directory, self.limit // 2)
            # However many files there are, this takes no more than 0.1% of a core.
            self._next_pruning = now + 1000 * (time.thread_time() - began)
        with self.locked():
            if now >= self._next_audit:
                self._next_audit = now + _AUDIT_INTERVAL
                self.table.reconcile(time.time())
                self._check_quota()
            self._update_limit()
            self.shrink_to_limit()
            self.table.save()

    def used(self) -> int:
        return self._side_size + self.index.size + PAGE + self.table.size()

    def free(self) -> int:
        return self._free_below(self.capacity())

    def room_for_prefetch(self) -> int:
        idle_since = time.time() - admission.IDLE
        return max(0, self.free() + sum([s.size for s in self.table.segments if s.used < idle_since]))

    def capacity(self) -> int:
        return min(self._ceiling, self.limit) if time.monotonic() < self._ceiling_until else self.limit

    def segment_size(self) -> int:
        return _segment_size(self.capacity())

    def note_full_disk(self, error: OSError) -> None:
        """For a while, what the cache has is all that it may have. Under the default limit, it shrinks."""
        self._ceiling, self._ceiling_until = self.used(), time.monotonic() + _PAUSE_WHEN_FULL
        if self._gives_way:
            with self.locked():
                if error.errno == errno.EDQUOT:
                    self._halve()
                self._update_limit()
                self.shrink_to_limit()

    def shrink_to_limit(self) -> None:
        """Also brings the segments' times of use up to date, as any choice of a victim needs."""
        self.table.note_reads(self.reads)
        while self.table.segments and self._free_below(self.limit) < 0:
            self._evict()

    def enter(self, slot: Slot, may_evict: bool) -> bool:
        """Put a slot in the index. If its bucket is full, grow the index or forget some history."""
        while not self.index.put(slot):
            spare = self.index.spare_slots(slot.tag, self.table.stored())
            if not self._make_room_for_index(slot, len(spare), may_evict):
                if spare:  # At random, so that some history outlasts an epoch of any length.
                    self.index.put_at(slot, random.choice(spare))
                return bool(spare)
            self.index = self.index.doubled()
        return True

    def _update_limit(self) -> None:
        if self._gives_way:
            limit = default_limit(self._directory, self.used(), self._is_on_network)
            ceiling, since = self.index.ceiling
            is_over_quota = 0 <= time.time() - since < _QUOTA_REMEMBERED
            self.limit = min(limit, max(ceiling, SMALLEST_LIMIT)) if is_over_quota else limit

    def _check_quota(self) -> None:
        """Others may use it up while the cache writes nothing."""
        if self._gives_way and self.table.segments:
            try:
                try_quota(self._directory / CHUNKS)
            except OSError as error:
                if error.errno == errno.EDQUOT:
                    self._halve()

    def _halve(self) -> None:
        """Evicts first, since even an overwrite may need room."""
        if not 0 <= time.time() - self.index.ceiling[1] < _SAME_SHORTAGE:
            self.limit = max(self.used() // 2, SMALLEST_LIMIT)
            self.shrink_to_limit()
            self.index.ceiling = self.limit, time.time()

    def _make_room_for_index(self, slot: Slot, spare: int, may_evict: bool) -> bool:
        """Whether the index may double. Only very small chunks take it past its allowance."""
        size = self.index.size
        if 3 * size + PAGE <= _index_allowance(self.capacity()):
            return True
        history_is_short = spare < SLOTS_PER_BUCKET // 2 and size <= self.limit // 64
        chunk_would_be_lost = slot.segment != 0 and spare == 0
        if not (history_is_short or chunk_would_be_lost):
            return False
        if may_evict and size <= self.limit // 16:
            self.table.note_reads(self.reads)
            while self.table.segments and self.free() < 2 * size:
                self._evict()
        return self.free() >= 2 * size

    def _evict(self) -> None:
        self.table.remove(self.table.least_recently_used())

    def _free_below(self, capacity: int) -> int:
        # File systems add blocks of their own to a growing file, XFS as many as it has already.
        slack = _segment_size(capacity) + 4 * PAGE
        return capacity - self.used() - slack - max(0, _index_allowance(capacity) - self.index.size)

    def _open_index(self) -> None:
        path = self._directory / CHUNKS / "index"
        discard(path.with_suffix(".new"))
        try:
            self.index = Index(path)
            # An index never shrinks, so one that was made for a far larger limit has to go.
            if self.index.size <= (
                self.limit // 8 if self.table.size() > self.limit else self.limit * 3 // 4
            ):
                return
        except IndexGone:
            pass
        # Without the index nothing in the segments can be found again.
        while self.table.segments:
            self.table.remove(self.table.segments[-1])
        self.index = Index.create(path)


def _index_allowance(capacity: int) -> int:
    """Set aside, so that remembering misses never costs a stored chunk its place."""
    return capacity // 64


def _segment_size(capacity: int) -> int:
    return min(max(capacity // SEGMENTS, _SMALLEST_SEGMENT), GIB)
