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
    __slots__ = ("destination", "number", "parts", "target")

    def __init__(self, number: int, destination: int, target: int, parts: list[Part]) -> None:
        """`target` is the kernel's request, the node, or the offset in the handoff file."""
        self.number, self.destination, self.target, self.parts = number, destination, target, parts


class Reads:
    def __init__(
        self,
        disk: DiskCache | None,
        handoff: int,
        on_done: Callable[[Job, int], None],
        get_device: Callable[[], int],
    ) -> None:
        """`on_done` may be called on any thread."""
        self.device: int | None = None
        self._disk, self._handoff, self._on_done, self._get_device = disk, handoff, on_done, get_device
        self._disk_jobs: SimpleQueue[Job] = SimpleQueue()
        self._threads = 0
        self._busy: set[Job] = set()

    def start(self, job: Job) -> None:
        """Called again whenever a chunk that it waits for has grown."""
        needs_disk = False
        for source, _, stop in job.parts:
            if not isinstance(source, Buffer):
                needs_disk |= source is not None
            elif source.filled < stop:
                if source.is_lost:
                    return self._on_done(job, CHUNK_LOST)
                return source.waiting.append(partial(self.start, job))
        if self.device is None and job.destination != COPY:
            self.device = self._get_device()
        if not needs_disk:
            return self._on_done(job, self._deliver(job))
        self._busy.add(job)
        if self._threads < min(len(self._busy), _DISK_THREADS):
            self._threads += 1
            threading.Thread(target=self._read_from_disk, name="disk-reader", daemon=True).start()
        return self._disk_jobs.put(job)

    def _read_from_disk(self) -> None:
        while True:
            job = self._disk_jobs.get()
            try:
                result = self._deliver(job)
            except Exception:
                log.exception("cannot read from the disk cache")
                result = DISK_FAILED
            self._busy.discard(job)
            self._on_done(job, result)
            del job  # An idle thread must not keep chunks alive.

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
        assert self.device is not None
        header = (
            wire.reply_header(job.target, size) if job.destination == ANSWER else wire.store(job.target, size)
        )
        try:
            os.writev(self.device, [header, *pieces])
        except OSError:  # The request was withdrawn, the inode forgotten, or the filesystem unmounted.
            return DELIVERED if job.destination == ANSWER else CHUNK_LOST
        return DELIVERED
