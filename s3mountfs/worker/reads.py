"""Gathers the parts of a read from memory and the disk, and delivers them."""

import logging
import os
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.disk import DiskCache
from s3mountfs.fuse import wire
from s3mountfs.ipc.jobs import ANSWER, CHUNK_LOST, COPY, DELIVERED, DISK_FAILED
from s3mountfs.model import Bytes
from s3mountfs.worker.buffers import Buffer

log = logging.getLogger(__name__)
Part = tuple[Buffer | ChunkKey | None, int, int]
"""A range of a chunk in memory, of one on the disk, or of the handoff file."""
_DISK_THREADS = 4


class Job:
    __slots__ = ("destination", "done", "parts", "target")

    def __init__(
        self, destination: int, target: int, parts: list[Part], done: Callable[[int], object]
    ) -> None:
        """`target` is the request, the node or the offset in the handoff file. Any thread may call `done`."""
        self.destination, self.target, self.parts, self.done = destination, target, parts, done


class Reads:
    def __init__(self, disk: DiskCache | None, handoff: int, get_device: Callable[[], int]) -> None:
        self.device: int | None = None
        self._disk, self._handoff, self._get_device = disk, handoff, get_device
        self._disk_jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._device_lock = threading.Lock()
        self._threads = 0
        self._busy: set[Callable[[], object]] = set()

    def _device(self) -> int:
        if self.device is None:
            with self._device_lock:
                self.device = self._get_device() if self.device is None else self.device
        return self.device

    def push(self, node: int, data: memoryview) -> bool:
        try:
            return os.writev(self._device(), (wire.store(node, len(data)), data)) > 0
        except OSError:
            return False

    def start(self, job: Job) -> None:
        """Called again whenever a chunk that it waits for has grown."""
        needs_disk = False
        for source, _, stop in job.parts:
            if not isinstance(source, Buffer):
                needs_disk |= source is not None
            elif source.filled < stop:
                if source.is_lost:
                    job.done(CHUNK_LOST)
                    return None
                return source.waiting.append(partial(self.start, job))
        if not needs_disk:
            job.done(self._deliver(job))
            return None
        return self.on_disk_thread(partial(self.deliver_from_disk, job))

    def push_from_disk(self, node: int, key: ChunkKey) -> bool:
        data = self._disk.read_borrowed(key, 0, key.stop) if self._disk else None
        return data is not None and len(data) == key.stop and self.push(node, data)

    def on_disk_thread(self, work: Callable[[], object]) -> None:
        self._busy.add(work)
        if self._threads < min(len(self._busy), _DISK_THREADS):
            self._threads += 1
            threading.Thread(target=self._serve_disk_jobs, name="disk-reader", daemon=True).start()
        self._disk_jobs.put(work)

    def _serve_disk_jobs(self) -> None:
        while True:
            work = self._disk_jobs.get()
            work()
            self._busy.discard(work)
            del work  # An idle thread must not keep chunks alive.

    def deliver_from_disk(self, job: Job) -> None:
        try:
            result = self._deliver(job)
        except Exception:
            log.exception("cannot read from the disk cache")
            result = DISK_FAILED
        job.done(result)

    def _deliver(self, job: Job) -> int:
        pieces: list[Bytes] = []
        size = 0
        for source, start, stop in job.parts:
            if isinstance(source, Buffer):
                piece: Bytes | None = source.data[start:stop]
            elif source is None:
                piece = os.pread(self._handoff, stop - start, start)
            elif self._disk and len(pieces) + 1 == len(job.parts):  # No further read will overwrite it.
                piece = self._disk.read_borrowed(source, start, stop)
            else:
                piece = self._disk.read(source, start, stop) if self._disk else None
            if piece is None or len(piece) != stop - start:
                return DISK_FAILED
            pieces.append(piece)
            size += stop - start
        if job.destination == COPY:
            return DELIVERED if os.pwritev(self._handoff, pieces, job.target) == size else CHUNK_LOST
        header = (
            wire.reply_header(job.target, size) if job.destination == ANSWER else wire.store(job.target, size)
        )
        try:
            os.writev(self._device(), [header, *pieces])
        except OSError:  # The request was withdrawn, the inode forgotten, or the filesystem unmounted.
            return DELIVERED if job.destination == ANSWER else CHUNK_LOST
        return DELIVERED
