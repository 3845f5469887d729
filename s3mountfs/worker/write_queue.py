"""Takes disk writes off the loop, and does them in batches."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from s3mountfs.cache.chunk import ChunkWrite
from s3mountfs.cache.disk import DiskCache
from s3mountfs.eventloop import Loop
from s3mountfs.model import MIB, Priority, new_tuple
from s3mountfs.worker.buffers import Buffer

log = logging.getLogger(__name__)
Written = list[tuple[int, bool, bool]]
"""For each chunk: its number, whether the cache has it now, and whether it was offered as a guess."""
_BATCH_CHUNKS = 256
_BATCH_BYTES = 16 * MIB
_GATHER_SECONDS = 0.02


class WriteQueue:
    def __init__(
        self, loop: Loop, disk: DiskCache, memory_limit: int, on_room: Callable[[int], None]
    ) -> None:
        self._loop, self._disk, self._on_room = loop, disk, on_room
        self._batch_bytes = min(_BATCH_BYTES, memory_limit // 16)
        self._queue: deque[tuple[list[Buffer], Callable[[Written], None]]] = deque()
        self._has_work = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="cache-writer", daemon=True)
        self._thread.start()

    def put(self, buffers: list[Buffer], done: Callable[[Written], None]) -> None:
        """`done` is called on the loop."""
        self._queue.append((buffers, done))
        if not self._has_work.is_set():
            self._has_work.set()

    def withdraw(self, buffer: Buffer) -> None:
        """The disk is too slow, and the memory is needed."""
        for entry in self._queue.copy():
            if entry[0] == [buffer]:
                with suppress(ValueError, IndexError):  # The thread has just taken it.
                    self._queue.remove(entry)

    def close(self, timeout: float) -> None:
        self._is_closing = True
        self._has_work.set()
        self._thread.join(timeout)

    def _run(self) -> None:
        while self._has_work.wait():
            time.sleep(_GATHER_SECONDS)
            self._has_work.clear()
            while self._write_batch():
                pass
            if self._is_closing and not self._queue:
                return

    def _write_batch(self) -> bool:
        """Whether it was a full one."""
        writes: list[ChunkWrite] = []
        entries, size, demand = [], 0, Priority.DEMAND
        with suppress(IndexError):
            while len(writes) < _BATCH_CHUNKS and size < self._batch_bytes:
                entries.append(entry := self._queue.popleft())
                for each in entry[0]:
                    priority = demand if each.force_admit else each.priority
                    writes.append(new_tuple(ChunkWrite, (each.key, each.data, priority, each.force_admit)))
                    size += each.filled
        if not writes:
            return False
        try:
            admitted = self._disk.write(writes)
        except Exception:
            log.exception("cannot write to the disk cache")
            admitted = [False] * len(writes)
        results = zip(admitted, [write.priority is not demand for write in writes], strict=True)
        reports = [(done, [(each.number, *next(results)) for each in buffers]) for buffers, done in entries]
        self._loop.call_soon_threadsafe(self._report, reports)
        return len(writes) >= _BATCH_CHUNKS or size >= self._batch_bytes

    def _report(self, reports: list[tuple[Callable[[Written], None], Written]]) -> None:
        self._on_room(self._disk.room())
        for done, written in reports:
            done(written)
