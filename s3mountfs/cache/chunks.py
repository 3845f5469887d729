"""Builds the server's side of the cache, and answers look-ahead's questions about it."""

import socket
import time
from collections.abc import Callable
from functools import partial

from s3mountfs.cache.access import AccessChecks
from s3mountfs.cache.batches import Batches
from s3mountfs.cache.chunk import ChunkKey, block_keys
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.fetch import Fetcher
from s3mountfs.cache.handoff import Handoff
from s3mountfs.cache.messages import DiskReports
from s3mountfs.cache.permissions import Permissions
from s3mountfs.cache.reads import Reads
from s3mountfs.cache.shared.tier import SharedTier
from s3mountfs.cache.table import Chunk, ChunkTable
from s3mountfs.cache.workers import Workers
from s3mountfs.metrics import Metrics
from s3mountfs.model import MIB, File, ObjectRef, Priority, Version
from s3mountfs.store.store import Store

_BULK_FILES = 1000
_BULK_BYTES = 128 * MIB


class ChunkCache(DiskReports):
    def __init__(
        self,
        store: Store,
        workers: Workers,
        metrics: Metrics,
        *,
        chunk_size: int,
        memory_limit: int,
        disk: DiskCache | None,
        shared: SharedTier | None,
        permissions: Permissions,
        handoff: int,
        on_change: Callable[[ObjectRef, Version], None],
    ) -> None:
        """`on_change` hears of each version that the store refuses."""
        self.chunk_size, self.disk, self.shared, self.workers = chunk_size, disk, shared, workers
        self.table = table = ChunkTable(memory_limit, disk is not None, workers.jobs, metrics)
        self.access = access = AccessChecks(permissions, store, disk, metrics)
        self.fetcher = fetcher = Fetcher(
            store, workers, table, access, shared, metrics, chunk_size, on_change
        )
        self.batches = batches = Batches(store.runtime.scheduler, workers, table, fetcher, access)
        self.reads = Reads(
            store.runtime.scheduler, workers, table, fetcher, batches, access, Handoff(handoff), metrics
        )
        self.missing, self.fetch_ahead, self.discover = fetcher.missing, fetcher.fetch_ahead, fetcher.discover
        self._disk_room = (0, float("-inf"))

    @property
    def is_idle(self) -> bool:
        is_sharing = self.shared is not None and not self.shared.is_idle
        return self.reads.is_idle and self.batches.is_idle and not (self.table.unwritten or is_sharing)

    # For look-ahead

    def check_access_ahead(self, file: File) -> None:
        """If the file is on the disk, ask now whether it may be read, so that no reader has to wait."""
        if not self.access.permissions.allows_folder_of(file.ref):
            self.missing(file.ref, file.version, 0, 1)

    def demand(self, file: File) -> None:
        """Fetch a small object as if a reader were waiting for it."""
        for key in self.missing(file.ref, file.version, 0, file.size):
            self.fetcher.demand(key, file.version, key.stop)
        self.fetcher.start_demanded()

    def missing_blocks(self, chunk: ChunkKey, start: int, stop: int) -> list[ChunkKey]:
        return self.access.not_on_disk(self.table.absent(block_keys(chunk, start, stop)))

    def arriving(self, ref: ObjectRef, version: Version, start: int, stop: int) -> Chunk | None:
        """The first chunk of the range that a read would wait for."""
        for key in self.reads.keys_held(ref, version, start, stop):
            if (chunk := self.table.find(key)) is not None and chunk.fetch is not None:
                return chunk
        return None

    def abandon(self, ref: ObjectRef, version: Version, start: int, stop: int) -> None:
        for key in self.reads.keys_held(ref, version, start, stop):
            self.table.abandon(key)

    def bulk_headroom(self, file_size: int) -> int:
        """Bytes that a fill may add to what is between the store and the disk. More would only queue up."""
        depth = min(max(_BULK_FILES * file_size, 8 * MIB), _BULK_BYTES)
        return depth - self.table.bulk_in_flight - self.table.unwritten_size

    def room_for_bulk(self) -> int:
        """Bytes that a fill may still fetch."""
        if self.disk is None:
            return self.table.room_for(Priority.BULK)
        room, reported_at = self._disk_room  # Our own view of the disk is up to a second behind the workers'.
        room = room if time.monotonic() - reported_at < 2 else self.disk.room()
        return room - self.table.unwritten_size - self.table.bulk_in_flight

    # Workers

    def connect(self, worker: int, to: socket.socket) -> None:
        receivers = [self, self.workers, self.fetcher, self.batches, self.reads, self.shared]
        self.workers.links[worker].connect(to, receivers, partial(self._lose, worker))

    def disk_has_room(self, size: int) -> None:
        self._disk_room = size, time.monotonic()

    def disk_stalled(self) -> None:
        if self.disk:
            self.disk.note_stall()

    def _lose(self, worker: int) -> None:
        """A worker has died. Its successor gets the fetches and reads that were under way."""
        # Giving up one thing starts others. Those are for the successor, so the losses are counted first.
        batches, reads = self.batches.sent_to(worker), self.reads.sent_to(worker)
        self.table.lose(worker)
        if self.shared:
            self.shared.lose(worker)
        self.workers.lose(worker)
        for batch in batches:
            self.batches.finished(batch, [])
        self.reads.lose(reads)
        self.fetcher.start_demanded()
