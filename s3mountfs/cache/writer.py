"""Takes disk writes off the readers' path, and does them in batches."""

import logging
import threading
import time
from collections.abc import Callable
from itertools import islice

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.memory import cost_of
from s3mountfs.locks import BriefLock
from s3mountfs.model import MIB

log = logging.getLogger(__name__)
_BATCH = 256
_BATCH_BYTES = 15 * MIB
_GATHER_SECONDS = 0.025


class Writer:
    def __init__(self, write: Callable[[list[ChunkWrite]], None], limit: int) -> None:
        self.pending: dict[ChunkKey, ChunkWrite] = {}
        """A chunk stays here until the disk has it, so that readers find it in one place or the other."""
        self.pending_bytes = 0
        self._write = write
        self._limit = limit
        lock = BriefLock()
        self._has_work = lock.condition()
        self._has_written = lock.condition()
        threading.Thread(target=self._run, name="cache-writer", daemon=True).start()

    def put(self, chunk: ChunkWrite, patience: float | None) -> bool:
        """Queue a chunk, unless the disk stays behind for `patience` seconds."""
        size = cost_of(chunk.key)
        with self._has_written:
            if not self._has_written.wait_for(
                lambda: not self.pending or self.pending_bytes + size <= self._limit, patience
            ):
                return False
            if chunk.key not in self.pending:
                self.pending[chunk.key] = chunk
                self.pending_bytes += size
                self._has_work.notify()
        return True

    def flush(self, patience: float) -> None:
        """Wait for what is queued now."""
        with self._has_written:
            newest = next(reversed(self.pending), None)
            self._has_written.wait_for(lambda: newest not in self.pending, patience)

    def _run(self) -> None:
        while True:
            with self._has_work:
                self._has_work.wait_for(lambda: self.pending)
            if len(self.pending) < _BATCH and self.pending_bytes < min(self._limit, _BATCH_BYTES) // 2:
                time.sleep(_GATHER_SECONDS)
            self._write_batch()

    def _write_batch(self) -> None:
        with self._has_work:
            batch, size = [], 0
            for chunk in islice(self.pending.values(), _BATCH):
                batch.append(chunk)
                if (size := size + len(chunk.data)) >= _BATCH_BYTES:  # Memory is freed a batch at a time.
                    break
        try:
            self._write(batch)
        except Exception:
            log.exception("cannot write to the disk cache")
        with self._has_written:
            for chunk in batch:
                del self.pending[chunk.key]
                self.pending_bytes -= cost_of(chunk.key)
            self._has_written.notify_all()
