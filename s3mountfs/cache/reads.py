"""Gets a range of an object to where it is wanted, by way of the workers that hold its chunks.

Usually one worker has all of them, or they are on the disk, and that worker answers the kernel itself. The
job is sent at once, and waits in the worker for any bytes that are still on their way.

Otherwise each worker copies its part to a slot of the handoff file, which is shared memory. One of them then
answers from there, or the server takes the bytes out, for a parser or for the fusepy driver.
"""

import ctypes
import itertools
import os
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from s3mountfs.cache.chunk import REQUEST_SIZE, ChunkKey, block_keys, chunk_keys
from s3mountfs.cache.memory import Chunk
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done, Loop
from s3mountfs.ipc.jobs import ANSWER, CHUNK_LOST, COPY, DELIVERED, DISK_FAILED, MOST_DEATHS, PUSH
from s3mountfs.ipc.link import Link
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, MIB, ObjectRef, Version

if TYPE_CHECKING:
    from s3mountfs.cache.chunks import ChunkCache

Place = tuple[Any, int, int]
"""As `Worker.read` takes it."""
_ANY_WORKER = -1
_SPARE_SLOTS = 8
_PUSHES_AT_ONCE = 16
_PUNCH_HOLE = 3
_fallocate = ctypes.CDLL(None).fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long]


class Waiter(Protocol):
    """Hears when a read begins to wait for the store, and when it has ended."""

    def begin(self) -> None: ...

    def end(self) -> None: ...


class Read:
    """With a kernel's `request`, its outcome is None: a worker has answered. Without, it is the bytes."""

    __slots__ = (
        "chunks",
        "deaths",
        "done",
        "in_blocks",
        "jobs",
        "ref",
        "request",
        "result",
        "slot",
        "start",
        "stop",
        "version",
        "waiter",
    )

    def __init__(
        self,
        ref: ObjectRef,
        version: Version,
        start: int,
        stop: int,
        request: int,
        done: Done[Any],
        in_blocks: Container[int],
        waiter: Waiter | None,
    ) -> None:
        self.waiter = waiter
        self.ref, self.version, self.start, self.stop = ref, version, start, stop
        self.request, self.done, self.in_blocks = request, done, in_blocks
        self.chunks: list[Chunk] = []
        self.jobs = self.deaths = 0
        self.result = DELIVERED
        """The worst of its jobs'."""
        self.slot: int | None = None

    def note_wait(self) -> None:
        if (waiter := self.waiter) is None:
            return
        self.waiter, done = None, self.done

        def end(outcome: Any) -> None:
            waiter.end()
            done(outcome)

        waiter.begin()
        self.done = end


class Reads:
    def __init__(
        self,
        cache: "ChunkCache",
        loop: Loop,
        links: Sequence[Link],
        handoff: int,
        metrics: Metrics,
        scheme: str,
    ) -> None:
        self._cache, self._links, self._handoff, self._metrics = cache, links, handoff, metrics
        self._loop, self._scheme = loop, scheme
        self._turns = itertools.cycle(range(len(links)))
        self._disk_pushes: list[tuple[int, list[Place], Callable[[int, int], None]]] = []
        self._numbers = itertools.count(1)
        self._jobs: dict[int, tuple[int, Callable[[Any, int], None], Any]] = {}
        """The worker, what to call with the result, and for whom."""
        self._spare_slots: list[int] = []
        self._empty_slots: list[int] = []
        self._new_slots = itertools.count(0, REQUEST_SIZE)

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    def read(
        self,
        ref: ObjectRef,
        version: Version,
        start: int,
        stop: int,
        request: int,
        done: Done[Any],
        in_blocks: Container[int] = (),
        waiter: Waiter | None = None,
    ) -> None:
        """The range is not empty, lies within the object, and is no longer than REQUEST_SIZE.

        Of the chunks that start at an offset `in_blocks`, only the blocks that it touches are fetched.
        """
        self._serve(Read(ref, version, start, stop, request, done, in_blocks, waiter), is_first_try=True)

    def push(
        self,
        ref: ObjectRef,
        version: Version,
        start: int,
        stop: int,
        node: int,
        done: Callable[[int, int], None],
    ) -> bool:
        """Fill an inode's page cache with a range that one worker has at hand. False if none has."""
        cache, places, worker = self._cache, [], _ANY_WORKER
        keys = cache.keys_held(ref, version, start, stop)
        stored = cache.stored(keys, version)
        for key in keys:
            if (chunk := cache.find(key)) is not None:
                if chunk.fetch is not None or worker not in (chunk.worker, _ANY_WORKER):
                    return False
                worker = chunk.worker
            elif key not in stored or not cache.access.allows(stored[key]):
                return False
            place = chunk.number if chunk else (*ref, *key[1:])
            places.append((place, max(start - key.start, 0), min(stop, key.stop) - key.start))
        if worker != _ANY_WORKER:
            self._send(worker, PUSH, node, places, done, node)
            return True
        if not self._disk_pushes:
            self._loop.call_soon(self._send_disk_pushes)
        self._disk_pushes.append((node, places, done))
        return True

    def _send_disk_pushes(self) -> None:
        """Together, since waking a disk thread costs as much as a small read."""
        pushes, self._disk_pushes = self._disk_pushes, []
        for first in range(0, len(pushes), _PUSHES_AT_ONCE):
            worker, jobs = next(self._turns), []
            for node, places, done in pushes[first : first + _PUSHES_AT_ONCE]:
                self._jobs[job := next(self._numbers)] = worker, done, node
                jobs.append((job, node, places))
            self._links[worker].send(("push_all", jobs))

    def note_pushed_read(self, ref: ObjectRef, version: Version, start: int, stop: int) -> None:
        """A reader is about to find the range in the page cache."""
        cache = self._cache
        self._metrics.memory_hits += 1
        for key in cache.keys_held(ref, version, start, stop):
            cache.note_read(key, cache.find(key), min(stop, key.stop) - max(start, key.start))

    def delivered(self, job: int, result: int) -> None:
        _, done, subject = self._jobs.pop(job)
        done(subject, result)

    def held_by(self, worker: int) -> list[int]:
        return [job for job, (owner, _, _) in self._jobs.items() if owner == worker]

    def lose(self, jobs: list[int]) -> None:
        subjects = (self._jobs[job][2] for job in jobs)
        for read in {subject for subject in subjects if isinstance(subject, Read)}:
            read.deaths += 1
        for job in jobs:
            self.delivered(job, CHUNK_LOST)

    def _serve(self, read: Read, is_first_try: bool) -> None:
        cache, metrics, start, stop = self._cache, self._metrics, read.start, read.stop
        trusts_disk, read.result, read.chunks = read.result != DISK_FAILED, DELIVERED, []
        parts: list[tuple[int, Place]] = []
        keys = chunk_keys(read.ref, read.version, start, stop, cache.chunk_size)
        if keys[0] in cache.batches.places:
            cache.batches.take_out(keys[0], partial(self._serve, read, is_first_try))
            return
        if read.in_blocks:
            keys = [part for key in keys for part in self._parts_of(key, read, trusts_disk)]
        stored = cache.stored(keys, read.version) if trusts_disk else {}
        for cached in stored.values():
            if not cache.access.allows(cached):
                cache.start_demanded()
                read.note_wait()
                cache.access.check(cached, DEMAND, partial(self._access_checked, read, is_first_try))
                return
        found: list[Chunk | None] = []
        for key in keys:
            chunk = cache.find(key)
            if chunk is None and key not in stored:
                chunk = cache.demand(key, read.version, stop)
            low, high = max(start - key.start, 0), min(stop, key.stop) - key.start
            found.append(chunk)
            if chunk is None:
                metrics.disk_hits += is_first_try
                parts.append((_ANY_WORKER, ((*key.ref, *key[1:]), low, high)))
                continue
            if chunk.fetch is None:
                metrics.memory_hits += is_first_try
            else:
                metrics.misses += is_first_try
                read.note_wait()
            read.chunks.append(chunk)
            parts.append((chunk.worker, (chunk.number, low, high)))
        self._dispatch(read, parts)
        # Only now, because either may evict a chunk that the jobs name.
        for key, chunk, (_, (_, low, high)) in zip(keys, found, parts, strict=True):
            cache.note_read(key, chunk, high - low)
        cache.start_demanded()

    def _access_checked(self, read: Read, is_first_try: bool, outcome: bool | Exception) -> None:
        if isinstance(outcome, Exception):
            read.done(outcome)
        else:
            read.result = DELIVERED if outcome else DISK_FAILED
            self._serve(read, is_first_try)

    def _parts_of(self, key: ChunkKey, read: Read, trusts_disk: bool) -> list[ChunkKey]:
        cache = self._cache
        if key.start not in read.in_blocks or cache.find(key) or (trusts_disk and cache.on_disk(key)):
            return [key]
        cache.demand_blocks(blocks := block_keys(key, read.start, read.stop), read.version)
        return blocks

    def _dispatch(self, read: Read, parts: list[tuple[int, Place]]) -> None:
        workers = {worker for worker, _ in parts} - {_ANY_WORKER}
        if read.request and len(workers) <= 1:
            read.jobs = 1
            worker = workers.pop() if workers else _ANY_WORKER
            self._send(worker, ANSWER, read.request, [place for _, place in parts], self._answered, read)
            return
        slots = self._spare_slots or self._empty_slots
        offset = read.slot = slots.pop() if slots else next(self._new_slots)
        for worker, group in itertools.groupby(parts, lambda part: part[0]):
            places = [place for _, place in group]
            read.jobs += 1
            self._send(worker, COPY, offset, places, self._copied, read)
            offset += sum(high - low for _, low, high in places)

    def _send(
        self,
        worker: int,
        destination: int,
        target: int,
        places: list[Place],
        done: Callable[[Any, int], None],
        subject: object,
    ) -> None:
        job = next(self._numbers)
        worker = next(self._turns) if worker == _ANY_WORKER else worker
        self._jobs[job] = worker, done, subject
        self._links[worker].send(("read", job, destination, target, places))

    def _copied(self, read: Read, result: int) -> None:
        read.jobs -= 1
        read.result = max(read.result, result)
        if read.jobs:
            return
        assert read.slot is not None
        size = read.stop - read.start
        if read.result != DELIVERED:
            self._answered(read, read.result)
        elif read.request:
            place = None, read.slot, read.slot + size
            self._send(_ANY_WORKER, ANSWER, read.request, [place], self._answered, read)
        else:
            data = os.pread(self._handoff, size, read.slot)
            self._free_slot(read)
            read.done(data)

    def _answered(self, read: Read, result: int) -> None:
        read.jobs, read.result = 0, result
        if read.slot is not None:
            self._free_slot(read)
        if result == DELIVERED:
            read.done(None)
        elif error := next((chunk.error for chunk in read.chunks if chunk.error), None):
            read.done(error)
        elif read.deaths >= MOST_DEATHS:
            read.done(StoreError(f"{read.deaths} workers have died over {read.ref.uri(self._scheme)}"))
        else:
            self._serve(read, is_first_try=False)

    def _free_slot(self, read: Read) -> None:
        assert read.slot is not None
        if len(self._spare_slots) < _SPARE_SLOTS and read.stop - read.start <= MIB:
            self._spare_slots.append(read.slot)
        else:
            _fallocate(self._handoff, _PUNCH_HOLE, read.slot, REQUEST_SIZE)
            self._empty_slots.append(read.slot)
        read.slot = None
