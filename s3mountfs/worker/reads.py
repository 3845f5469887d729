"""Gathers the parts of a read from memory and the disk, and delivers them."""

import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.messages import Delivery, Destination, Part, ReadJobs, Reports, StoredChunk
from s3mountfs.eventloop import Loop
from s3mountfs.fuse import wire
from s3mountfs.ipc.link import Link
from s3mountfs.model import Bytes, ObjectRef, Priority, new_tuple
from s3mountfs.threads import DiskThreads
from s3mountfs.worker.buffers import Buffer
from s3mountfs.worker.chunks import Chunks

log = logging.getLogger(__name__)
Source = Buffer | ChunkKey | None
"""A chunk in memory, one on the disk, or the handoff file."""
_AfterJobs = Callable[[], object]
_DISK_THREADS = 4
_DISK_PATIENCE = 2.0
_WATCH_SECONDS = 0.25
_REPORT_SECONDS = 0.01


@dataclass(slots=True, eq=False)
class Job:
    destination: Destination
    target: int
    parts: list[tuple[Source, int, int]]
    done: Callable[[Delivery], object]
    """Any thread may call it."""


class Reads(ReadJobs):
    def __init__(
        self,
        loop: Loop,
        chunks: Chunks,
        disk: DiskCache | None,
        handoff: int,
        device: Callable[[], int],
        link: Link[Reports],
    ) -> None:
        self._loop, self._chunks, self._disk, self._link = loop, chunks, disk, link
        self._handoff, self._device, self._loop_thread = handoff, device, threading.get_ident()
        self._threads = DiskThreads("disk-reader", _DISK_PATIENCE, _DISK_THREADS)
        self._awaiting_disk: dict[Job, bool] = {}
        """Whoever takes a job out ends it. So a read that comes back after a stall delivers nothing."""
        self._unfinished: dict[int, _AfterJobs] = {}
        """For each list of jobs that the threads have been given, by its id."""
        self._is_watching = self._will_report = False

    def read(self, job: int, destination: Destination, target: int, parts: list[Part]) -> None:
        sources = self._sources(parts)
        for source, _, _ in sources if destination != "page cache" else ():
            if isinstance(source, Buffer):
                source.priority = Priority.DEMAND  # For the disk, which admits prefetches less readily.
        self._start(Job(destination, target, sources, partial(self._report, job, destination)))

    def push_from_disk(self, jobs: list[tuple[int, int, list[Part]]]) -> None:
        report = self._link.send_later.delivered
        pushes = [
            Job("page cache", node, self._sources(parts), partial(report, job)) for job, node, parts in jobs
        ]
        self.start_on_disk(pushes, partial(self._loop.call_soon_threadsafe, self._link.flush))

    def push(self, node: int, data: bytes) -> bool:
        try:
            return os.writev(self._device(), (wire.store(node, len(data)), data)) > 0
        except OSError:
            return False

    def _sources(self, parts: list[Part]) -> list[tuple[Source, int, int]]:
        return [
            (self._chunks.buffer(at) if isinstance(at, int) else at and _key_of(at), start, stop)
            for at, start, stop in parts
        ]

    def _report(self, job: int, destination: Destination, result: Delivery) -> None:
        """Nobody waits to hear of an answer that the kernel has, so such reports are gathered."""
        self._link.send_later.delivered(job, result)
        if destination == "reply" and result == "delivered":
            if not self._will_report:
                self._will_report = True
                self._loop.call_soon_threadsafe(self._loop.call_later, _REPORT_SECONDS, self._send_reports)
        elif threading.get_ident() == self._loop_thread:
            self._link.flush_soon()
        else:
            self._loop.call_soon_threadsafe(self._link.flush)

    def _send_reports(self) -> None:
        self._will_report = False
        self._link.flush()

    def _start(self, job: Job) -> None:
        """Called again whenever a chunk that it waits for has grown."""
        needs_disk = False
        for source, _, stop in job.parts:
            if not isinstance(source, Buffer):
                needs_disk |= source is not None
            elif source.filled < stop:
                if source.is_lost:
                    job.done("chunk lost")
                    return None
                return source.waiting.append(partial(self._start, job))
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
        """Cancel a read of the disk. False if the job has ended, or is being delivered."""
        return self._awaiting_disk.pop(job, False)

    def _watch_disk(self) -> None:
        if self._threads.is_stalled:
            self._give_up_on_disk()
        self._is_watching = bool(self._unfinished)
        if self._is_watching:
            self._loop.call_later(_WATCH_SECONDS, self._watch_disk)

    def _give_up_on_disk(self) -> None:
        if self._disk:
            self._disk.note_stall()
        self._link.send.disk_stalled()
        for job in list(self._awaiting_disk):
            if self.withdraw(job):
                job.done("disk failed")
        for after in list(self._unfinished.values()):
            after()

    def _read_disk(self, jobs: list[Job], after: _AfterJobs) -> None:
        for job in jobs:
            result: Delivery = "disk failed"
            is_ours = False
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

    def _deliver(self, job: Job, pieces: list[Bytes] | None) -> Delivery:
        if pieces is None:
            return "disk failed"
        size = sum(map(len, pieces))
        if job.destination == "handoff":
            return "delivered" if os.pwritev(self._handoff, pieces, job.target) == size else "chunk lost"
        header = wire.reply_header if job.destination == "reply" else wire.store
        try:
            os.writev(self._device(), [header(job.target, size), *pieces])
        except OSError:  # The request was withdrawn, the inode forgotten, or the filesystem unmounted.
            return "delivered" if job.destination == "reply" else "chunk lost"
        return "delivered"


def _key_of(chunk: StoredChunk) -> ChunkKey:
    return new_tuple(ChunkKey, (new_tuple(ObjectRef, chunk[:2]), *chunk[2:]))
