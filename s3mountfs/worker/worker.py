"""Carries out the server's jobs. A worker decides nothing, so what is lost with one can be asked again."""

import asyncio
import pickle
import socket
import threading
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.shared.client import SharedCacheClient
from s3mountfs.cache.shared.origin import CachedOrigin
from s3mountfs.cache.shared.read import SharedRead
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done, Loop
from s3mountfs.ipc.jobs import ANSWER, DELIVERED, PUSH, WorkerSettings
from s3mountfs.ipc.link import Link
from s3mountfs.ipc.mailbox import Mailbox
from s3mountfs.model import MIB, ObjectRef, Priority, Version, new_tuple, pinned
from s3mountfs.store.http.download import BytesSink, Sink
from s3mountfs.store.http.s3 import Bucket, Terms
from s3mountfs.store.http.transport import Exchange, Transport
from s3mountfs.worker.batches import Batch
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
        self.loop, self._settings, self._mailbox = loop, settings, mailbox
        self._loop_thread = threading.get_ident()
        spare = min(_SPARE_MEMORY, settings.memory_limit // 8) // settings.workers
        self._pool = BufferPool(settings.chunk_size, spare)
        self._buffers: dict[int, Buffer] = {}
        self._transport = Transport(loop, settings.connections)
        self._buckets: dict[str, Bucket] = {}
        self._attempts: dict[int, Exchange] = {}
        self._url_tasks: set[asyncio.Task[None]] = set()
        self.batches: dict[int, Batch] = {}
        self.disk = self.writes = None
        if settings.cache_dir and settings.cache_limit != 0:
            self.disk = DiskCache(
                settings.cache_dir,
                settings.cache_limit,
                settings.endpoint,
                mount_id=settings.mount_id,
                is_checked=True,
            )
            self.writes = WriteQueue(loop, self.disk, settings.memory_limit, self._report_room)
        self.reads = Reads(loop, self.disk, handoff, self._receive_device, self._report_disk_stall)
        self._is_reporting = False
        jobs = (
            "route",
            "fetch",
            "share",
            "abort",
            "batch",
            "take_out",
            "read",
            "push_all",
            "write",
            "skip_write",
            "drop",
        )
        handlers = {name: getattr(self, name) for name in jobs}
        self.link = Link(loop, handlers, loop.stop)
        self._shared = None
        if settings.shared_write_limit:
            self._shared = SharedCacheClient(loop, self._transport, settings, self.link.send)
            handlers["shared_cache"] = self._shared.configure
        self.link.connect(server)

    def close(self) -> None:
        if self._shared:
            self._shared.flush()
        if self.disk and self.writes and self.writes.flush(_FLUSH_SECONDS):
            self.disk.close()

    # The jobs

    def route(self, pickled: bytes) -> None:
        route = pickle.loads(pickled)
        self._buckets[route.bucket] = (
            CachedOrigin(self._shared, route) if self._shared else Bucket(self._transport, route)
        )

    def fetch(
        self,
        attempt: int,
        bucket: str,
        key: str,
        known: tuple[Any, ...] | None,
        terms: tuple[Any, ...],
        chunks: list[tuple[int, int, int]],
        priority: int,
        force_admit: bool,
    ) -> None:
        """One GET for adjacent chunks, from the first byte that is missing. Without any, it is a probe."""
        ref, version = ObjectRef(bucket, key), _version_from(known) if known else None
        buffers = []
        for number, start, stop in chunks:
            buffer = self.buffer(number)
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
            return self.link.send(("ended", attempt, 0, None))
        if not bucket:
            task = self.loop.create_task(self._fetch_url(attempt, ref, version, start, stop, sink, terms[0]))
            self._url_tasks.add(task)
            return task.add_done_callback(self._url_tasks.discard)
        ended: Done[Version] = partial(self.report_end if buffers else self._report_probe, attempt)
        download = self._buckets[bucket].get(ref, version, start, stop, sink, Terms(*terms), ended)
        return self.adopt_attempt(attempt, download)

    def share(
        self, attempt: int, bucket: str, key: str, known: tuple[Any, ...], terms: tuple[Any, ...], start: int
    ) -> None:
        """See to it that the shared cache has the chunk at `start`."""
        origin, ended = self._buckets[bucket], partial(self.report_end, attempt)
        assert isinstance(origin, CachedOrigin)
        origin.fill(ObjectRef(bucket, key), _version_from(known), start, Terms(*terms), ended)

    def abort(self, attempt: int) -> None:
        if isinstance(download := self._attempts.get(attempt), SharedRead):
            download.cancel()
        elif download:
            self._transport.cancel(download)

    def read(self, number: int, destination: int, target: int, places: list[tuple[Any, int, int]]) -> None:
        """Each place is a range of a chunk with that number, of one with that key, or of the handoff file."""
        parts: list[Part] = []
        for place, start, stop in places:
            if isinstance(place, int):
                parts.append((buffer := self.buffer(place), start, stop))
                if destination != PUSH:
                    buffer.priority = Priority.DEMAND  # It is a guess no more.
            else:
                parts.append((place and _key_at(place), start, stop))
        self.reads.start(Job(destination, target, parts, partial(self._report_read, number, destination)))

    def push_all(self, jobs: list[tuple[int, int, list[tuple[Any, int, int]]]]) -> None:
        """Reads from the disk alone, each with its number and node."""

        def report(number: int, result: int) -> None:
            self.link.send_later(("delivered", number, result))

        pushes = []
        for number, node, places in jobs:
            parts: list[Part] = [(_key_at(place), start, stop) for place, start, stop in places]
            pushes.append(Job(PUSH, node, parts, partial(report, number)))
        self.reads.start_on_disk(pushes, partial(self.loop.call_soon_threadsafe, self.link.flush))

    def batch(
        self,
        number: int,
        bucket: str,
        files: list[tuple[int, str, str, int, int]],
        version_ids: dict[int, str],
        terms: tuple[Any, ...],
        connections: int,
        priority: int,
    ) -> None:
        batch = Batch(self, number, self._buckets[bucket], Terms(*terms), connections, _PRIORITIES[priority])
        self.batches[number] = batch
        batch.start(files, version_ids)

    def take_out(self, batch: int, number: int) -> None:
        if batch in self.batches:
            self.batches[batch].take_out(number)

    def write(self, number: int, force_admit: bool) -> None:
        """Offer a chunk to the disk once more, as one that is wanted."""
        buffer = self.buffer(number)
        buffer.priority, buffer.force_admit = Priority.DEMAND, force_admit
        self._queue_write(buffer)

    def skip_write(self, number: int) -> None:
        if self.writes:
            self.writes.withdraw(self.buffer(number))

    def drop(self, number: int) -> None:
        buffer = self._buffers.pop(number, None)
        if buffer:
            buffer.is_lost = True
            buffer.wake()

    # What batches need

    def buffer(self, number: int) -> Buffer:
        """A read may name a chunk while its fetch still waits in the server."""
        return self._buffers.get(number) or self._buffers.setdefault(number, Buffer(number, self._pool))

    def whole_buffer(self, number: int, key: ChunkKey, data: bytes, priority: Priority) -> Buffer:
        buffer = Buffer(number, self._pool)
        buffer.key, buffer.data, buffer.filled, buffer.priority = key, memoryview(data), len(data), priority
        return buffer

    def keep(self, buffer: Buffer, *, is_written: bool) -> None:
        """The server is about to hear of this chunk."""
        self._buffers[buffer.number] = buffer
        if not is_written:
            self._queue_write(buffer)

    def adopt_attempt(self, attempt: int, exchange: Exchange) -> None:
        exchange.on_stall = partial(self._report_stall, attempt)
        self._attempts[attempt] = exchange

    def complete(self, buffer: Buffer, key: ChunkKey, data: bytes, priority: Priority) -> None:
        """Unless a hedge was quicker."""
        if buffer.filled < len(data):
            buffer.key, buffer.data, buffer.filled = key, memoryview(data), len(data)
            buffer.priority = min(buffer.priority, priority)
            buffer.wake()
            self._on_arrival(buffer)

    # Results

    def _on_arrival(self, buffer: Buffer) -> None:
        if not buffer.is_lost:
            self.link.send(("arrived", buffer.number))
            self._queue_write(buffer)

    def _queue_write(self, buffer: Buffer) -> None:
        if self.writes:
            self.writes.put([buffer], self.report_written)

    def _found(self, attempt: int, version: Version) -> None:
        self.link.send(("found", attempt, tuple(version)))

    def _report_probe(self, attempt: int, outcome: Version | Exception) -> None:
        if isinstance(outcome, Version):
            self._found(attempt, outcome)
        self.report_end(attempt, outcome)

    def _report_stall(self, attempt: int, seconds: float) -> None:
        self.link.send(("stalled", attempt, seconds))

    def report_end(self, attempt: int, outcome: object, received: int = 0) -> None:
        if exchange := self._attempts.pop(attempt, None):
            received = received or exchange.received
        if isinstance(outcome, Exception) and not isinstance(outcome, StoreError):
            raise outcome
        failure = pickle.dumps(outcome) if isinstance(outcome, Exception) else None
        self.link.send(("ended", attempt, received, failure))

    def _report_disk_stall(self) -> None:
        if self.disk:
            self.disk.note_stall()
            self.link.send(("disk_stalled",))

    def _report_room(self, room: int) -> None:
        self.link.send(("room", room))

    def report_written(self, written: Written) -> None:
        self.link.send(("written", written))

    def _report_read(self, job: int, destination: int, result: int) -> None:
        """Nobody waits to hear of an answer that the kernel has, so such reports are gathered."""
        message = ("delivered", job, result)
        if destination == ANSWER and result == DELIVERED:
            self.link.send_later(message)
            if not self._is_reporting:
                self._is_reporting = True
                self.loop.call_soon_threadsafe(self.loop.call_later, _REPORT_SECONDS, self._send_reports)
        elif threading.get_ident() == self._loop_thread:
            self.link.send(message)
        else:
            self.loop.call_soon_threadsafe(self.link.send, message)

    def _send_reports(self) -> None:
        self._is_reporting = False
        self.link.flush()

    def _receive_device(self) -> int:
        """The supervisor sends it before the server can hear from the kernel."""
        message = self._mailbox.receive()
        assert message is not None
        return message.descriptors[0]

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
            return self.report_end(attempt, failure)
        if isinstance(sink, BytesSink):
            self._found(attempt, version)
        return self.report_end(attempt, version, min(stop, version.size) - start)


def _version_from(known: tuple[Any, ...]) -> Version:
    return Version(*known) if len(known) == 4 else pinned(Version(*known[:4]), known[4])


def _key_at(place: tuple[Any, ...]) -> ChunkKey:
    return new_tuple(ChunkKey, (new_tuple(ObjectRef, place[:2]), *place[2:]))
