"""Gets a range of an object to where it is wanted, by way of the workers that hold its chunks.

Usually one worker has all of them, or they are on the disk, and that worker answers the kernel itself. The
job is sent at once, and waits in the worker for any bytes that are still on their way.

Otherwise each worker copies its part to the handoff file. One of them then answers from there, or the server
takes the bytes out, for a parser or for the fusepy driver.
"""

import itertools
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from s3mountfs.cache.access import AccessChecks
from s3mountfs.cache.batches import Batches
from s3mountfs.cache.chunk import ChunkKey, block_keys, chunk_keys
from s3mountfs.cache.fetch import Fetcher
from s3mountfs.cache.handoff import Handoff
from s3mountfs.cache.messages import Delivery, Destination, Part, ReadReports
from s3mountfs.cache.table import Chunk, ChunkTable
from s3mountfs.cache.workers import Workers
from s3mountfs.eventloop import Done
from s3mountfs.ipc.state import MOST_DEATHS
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, ObjectRef, Version
from s3mountfs.store.runtime.scheduler import Scheduler

_PUSHES_AT_ONCE = 16
_OnDelivery = Callable[[Any, Delivery], None]


class Waiter(Protocol):
    """Hears when a read begins to wait for the store, and when it has ended."""

    def begin(self) -> None: ...

    def end(self) -> None: ...


@dataclass(slots=True, eq=False)
class Read:
    """A range that is not empty, lies within the object, and is no longer than REQUEST_SIZE."""

    ref: ObjectRef
    version: Version
    start: int
    stop: int
    request: int
    """The kernel's request. A worker answers it, and `done` gets None. With 0, `done` gets the bytes."""
    done: Done[Any]
    in_blocks: Container[int] = ()
    """Of the chunks that start at these offsets, only the blocks that it touches are fetched."""
    waiter: Waiter | None = None
    chunks: list[Chunk] = field(default_factory=list)
    result: Delivery = "delivered"
    """The worst result among its jobs."""
    slot: int | None = None
    copies: int = 0
    deaths: int = 0
    has_waited: bool = False

    def note_wait(self) -> None:
        if self.waiter and not self.has_waited:
            self.has_waited = True
            self.waiter.begin()

    def finish(self, outcome: bytes | Exception | None) -> None:
        if self.waiter and self.has_waited:
            self.waiter.end()
        self.done(outcome)


class Reads(ReadReports):
    def __init__(
        self,
        scheduler: Scheduler,
        workers: Workers,
        table: ChunkTable,
        fetcher: Fetcher,
        batches: Batches,
        access: AccessChecks,
        handoff: Handoff,
        metrics: Metrics,
    ) -> None:
        self._scheduler, self._workers, self._table, self._fetcher = scheduler, workers, table, fetcher
        self._batches, self._access, self._handoff, self._metrics = batches, access, handoff, metrics
        self._chunk_size = fetcher.chunk_size
        self._turns, self._numbers = itertools.cycle(range(len(workers.jobs))), itertools.count(1)
        self._disk_pushes: list[tuple[int, list[Part], _OnDelivery]] = []
        self._jobs: dict[int, tuple[int, _OnDelivery, Read | int]] = {}
        """The worker, what to call with the result, and the read or the node that it is for."""

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    def serve(self, read: Read, is_first_try: bool = True) -> None:
        table, fetcher, metrics = self._table, self._fetcher, self._metrics
        start, stop = read.start, read.stop
        trusts_disk, read.result, read.chunks = read.result != "disk failed", "delivered", []
        keys = chunk_keys(read.ref, read.version, start, stop, self._chunk_size)
        if keys[0] in table.batched:
            self._batches.take_out(keys[0], partial(self.serve, read, is_first_try))
            return
        if read.in_blocks:
            keys = [part for key in keys for part in self._chunk_or_blocks(key, read, trusts_disk)]
        stored = self._access.find(table.absent(keys), read.version) if trusts_disk else {}
        for cached in stored.values():
            if not self._access.allows(cached):
                fetcher.start_demanded()
                read.note_wait()
                self._access.check(cached, DEMAND, partial(self._access_checked, read, is_first_try))
                return
        if stored and len(keys) == 1 and read.request:  # The usual read of a later epoch.
            metrics.disk_hits += is_first_try
            worker = next(self._turns)
            self._send(
                worker, "reply", read.request, [_part(keys[0], None, start, stop)], self._answered, read
            )
            table.note_read(keys[0], None, stop - start)
            return
        found: list[tuple[Chunk | None, Part]] = []
        for key in keys:
            chunk = table.find(key) or (None if key in stored else fetcher.demand(key, read.version, stop))
            found.append((chunk, _part(key, chunk, start, stop)))
            if chunk is None:
                metrics.disk_hits += is_first_try
                continue
            read.chunks.append(chunk)
            if chunk.fetch is None:
                metrics.memory_hits += is_first_try
            else:
                metrics.misses += is_first_try
                read.note_wait()
        self._dispatch(read, found)
        # Only now, because either may evict a chunk that the jobs name.
        for key, (chunk, (_, low, high)) in zip(keys, found, strict=True):
            self._note_read(key, chunk, high - low)
        fetcher.start_demanded()

    def push(
        self, ref: ObjectRef, version: Version, start: int, stop: int, node: int, done: _OnDelivery
    ) -> bool:
        """Fill an inode's page cache with a range that one worker has at hand. False if none has."""
        keys = self.keys_held(ref, version, start, stop)
        stored, parts, worker = self._access.find(self._table.absent(keys), version), [], None
        for key in keys:
            if (chunk := self._table.find(key)) is not None:
                if chunk.fetch is not None or worker not in (chunk.worker, None):
                    return False
                worker = chunk.worker
            elif key not in stored or not self._access.allows(stored[key]):
                return False
            parts.append(_part(key, chunk, start, stop))
        if worker is not None:
            self._send(worker, "page cache", node, parts, done, node)
            return True
        if not self._disk_pushes:
            self._workers.loop.call_soon(self._send_disk_pushes)
        self._disk_pushes.append((node, parts, done))
        return True

    def note_pushed_read(self, ref: ObjectRef, version: Version, start: int, stop: int) -> None:
        """A reader is about to find the range in the page cache."""
        for key in self.keys_held(ref, version, start, stop):
            self._metrics.memory_hits += 1
            self._note_read(key, self._table.find(key), min(stop, key.stop) - max(start, key.start))

    def keys_held(self, ref: ObjectRef, version: Version, start: int, stop: int) -> list[ChunkKey]:
        """The chunks of the range, or blocks where it takes only part of a chunk that is not cached."""
        chunks = chunk_keys(ref, version, start, stop, self._chunk_size)
        if len(chunks) == 1 and self._table.find(chunks[0]):
            return chunks
        keys = []
        for key in chunks:
            is_whole = (start <= key.start and key.stop <= stop) or self._is_cached(key, trusts_disk=True)
            keys += [key] if is_whole else block_keys(key, start, stop)
        return keys

    def delivered(self, job: int, result: Delivery) -> None:
        _, done, subject = self._jobs.pop(job)
        done(subject, result)

    def sent_to(self, worker: int) -> list[int]:
        return [job for job, (owner, _, _) in self._jobs.items() if owner == worker]

    def lose(self, jobs: list[int]) -> None:
        for subject in {self._jobs[job][2] for job in jobs}:
            if isinstance(subject, Read):
                subject.deaths += 1
        for job in jobs:
            self.delivered(job, "chunk lost")

    def _note_read(self, key: ChunkKey, chunk: Chunk | None, count: int) -> None:
        self._table.note_read(key, chunk, count)
        if chunk is not None and chunk.fetch is not None:
            self._scheduler.promote(chunk.fetch)

    def _access_checked(self, read: Read, is_first_try: bool, outcome: bool | Exception) -> None:
        if isinstance(outcome, Exception):
            read.finish(outcome)
        else:
            read.result = "delivered" if outcome else "disk failed"
            self.serve(read, is_first_try)

    def _is_cached(self, key: ChunkKey, trusts_disk: bool) -> bool:
        return self._table.find(key) is not None or (trusts_disk and not self._access.not_on_disk([key]))

    def _chunk_or_blocks(self, key: ChunkKey, read: Read, trusts_disk: bool) -> list[ChunkKey]:
        if key.start not in read.in_blocks or self._is_cached(key, trusts_disk):
            return [key]
        self._fetcher.demand_blocks(blocks := block_keys(key, read.start, read.stop), read.version)
        return blocks

    def _dispatch(self, read: Read, found: list[tuple[Chunk | None, Part]]) -> None:
        holders = {chunk.worker for chunk in read.chunks}
        if read.request and len(holders) <= 1:
            parts = [part for _, part in found]
            self._send(holders.pop() if holders else None, "reply", read.request, parts, self._answered, read)
            return
        offset = read.slot = self._handoff.take()
        for worker, group in itertools.groupby(found, lambda each: each[0].worker if each[0] else None):
            parts = [part for _, part in group]
            read.copies += 1
            self._send(worker, "handoff", offset, parts, self._copied, read)
            offset += sum(high - low for _, low, high in parts)

    def _send(
        self,
        worker: int | None,
        to: Destination,
        target: int,
        parts: list[Part],
        done: _OnDelivery,
        subject: Read | int,
    ) -> None:
        worker = next(self._turns) if worker is None else worker
        self._jobs[job := next(self._numbers)] = worker, done, subject
        self._workers.jobs[worker].read(job, to, target, parts)

    def _send_disk_pushes(self) -> None:
        """Send the pushes in groups, since waking a disk thread costs as much as a small read."""
        pushes, self._disk_pushes = self._disk_pushes, []
        for first in range(0, len(pushes), _PUSHES_AT_ONCE):
            worker, jobs = next(self._turns), []
            for node, parts, done in pushes[first : first + _PUSHES_AT_ONCE]:
                self._jobs[job := next(self._numbers)] = worker, done, node
                jobs.append((job, node, parts))
            self._workers.jobs[worker].push_from_disk(jobs)

    def _copied(self, read: Read, result: Delivery) -> None:
        read.copies -= 1
        if read.result == "delivered" or result == "disk failed":
            read.result = result
        if read.copies:
            return
        assert read.slot is not None
        size = read.stop - read.start
        if read.result != "delivered":
            self._answered(read, read.result)
        elif read.request:
            self._send(
                None, "reply", read.request, [(None, read.slot, read.slot + size)], self._answered, read
            )
        else:
            self._answered(read, "delivered", self._handoff.read(read.slot, size))

    def _answered(self, read: Read, result: Delivery, data: bytes | None = None) -> None:
        if read.slot is not None:
            self._handoff.give_back(read.slot, read.stop - read.start)
        read.slot, read.result = None, result
        if result == "delivered":
            read.finish(data)
        elif error := next((chunk.error for chunk in read.chunks if chunk.error), None):
            read.finish(error)
        elif read.deaths >= MOST_DEATHS:
            read.finish(self._workers.died_over(read.ref, read.deaths))
        else:
            self.serve(read, is_first_try=False)


def _part(key: ChunkKey, chunk: Chunk | None, start: int, stop: int) -> Part:
    (bucket, name), etag, first, last = key
    source = chunk.number if chunk else (bucket, name, etag, first, last)
    return source, max(start - first, 0), min(stop, last) - first
