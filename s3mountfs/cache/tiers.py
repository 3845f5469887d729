"""Where finished chunks live: in memory, on their way to the disk, or on it."""

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.memory import MemoryTier
from s3mountfs.cache.writer import Writer
from s3mountfs.locks import BriefLock
from s3mountfs.metrics import Metrics
from s3mountfs.model import MIB, Bytes, Priority

_KEEP_SPENT_BESIDE_DISK = 16 * MIB
"""The kernel and the disk both hold what was read, and reused memory is far cheaper than fresh pages."""
_WRITE_PATIENCE = 0.25
_FLUSH_PATIENCE = 30.0
_LEDGER_LIMIT = 1_500_000


class Tiers:
    def __init__(self, memory_limit: int, disk: DiskCache | None, metrics: Metrics) -> None:
        write_limit = memory_limit // 8 if disk else 0
        budget = memory_limit - write_limit
        self.lock = BriefLock()
        """Guards the memory tier, and the chunk cache's flights with it. Never held during I/O."""
        self.memory = MemoryTier(budget, _KEEP_SPENT_BESIDE_DISK if disk else budget)
        self.disk = disk
        self._writer = Writer(self._write, write_limit)
        self._metrics = metrics
        self._unread: set[int] = set()
        """Hashes of the guesses in any tier, to tell used from wasted."""

    @property
    def memory_used(self) -> int:
        return self.memory.used + self.unwritten

    @property
    def unwritten(self) -> int:
        return self._writer.pending_bytes

    def room_for_bulk(self) -> int:
        if self.disk is None:
            return self.memory.room_for(Priority.BULK)
        return self.disk.room() - self.unwritten

    def has_memory_for(self, size: int, priority: Priority) -> bool:
        with self.lock:
            if fits := self.memory.reserve(size, priority):
                self.memory.release(size, priority)
            return fits

    def read_memory(self, key: ChunkKey) -> bytes | None:
        """Call with the lock held."""
        data = self.memory.get(key)
        if data is None and (guess := self.memory.drop_guess(key)):
            data = guess.data
            self.memory.add_read(key, data)
            self._note_read(key)
            if guess.refused_by_disk:
                self._writer.put(ChunkWrite(key, data, Priority.DEMAND), 0)
        return data

    def read_disk(self, key: ChunkKey, start: int, stop: int) -> Bytes | None:
        if self.disk is None:
            return None
        pending = self._writer.pending.get(key)
        data = memoryview(pending.data)[start:stop] if pending else self.disk.read(key, start, stop)
        if data is not None:
            self._note_read(key)
        return data

    def on_disk(self, key: ChunkKey) -> bool:
        return self.disk is not None and (key in self._writer.pending or key in self.disk)

    def keep(self, key: ChunkKey, data: bytes, *, guessed: bool, wanted: bool) -> None:
        """Take a chunk that has just arrived. Call with the lock held."""
        self._metrics.lookahead_fetched += len(data) * guessed
        if wanted or not guessed:
            self._metrics.lookahead_used += len(data) * guessed
            self.memory.add_read(key, data)
            return
        if len(self._unread) >= _LEDGER_LIMIT:
            self._unread.clear()
        self._unread.add(hash(key))
        self.memory.add_guess(key, data)

    def persist(self, *chunks: ChunkWrite) -> None:
        """Bulk waits for a slow disk. Readers wait briefly, once, and then go on without it."""
        if self.disk is None:
            return
        patience = _WRITE_PATIENCE
        for chunk in chunks:
            if not self._writer.put(chunk, None if chunk.priority is Priority.BULK else patience):
                patience = 0
                with self.lock:
                    self._settle(chunk, admitted=False)

    def flush(self) -> None:
        self._writer.flush(_FLUSH_PATIENCE)

    def close(self) -> None:
        if self.disk is not None:
            self.flush()
            self.disk.close()

    def _note_read(self, key: ChunkKey) -> None:
        if (mark := hash(key)) in self._unread:
            self._unread.discard(mark)
            self._metrics.lookahead_used += key.stop - key.start

    def _write(self, batch: list[ChunkWrite]) -> None:
        assert self.disk is not None
        # A guess that has been read in the meantime is a guess no more.
        offered = [
            chunk
            if hash(chunk.key) in self._unread and not chunk.insist
            else ChunkWrite(chunk.key, chunk.data, Priority.DEMAND, chunk.insist)
            for chunk in batch
        ]
        admissions = self.disk.write(offered)
        with self.lock:
            for chunk, admitted in zip(batch, admissions, strict=True):
                self._settle(chunk, admitted)

    def _settle(self, chunk: ChunkWrite, admitted: bool) -> None:
        if chunk.priority is Priority.BULK and (admitted or chunk.insist):
            self.memory.drop_guess(chunk.key)
        elif not admitted and (guess := self.memory.guess(chunk.key)):
            guess.refused_by_disk = True
