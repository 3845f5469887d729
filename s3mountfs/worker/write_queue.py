"""Takes disk writes off the loop, and does them in batches."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from s3mountfs.cache.chunk import ChunkWrite
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.messages import Written
from s3mountfs.eventloop import Loop
from s3mountfs.model import MIB, Priority, new_tuple
from s3mountfs.threads import DiskThreads, Stalled
from s3mountfs.worker.buffers import Buffer

log = logging.getLogger(__name__)
_Entry = tuple[list[Buffer], Callable[[Written], None]]
_BATCH_CHUNKS = 256
_BATCH_BYTES = 16 * MIB
_GATHER_SECONDS = 0.02
_PATIENCE = 10.0
_WATCH_SECONDS = 0.5


class WriteQueue:
    """While the disk is stalled, or there is no thread to be had, it reports every chunk as turned away."""

    def __init__(
        self, loop: Loop, disk: DiskCache, memory_limit: int, on_room: Callable[[int], None]
    ) -> None:
        self._loop, self._disk, self._on_room = loop, disk, on_room
        self._batch_bytes = min(_BATCH_BYTES, memory_limit // 16)
        self._queue: deque[_Entry] = deque()
        self._writing: dict[int, list[_Entry]] = {}
        """The batch under way, under the key 0. Whoever takes it out reports it."""
        self._thread = DiskThreads("cache-writer", _PATIENCE)
        self._is_scheduled = self._is_watching = False

    def put(self, buffers: list[Buffer], done: Callable[[Written], None]) -> None:
        """`done` is called on the loop, later."""
        self._queue.append((buffers, done))
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_later(_GATHER_SECONDS, self._start)

    def withdraw(self, buffer: Buffer) -> None:
        """The disk is too slow, and the memory is needed."""
        for entry in self._queue.copy():
            if entry[0] == [buffer]:
                with suppress(ValueError, IndexError):  # The thread has just taken it.
                    self._queue.remove(entry)

    def flush(self, timeout: float) -> bool:
        """Write the queue, once the loop has stopped. False if the disk has not taken it all."""
        deadline = time.monotonic() + timeout
        with suppress(Stalled):
            while time.monotonic() < deadline:
                if not self._thread.call(self._write_batch):
                    return True
        return False

    def _start(self) -> None:
        if self._thread.is_stalled or not self._thread.try_start(self._write_gathered):
            self._is_scheduled = False
            self._give_up()
        elif not self._is_watching:
            self._watch()

    def _watch(self) -> None:
        if self._thread.is_stalled:
            self._give_up()
        self._is_watching = bool(self._queue or self._writing or self._is_scheduled)
        if self._is_watching:
            self._loop.call_later(_WATCH_SECONDS, self._watch)

    def _give_up(self) -> None:
        self._disk.warn_of_stall()
        self._on_room(0)
        entries = list(self._writing.pop(0, ()))
        with suppress(IndexError):
            while True:
                entries.append(self._queue.popleft())
        for buffers, done in entries:
            done([(each.number, False, _priority_of(each) is not Priority.DEMAND) for each in buffers])

    def _write_gathered(self) -> None:
        self._is_scheduled = False
        self._write_while_full()

    def _write_while_full(self) -> None:
        """Each batch is a job of its own, so that a long backlog is no stall."""
        if self._write_batch():
            self._thread.try_start(self._write_while_full)

    def _write_batch(self) -> bool:
        """Returns whether the batch was full, so that more may be queued."""
        writes: list[ChunkWrite] = []
        entries, size = [], 0
        with suppress(IndexError):
            while len(writes) < _BATCH_CHUNKS and size < self._batch_bytes:
                entries.append(entry := self._queue.popleft())
                for each in entry[0]:
                    writes.append(
                        new_tuple(ChunkWrite, (each.key, each.data, _priority_of(each), each.force_admit))
                    )
                    size += each.filled
        if not writes:
            return False
        self._writing[0] = entries
        try:
            admitted = self._disk.write(writes)
        except Exception:
            log.exception("cannot write to the disk cache")
            admitted = [False] * len(writes)
        if self._writing.pop(0, None):
            results = zip(admitted, [write.priority is not Priority.DEMAND for write in writes], strict=True)
            reports = [
                (done, [(each.number, *next(results)) for each in buffers]) for buffers, done in entries
            ]
            self._loop.call_soon_threadsafe(self._report, reports)
        return len(writes) >= _BATCH_CHUNKS or size >= self._batch_bytes

    def _report(self, reports: list[tuple[Callable[[Written], None], Written]]) -> None:
        self._on_room(self._disk.room())
        for done, written in reports:
            done(written)


def _priority_of(buffer: Buffer) -> Priority:
    return Priority.DEMAND if buffer.force_admit else buffer.priority
