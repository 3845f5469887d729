"""Carries out the server's jobs. A worker decides nothing, so what is lost with one can be asked again."""

import asyncio
import pickle
import socket
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.disk import DiskCache
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done, Loop
from s3mountfs.ipc.jobs import ANSWER, DELIVERED, PUSH, WorkerSettings
from s3mountfs.ipc.link import Link
from s3mountfs.ipc.mailbox import Mailbox
from s3mountfs.model import MIB, ObjectRef, Priority, Version, Wording
from s3mountfs.store.http.download import BytesSink, Download, Sink
from s3mountfs.store.http.s3 import Bucket, Terms
from s3mountfs.store.http.transport import Transport
from s3mountfs.worker.buffers import Buffer, BufferPool
from s3mountfs.worker.reads import Job, Part, Reads
from s3mountfs.worker.splitter import ChunkSplitter
from s3mountfs.worker.write_queue import WriteQueue, Written

if TYPE_CHECKING:
    from s3mountfs.store.urls.reader import UrlReader

_PRIORITIES = tuple(Priority)
_SPARE_MEMORY = 64 * MIB
_REPORT_SECONDS = 0.01
_FLUSH_SECONDS = 30.0


class Worker:
    def __init__(
        self, loop: Loop, settings: WorkerSettings, server: socket.socket, handoff: int, mailbox: Mailbox
    ) -> None:
        Wording.scheme = settings.scheme
        self._loop, self._settings, self._mailbox = loop, settings, mailbox
        self._loop_thread = threading.get_ident()
        spare = min(_SPARE_MEMORY, settings.memory_limit // 8) // settings.workers
        self._pool = BufferPool(settings.chunk_size, spare)
        self._buffers: dict[int, Buffer] = {}
        self._transport = Transport(loop, settings.connections)
        self._buckets: dict[str, Bucket] = {}
        self._downloads: dict[int, Download] = {}
        self._url_tasks: set[asyncio.Task[None]] = set()
        self._disk = self._writes = None
        if settings.cache_dir and settings.cache_limit:
            self._disk = DiskCache(settings.cache_dir, settings.cache_limit, settings.endpoint)
            self._writes = WriteQueue(self._disk, settings.memory_limit, self._report_written)
        self.reads = Reads(self._disk, handoff, self._report_read, self._receive_device)
        self._is_reporting = False
        jobs: list[Callable[..., None]] = [
            self.route,
            self.fetch,
            self.abort,
            self.read,
            self.write,
            self.skip_write,
            self.drop,
        ]
        self._link = Link(loop, {job.__name__: job for job in jobs}, loop.stop)
        self._link.connect(server)

    def close(self) -> None:
        if self._disk and self._writes:
            self._writes.close(_FLUSH_SECONDS)
            self._disk.close()

    # The jobs

    def route(self, pickled: bytes) -> None:
        route = pickle.loads(pickled)
        self._buckets[route.bucket] = Bucket(self._transport, route)

    def fetch(
        self,
        attempt: int,
        bucket: str,
        key: str,
        known: tuple[int, str, int, bool] | None,
        terms: tuple[Any, ...],
        chunks: list[tuple[int, int, int]],
        priority: int,
        force_admit: bool,
    ) -> None:
        """One GET for adjacent chunks, from the first byte that is missing. Without any, it is a probe."""
        ref, version = ObjectRef(bucket, key), known and Version(*known)
        buffers = []
        for number, start, stop in chunks:
            buffer = self._buffer(number)
            if buffer.filled < stop - start:
                buffer.key = ChunkKey(ref, version.etag if version else "", start, stop)
                buffer.priority, buffer.force_admit = min(buffer.priority, _PRIORITIES[priority]), force_admit
                buffers.append(buffer)
        sink: Sink
        if buffers:
            start, stop = buffers[0].key.start + buffers[0].filled, buffers[-1].key.stop
            sink = ChunkSplitter(
                buffers, self._on_arrival, None if version else partial(self._found, attempt)
            )
        elif version is None:
            start, stop, sink = 0, 1, BytesSink(0, 1, None)
        else:
            return self._link.send(("ended", attempt, 0, None))
        if not bucket:
            task = self._loop.create_task(self._fetch_url(attempt, ref, version, start, stop, sink, terms[0]))
            self._url_tasks.add(task)
            return task.add_done_callback(self._url_tasks.discard)
        ended: Done[Version] = partial(self._report_end, attempt)
        download = self._buckets[bucket].get(ref, version, start, stop, sink, Terms(*terms), ended)
        download.on_stall = partial(self._report_stall, attempt)
        self._downloads[attempt] = download
        return None

    def abort(self, attempt: int) -> None:
        if download := self._downloads.get(attempt):
            self._transport.cancel(download)

    def read(self, number: int, destination: int, target: int, places: list[tuple[Any, int, int]]) -> None:
        """Each place is a range of a chunk with that number, of one with that key, or of the handoff file."""
        parts: list[Part] = []
        for place, start, stop in places:
            if isinstance(place, int):
                parts.append((buffer := self._buffer(place), start, stop))
                if destination != PUSH:
                    buffer.priority = Priority.DEMAND  # It is a guess no more.
            else:
                parts.append((place and ChunkKey(ObjectRef(*place[:2]), *place[2:]), start, stop))
        self.reads.start(Job(number, destination, target, parts))

    def write(self, number: int, force_admit: bool) -> None:
        """Offer a chunk to the disk once more, as one that is wanted."""
        buffer = self._buffer(number)
        buffer.priority, buffer.force_admit = Priority.DEMAND, force_admit
        if self._writes and not buffer.will_be_written:
            self._writes.put(buffer)

    def skip_write(self, number: int) -> None:
        if self._writes:
            self._writes.withdraw(self._buffer(number))

    def drop(self, number: int) -> None:
        buffer = self._buffers.pop(number, None)
        if buffer:
            buffer.is_lost = True
            buffer.wake()

    # Their results

    def _on_arrival(self, buffer: Buffer) -> None:
        if buffer.is_lost:
            return
        self._link.send(("arrived", buffer.number))
        if self._writes:
            self._writes.put(buffer)

    def _found(self, attempt: int, version: Version) -> None:
        self._link.send(("found", attempt, tuple(version)))

    def _report_stall(self, attempt: int, seconds: float) -> None:
        self._link.send(("stalled", attempt, seconds))

    def _report_end(self, attempt: int, outcome: Version | Exception, received: int = 0) -> None:
        if download := self._downloads.pop(attempt, None):
            received = download.received
        if isinstance(outcome, Exception) and not isinstance(outcome, StoreError):
            raise outcome
        failure = pickle.dumps(outcome) if isinstance(outcome, Exception) else None
        self._link.send(("ended", attempt, received, failure))

    def _report_written(self, written: Written) -> None:
        assert self._disk is not None
        self._loop.call_soon_threadsafe(self._link.send, ("written", written, self._disk.room()))

    def _report_read(self, job: Job, result: int) -> None:
        """Nobody waits to hear of an answer that the kernel has, so such reports are gathered."""
        message = ("delivered", job.number, result)
        if job.destination == ANSWER and result == DELIVERED:
            self._link.send_later(message)
            if not self._is_reporting:
                self._is_reporting = True
                self._loop.call_soon_threadsafe(self._loop.call_later, _REPORT_SECONDS, self._send_reports)
        elif threading.get_ident() == self._loop_thread:
            self._link.send(message)
        else:
            self._loop.call_soon_threadsafe(self._link.send, message)

    def _send_reports(self) -> None:
        self._is_reporting = False
        self._link.flush()

    def _buffer(self, number: int) -> Buffer:
        """A read may name a chunk while its fetch still waits in the server."""
        return self._buffers.get(number) or self._buffers.setdefault(number, Buffer(number, self._pool))

    def _receive_device(self) -> int:
        """The supervisor sends it before the server can hear from the kernel."""
        letter = self._mailbox.receive()
        assert letter is not None
        return letter.descriptors[0]

    @cached_property
    def _urls(self) -> "UrlReader":
        from s3mountfs.store.urls.reader import UrlReader  # Few mounts need it.

        return UrlReader(self._transport, self._settings.ca_bundle, self._settings.cache_dir)

    async def _fetch_url(
        self,
        attempt: int,
        ref: ObjectRef,
        known: Version | None,
        start: int,
        stop: int,
        sink: Sink,
        timeout: float,
    ) -> None:
        try:
            version = await self._urls.get(ref, known, start, stop, sink, timeout)
        except StoreError as failure:
            return self._report_end(attempt, failure)
        if isinstance(sink, BytesSink):
            self._found(attempt, version)
        return self._report_end(attempt, version, min(stop, version.size) - start)
