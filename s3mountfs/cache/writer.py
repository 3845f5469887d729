"""Takes disk writes off the readers' path, and does them in batches."""

import logging
import threading
import time
from collections.abc import Callable
from itertools import islice

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.memory import cost_of

log = logging.getLogger(__name__)
_BATCH = 128
_GATHER_SECONDS = 0.005


class Writer:
    def __init__(self, write: Callable[[list[ChunkWrite]], None], limit: int) -> None:
        self.pending: dict[ChunkKey, ChunkWrite] = {}
        """A chunk stays here until the disk has it, so that readers find it in one place or the other."""
        self.pending_bytes = 0
        self._write = write
        self._limit = limit
        lock = threading.Lock()
        self._has_work = threading.Condition(lock)
        self._has_written = threading.Condition(lock)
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
            if len(self.pending) < _BATCH and self.pending_bytes < self._limit // 4:
                time.sleep(_GATHER_SECONDS)
            self._write_batch()

    def _write_batch(self) -> None:
        with self._has_work:
            batch = list(islice(self.pending.values(), _BATCH))
        try:
            self._write(batch)
        except Exception:
            log.exception("cannot write to the disk cache")
        with self._has_written:
            for chunk in batch:
                del self.pending[chunk.key]
                self.pending_bytes -= cost_of(chunk.key)
            self._has_written.notify_all()
