"""The chunks that a worker holds, by the server's numbers."""

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.messages import ChunkJobs, ChunkReports
from s3mountfs.model import Priority
from s3mountfs.worker.buffers import Buffer, BufferPool
from s3mountfs.worker.write_queue import WriteQueue


class Chunks(ChunkJobs):
    def __init__(self, pool: BufferPool, writes: WriteQueue | None, server: ChunkReports) -> None:
        self.writes = writes
        self._pool, self._server = pool, server
        self._buffers: dict[int, Buffer] = {}

    def buffer(self, number: int) -> Buffer:
        """A read may name a chunk while its fetch still waits in the server."""
        return self._buffers.get(number) or self._buffers.setdefault(number, Buffer(number, self._pool))

    def whole_buffer(self, number: int, key: ChunkKey, data: bytes, priority: Priority) -> Buffer:
        """For a file of a batch, which may never become a chunk."""
        buffer = Buffer(number, self._pool)
        buffer.fill(key, data, priority)
        return buffer

    def keep(self, buffer: Buffer, *, is_written: bool) -> None:
        """The server is about to hear of this chunk."""
        self._buffers[buffer.number] = buffer
        if not is_written:
            self._queue_write(buffer)

    def note_arrival(self, buffer: Buffer) -> None:
        if not buffer.is_lost:
            self._server.arrived(buffer.number)
            self._queue_write(buffer)

    def write(self, chunk: int, force_admit: bool) -> None:
        buffer = self.buffer(chunk)
        buffer.priority, buffer.force_admit = Priority.DEMAND, force_admit
        self._queue_write(buffer)

    def skip_write(self, chunk: int) -> None:
        if self.writes:
            self.writes.withdraw(self.buffer(chunk))

    def drop(self, chunk: int) -> None:
        if buffer := self._buffers.pop(chunk, None):
            buffer.is_lost = True
            buffer.wake()

    def _queue_write(self, buffer: Buffer) -> None:
        if self.writes:
            self.writes.put([buffer], self._server.written)
