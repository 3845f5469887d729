"""Adds chunks to the cache, side by side with the writers of other processes.

A batch is written as one extent for each segment that it reaches, in three steps:

1. Reserve, under the directory's lock. Decide which chunks get in, evict for them, take a segment by locking
   its file, count the extent in the table, and extend the file over it.
2. Write, under the segment's lock alone. Checksums and the wait for the disk hold nobody up.
3. Publish, under the directory's lock. Point the index at the records, and give the segment back.

A writer that dies on the way leaves a counted gap that no slot points to, and the kernel frees its locks.
Nobody waits for a segment's lock, so the two cannot deadlock. There are only as many unfinished segments as
there were writes at one time, and none has room set aside, so more writers cost no capacity.
"""

import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from s3mountfs.cache.chunk import ChunkWrite
from s3mountfs.cache.disk import admission
from s3mountfs.cache.disk.direct import DirectWriter
from s3mountfs.cache.disk.directory import DISK_FULL
from s3mountfs.cache.disk.extent import Extent, most_disk_space
from s3mountfs.cache.disk.files import PAGE, footprint, whole_pages
from s3mountfs.cache.disk.index import Slot
from s3mountfs.cache.disk.records import Identity, table_size
from s3mountfs.cache.disk.space import SEGMENTS, CacheSpace
from s3mountfs.model import Priority

_CLAIM_LIFETIME = 5.0
_RECENT = 60.0
_RECENT_SEGMENTS = 16


@dataclass(slots=True)
class _Batch:
    waiting: deque[tuple[Identity, ChunkWrite]]
    serves_a_reader: bool
    segments: dict[bytes, int] = field(default_factory=dict)
    """By tag, where each chunk is or is about to be."""
    extent: Extent | None = None
    """The one that is being reserved or written."""


class CacheWriter:
    """For one thread at a time. It holds no buffer before its first write, and no segment between writes."""

    def __init__(self, space: CacheSpace, mount_id: int) -> None:
        self.space, self._mount_id = space, mount_id
        self._policy = admission.AdmissionPolicy()
        self._direct = DirectWriter()

    def admit(self, chunks: Sequence[tuple[Identity, ChunkWrite]]) -> list[bool]:
        """Offer chunks, and learn which of them the cache now holds."""
        batch = _Batch(deque(chunks), any(c.priority is Priority.DEMAND or c.force_admit for _, c in chunks))
        try:
            self._add_extent(batch)
            while batch.waiting:
                self._add_extent(batch)
        except OSError as error:
            if error.errno in DISK_FULL:
                self.space.note_full_disk(error)
            raise
        stored = self.space.table.stored()
        return [batch.segments.get(identity.tag) in stored for identity, _ in chunks]

    def _add_extent(self, batch: _Batch) -> None:
        try:
            with self.space.locked():
                self._reserve(batch)
            if batch.extent:
                self._write(batch.extent)
                with self.space.locked():
                    self._publish(batch, batch.extent)
        finally:
            if batch.extent:
                batch.extent.file.unlock()
                batch.extent = None

    def _reserve(self, batch: _Batch) -> None:
        space, now = self.space, time.time()
        space.shrink_to_limit()
        misses = self._choose_chunks(batch, now)
        if extent := batch.extent:
            space.table.note_write(extent.segment, whole_pages(extent.stop), now)
            os.ftruncate(extent.file.fd, extent.stop)
        for miss in misses:  # Last, because the index may grow into whatever room is not yet counted.
            space.enter(miss, batch.serves_a_reader)

    def _choose_chunks(self, batch: _Batch, now: float) -> list[Slot]:
        """Take waiting chunks until a segment is full. Returns what to remember of those turned away."""
        space, table, misses = self.space, self.space.table, []
        capacity, segment_size, traffic = space.capacity(), space.segment_size(), space.index.traffic
        free, stored, victim = space.free(), table.stored(), None
        most_free = free + table.size()
        while batch.waiting and not (batch.extent and whole_pages(batch.extent.stop) >= segment_size):
            identity, chunk = batch.waiting[0]
            tag, size, is_demand = identity.tag, len(chunk.data), chunk.priority is Priority.DEMAND
            record_size = table_size(size) + size
            slot, position = space.index.locate(tag)
            if slot and slot.segment in stored:
                batch.segments[tag] = slot.segment
                if is_demand:
                    space.reads[slot.segment] = now
            elif batch.segments.get(tag) in stored or size != chunk.key.stop - chunk.key.start:
                pass
            elif slot and not chunk.force_admit and self._is_being_written(slot, batch, now):
                batch.segments[tag] = slot.offset
            elif most_disk_space(record_size + (batch.extent.size if batch.extent else 0)) <= free:
                if batch.extent is None:
                    batch.extent = self._take_segment(segment_size, now)
                    stored, victim = table.stored(), None
                batch.extent.add(identity, chunk.data)
                batch.segments[tag] = batch.extent.segment.number
                if position >= 0:  # Where a bucket is full, a chunk goes without a claim.
                    space.index.put_at(Slot.claim(tag, batch.extent.segment.number, now), position)
            elif most_disk_space(record_size) <= most_free and (
                chunk.force_admit or not admission.is_duplicate_miss(slot, traffic, capacity)
            ):
                victim = victim or table.least_recently_used()
                if self._policy.may_evict(table.segments, victim, chunk, slot, now):
                    if batch.extent and victim is batch.extent.segment:
                        break
                    table.remove(victim)
                    free, stored, victim = space.free(), table.stored(), None
                    continue
                if is_demand:
                    misses.append(admission.after_miss(tag, slot, traffic, now))
            batch.waiting.popleft()
            traffic += size if is_demand else 0
        space.index.traffic = traffic
        return misses

    def _is_being_written(self, slot: Slot, batch: _Batch, now: float) -> bool:
        """Whether the slot is the claim of a live writer. Mounts that read in step offer the same chunks."""
        if not 0 <= now - slot.claimed < _CLAIM_LIFETIME:
            return False
        if batch.extent and batch.extent.segment.number == slot.offset:
            return False
        try:
            return not self.space.table.open(slot.offset).try_lock()
        except FileNotFoundError:
            return False

    def _take_segment(self, segment_size: int, now: float) -> Extent:
        """Continue the newest unfinished segment that nobody is writing, or start one."""
        table = self.space.table
        for age, segment in enumerate(table.segments[::-1]):
            # Under a smaller limit, it may have been finished. New data would then keep its old data alive.
            is_unfinished = (
                age == 0
                or now - segment.written < _RECENT
                or (age < _RECENT_SEGMENTS and segment.size < segment_size // 2)
            )
            if segment.size < segment_size and is_unfinished:
                with suppress(FileNotFoundError):
                    file = table.open(segment.number)
                    if (size := file.size()) < segment_size and file.try_lock():
                        segment.used = now
                        return Extent(segment, file, size)
        segment, file = table.add(now)
        file.try_lock()
        return Extent(segment, file, 0)

    def _write(self, extent: Extent) -> None:
        try:
            self._direct.write(extent.file, extent.pieces(), extent.start)
        except OSError:
            with self.space.locked():
                if extent.segment.number in self.space.table.stored():
                    os.ftruncate(extent.file.fd, extent.file_size)
                    self._measure(extent)
            raise
        # On a fragmented disk, ext4 adds a block as it places the data. That can outgrow a small reserve.
        if self.space.segment_size() <= min(whole_pages(extent.stop), SEGMENTS * PAGE - 1):
            with suppress(OSError):
                os.posix_fallocate(extent.file.fd, 0, extent.stop)

    def _publish(self, batch: _Batch, extent: Extent) -> None:
        number, start = extent.segment.number, extent.start
        if number not in self.space.table.stored():  # Evicted meanwhile.
            return
        self._measure(extent)
        for identity, _, position in extent.records:
            if not self.space.enter(
                Slot.stored(identity.tag, number, start + position, self._mount_id), batch.serves_a_reader
            ):
                batch.segments.pop(identity.tag, None)

    def _measure(self, extent: Extent) -> None:
        self.space.table.note_size(extent.segment.number, footprint(os.fstat(extent.file.fd)))
