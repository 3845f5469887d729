"""Builds a worker's parts. A worker decides nothing, so what is lost with one can be asked again."""

import socket
from collections.abc import Callable

from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.messages import Reports
from s3mountfs.cache.shared.client import SharedCacheClient
from s3mountfs.eventloop import Loop
from s3mountfs.ipc.link import Link
from s3mountfs.ipc.mailbox import WorkerSettings
from s3mountfs.model import MIB
from s3mountfs.store.http.transport import Transport
from s3mountfs.worker.batches import Batches
from s3mountfs.worker.buffers import BufferPool
from s3mountfs.worker.chunks import Chunks
from s3mountfs.worker.fetches import Fetches
from s3mountfs.worker.reads import Reads
from s3mountfs.worker.write_queue import WriteQueue

_SPARE_MEMORY = 192 * MIB
"""For all workers. It is part of what the server sets aside for buffers."""
_FLUSH_SECONDS = 30.0


class Worker:
    def __init__(
        self,
        loop: Loop,
        settings: WorkerSettings,
        server: socket.socket,
        handoff: int,
        device: Callable[[], int],
    ) -> None:
        """The loop stops when the server is gone. `device` gives the connection to the kernel."""
        link, transport = Link[Reports](loop), Transport(loop, settings.connections)
        self._disk = self._writes = self._shared = None
        if settings.cache_dir and settings.cache_limit != 0:
            self._disk = DiskCache(
                settings.cache_dir,
                settings.cache_limit,
                settings.endpoint,
                mount_id=settings.mount_id,
                is_checked=True,
            )
            self._writes = WriteQueue(loop, self._disk, settings.memory_limit, link.send.disk_has_room)
        if settings.shared_write_limit:
            self._shared = SharedCacheClient(loop, transport, settings, link.send)
        spare = min(_SPARE_MEMORY, settings.memory_limit // 8) // settings.workers
        chunks = Chunks(BufferPool(loop, settings.chunk_size, spare), self._writes, link.send)
        fetches = Fetches(transport, self._shared, chunks, link.send)
        reads = Reads(loop, chunks, self._disk, handoff, device, link)
        batches = Batches(loop, chunks, fetches, reads, self._disk, link.send)
        link.connect(server, [chunks, fetches, reads, batches, self._shared], loop.stop)

    def close(self) -> None:
        if self._shared:
            self._shared.flush()
        if self._disk and self._writes and self._writes.flush(_FLUSH_SECONDS):
            self._disk.close()
