"""Takes disk writes off the loop, and does them in batches."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from s3mountfs.cache.chunk import ChunkWrite
from s3mountfs.cache.disk import DiskCache
from s3mountfs.model import MIB, Priority
from s3mountfs.worker.buffers import Buffer

log = logging.getLogger(__name__)
Written = list[tuple[int, bool, bool]]
"""For each chunk: its number, whether the cache has it now, and whether it was offered as a guess."""
_BATCH_CHUNKS = 256
_BATCH_BYTES = 16 * MIB
_GATHER_SECONDS = 0.02


class WriteQueue:
    def __init__(self, disk: DiskCache, memory_limit: int, on_written: Callable[[Written], None]) -> None:
        """`on_written` is called on the writing thread."""
        self._disk, self._on_written = disk, on_written
        self._batch_bytes = min(_BATCH_BYTES, memory_limit // 16)
        self._queue: deque[Buffer] = deque()
        self._has_work = threading.Event()
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="cache-writer", daemon=True)
        self._thread.start()

    def put(self, buffer: Buffer) -> None:
        buffer.will_be_written = True
        self._queue.append(buffer)
        if not self._has_work.is_set():
            self._has_work.set()

    def withdraw(self, buffer: Buffer) -> None:
        """The disk is too slow, and the memory is needed."""
        if buffer.will_be_written:
            buffer.will_be_written = False
            try:
                self._queue.remove(buffer)
            except (ValueError, IndexError):
                return  # The thread has just taken it.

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
        batch: list[Buffer] = []
        size = 0
        while len(batch) < _BATCH_CHUNKS and size < self._batch_bytes:
            try:
                batch.append(buffer := self._queue.popleft())
            except IndexError:
                break
            buffer.will_be_written = False
            size += len(buffer.data)
        if not batch:
            return False
        writes = [
            ChunkWrite(
                each.key, each.data, Priority.DEMAND if each.force_admit else each.priority, each.force_admit
            )
            for each in batch
        ]
        try:
            admitted = self._disk.write(writes)
        except Exception:
            log.exception("cannot write to the disk cache")
            admitted = [False] * len(batch)
        self._on_written(
            [
                (buffer.number, is_in, write.priority is not Priority.DEMAND)
                for buffer, write, is_in in zip(batch, writes, admitted, strict=True)
            ]
        )
        return len(batch) == _BATCH_CHUNKS or size >= self._batch_bytes
