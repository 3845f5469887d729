"""Gathers the parts of a read from memory and the disk, and delivers them."""

import logging
import os
import threading
from collections.abc import Callable
from functools import partial

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.disk import DiskCache
from s3mountfs.eventloop import Loop
from s3mountfs.fuse import wire
from s3mountfs.ipc.jobs import ANSWER, CHUNK_LOST, COPY, DELIVERED, DISK_FAILED
from s3mountfs.model import Bytes
from s3mountfs.threads import DiskThreads
from s3mountfs.worker.buffers import Buffer

log = logging.getLogger(__name__)
Part = tuple[Buffer | ChunkKey | None, int, int]
"""A range of a chunk in memory, of one on the disk, or of the handoff file."""
_AfterJobs = Callable[[], object]
_DISK_THREADS = 4
_DISK_PATIENCE = 2.0
_WATCH_SECONDS = 0.25


class Job:
    __slots__ = ("destination", "done", "parts", "target")

    def __init__(
        self, destination: int, target: int, parts: list[Part], done: Callable[[int], object]
    ) -> None:
        """`target` is the request, the node or the offset in the handoff file. Any thread may call `done`."""
        self.destination, self.target, self.parts, self.done = destination, target, parts, done


class Reads:
    def __init__(
        self,
        loop: Loop,
        disk: DiskCache | None,
        handoff: int,
        get_device: Callable[[], int],
        on_stall: Callable[[], None],
    ) -> None:
        self.device: int | None = None
        self._loop, self._disk, self._handoff = loop, disk, handoff
        self._get_device, self._on_stall = get_device, on_stall
        self._device_lock = threading.Lock()
        self._threads = DiskThreads("disk-reader", _DISK_PATIENCE, _DISK_THREADS)
        self._awaiting_disk: dict[Job, bool] = {}
        """Whoever takes a job out ends it. So a read that comes back after a stall delivers nothing."""
        self._unfinished: dict[int, _AfterJobs] = {}
        """For each list of jobs that the threads have been given, by its id."""
        self._is_watching = False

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
        if needs_disk:
            return self.start_on_disk([job], lambda: None)
        job.done(self._deliver(job, self._gather(job)))
        return None

    def start_on_disk(self, jobs: list[Job], after: _AfterJobs) -> None:
        """One thread does all the jobs. Any thread may call `after`, whenever some of them are done."""
        self._awaiting_disk.update(dict.fromkeys(jobs, True))
        self._unfinished[id(jobs)] = after
        if self._threads.is_stalled or not self._threads.try_start(partial(self._read_disk, jobs, after)):
            self._give_up_on_disk()
            del self._unfinished[id(jobs)]
        elif not self._is_watching:
            self._is_watching = True
            self._loop.call_later(_WATCH_SECONDS, self._watch_disk)

    def withdraw(self, job: Job) -> bool:
        """False if it is too late."""
        return self._awaiting_disk.pop(job, False)

    def _watch_disk(self) -> None:
        if self._threads.is_stalled:
            self._give_up_on_disk()
        self._is_watching = bool(self._unfinished)
        if self._is_watching:
            self._loop.call_later(_WATCH_SECONDS, self._watch_disk)

    def _give_up_on_disk(self) -> None:
        self._on_stall()
        for job in list(self._awaiting_disk):
            if self.withdraw(job):
                job.done(DISK_FAILED)
        for after in list(self._unfinished.values()):
            after()

    def _read_disk(self, jobs: list[Job], after: _AfterJobs) -> None:
        for job in jobs:
            is_ours, result = False, DISK_FAILED
            try:
                pieces = self._gather(job) if job in self._awaiting_disk else None
                if is_ours := self.withdraw(job):
                    result = self._deliver(job, pieces)
            except Exception:
                log.exception("cannot read from the disk cache")
            if is_ours or self.withdraw(job):
                job.done(result)
        after()
        del self._unfinished[id(jobs)]

    def _gather(self, job: Job) -> list[Bytes] | None:
        pieces: list[Bytes] = []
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
                return None
            pieces.append(piece)
        return pieces

    def _deliver(self, job: Job, pieces: list[Bytes] | None) -> int:
        if pieces is None:
            return DISK_FAILED
        size = sum(map(len, pieces))
        if job.destination == COPY:
            return DELIVERED if os.pwritev(self._handoff, pieces, job.target) == size else CHUNK_LOST
        header = wire.reply_header if job.destination == ANSWER else wire.store
        try:
            os.writev(self._device(), [header(job.target, size), *pieces])
        except OSError:  # The request was withdrawn, the inode forgotten, or the filesystem unmounted.
            return DELIVERED if job.destination == ANSWER else CHUNK_LOST
        return DELIVERED
