"""A worker's side of a batch of small files. cache/batches.py has the idea."""

import pickle
import time
from collections import deque
from functools import partial
from typing import TYPE_CHECKING

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.ipc.jobs import CACHED, DELIVERED, FAILED, HELD, PUSH, REFUSED, RUNNING, STORED, UNMARKED
from s3mountfs.model import ObjectRef, Priority, new_tuple
from s3mountfs.store.failures import Interrupted
from s3mountfs.store.http.s3 import Bucket, Terms
from s3mountfs.store.http.transport import Exchange
from s3mountfs.worker.buffers import Buffer
from s3mountfs.worker.reads import Job
from s3mountfs.worker.write_queue import Written

if TYPE_CHECKING:
    from s3mountfs.worker.worker import Worker

_PUSHING, _QUEUED = -1, -2
_PUSHES_AT_ONCE = 16


class _Member:
    __slots__ = ("buffer", "exchange", "is_pushed", "is_wanted", "key", "node", "number", "push", "state")

    buffer: Buffer
    exchange: Exchange
    push: Job

    def __init__(self, number: int, key: ChunkKey, node: int) -> None:
        self.number, self.key, self.node = number, key, node
        self.state = _QUEUED
        self.is_pushed = self.is_wanted = False


class Batch:
    def __init__(
        self,
        worker: "Worker",
        number: int,
        bucket: Bucket,
        terms: Terms,
        connections: int,
        priority: Priority,
    ) -> None:
        self._worker, self._number, self._bucket, self._terms = worker, number, bucket, terms
        self._free, self._priority = connections, priority
        self._members: dict[int, _Member] = {}
        self._queue: deque[_Member] = deque()
        self._running = self._requests = self._received = 0
        self._seconds: list[float] = []
        self._failure: Exception | None = None
        self._is_downloading, self._is_writing = True, False
        self._unfinished = 0
        """Pushes from the disk, and writes to it."""
        self._pushed: deque[_Member] = deque()
        """Those whose push from the disk has just ended. Threads add to it."""

    def start(self, files: list[tuple[int, str, str, int, int]], version_ids: dict[int, str]) -> None:
        self._version_ids = version_ids
        worker, disk, bucket = self._worker, self._worker.disk, self._bucket.route.bucket
        for number, key, etag, size, node in files:
            chunk = new_tuple(ChunkKey, (new_tuple(ObjectRef, (bucket, key)), etag, 0, size))
            self._members[number] = _Member(number, chunk, node)
        members, pushes = list(self._members.values()), []
        slots = disk.find([member.key for member in members]) if disk else [None] * len(members)
        for member, slot in zip(members, slots, strict=True):
            if slot is None:
                self._queue.append(member)
            elif not slot.needs_no_key:
                member.state = UNMARKED
            elif member.node <= 0:
                member.state = CACHED
            else:
                whole = member.key, 0, member.key.stop
                member.state, member.push = (
                    _PUSHING,
                    Job(PUSH, member.node, [whole], partial(self._note_push, member)),
                )
                pushes.append(member.push)
        self._unfinished += len(pushes)
        after = partial(worker.loop.call_soon_threadsafe, self._collect_pushes)
        for first in range(0, len(pushes), _PUSHES_AT_ONCE):
            worker.reads.start_on_disk(pushes[first : first + _PUSHES_AT_ONCE], after)
        self._advance()

    def take_out(self, number: int) -> None:
        member, worker = self._members.get(number), self._worker
        if member is None:
            return
        if member.state == _PUSHING:
            if not worker.reads.withdraw(member.push):
                member.is_wanted = True
                return
            self._end_push(member)
        del self._members[number]
        if member.state == _QUEUED:
            self._queue.remove(member)
            member.state = FAILED
        elif member.state == RUNNING:  # Its connection goes with it.
            self._running -= 1
            member.buffer = worker.buffer(number)
            worker.adopt_attempt(-number, member.exchange)
        elif member.state in (HELD, REFUSED):
            worker.keep(member.buffer, is_written=self._is_writing)
        worker.link.send(("left", self._number, number, member.state, member.is_pushed))
        self._advance()

    def _advance(self) -> None:
        while self._queue and self._free and not self._failure:
            member = self._queue.popleft()
            member.state = RUNNING
            self._free, self._running, self._requests = self._free - 1, self._running + 1, self._requests + 1
            ref, etag, _, size = member.key
            done = partial(self._downloaded, member, time.monotonic())
            version_id = self._version_ids[member.number] if self._version_ids else ""
            member.exchange = self._bucket.get_whole(ref, etag, size, version_id, self._terms, done)
            member.exchange.on_stall = partial(self._stalled, member.number)
        if self._is_downloading and not self._running:
            self._end_downloads()
        if not (self._is_downloading or self._unfinished):
            self._finish()

    def _stalled(self, number: int, _seconds: float) -> None:
        """One straggler should not keep the others' connections."""
        if not self._queue:
            self.take_out(number)

    def _downloaded(self, member: _Member, began: float, outcome: bytes | Exception) -> None:
        worker = self._worker
        del member.exchange
        if member.number not in self._members:
            if isinstance(outcome, bytes):
                worker.complete(member.buffer, member.key, outcome, self._priority)
                return worker.report_end(-member.number, None, len(outcome))
            return worker.report_end(-member.number, outcome)
        self._free, self._running = self._free + 1, self._running - 1
        if isinstance(outcome, bytes):
            self._seconds.append(time.monotonic() - began)
            self._received += len(outcome)
            buffer = member.buffer = worker.whole_buffer(member.number, member.key, outcome, self._priority)
            member.state = HELD
            member.is_pushed = bool(member.node) and worker.reads.push(abs(member.node), buffer.data)
        else:
            member.state = FAILED
            if not isinstance(outcome, Interrupted):  # The scheduler knows how to treat a store in trouble.
                self._failure = outcome
        return self._advance()

    def _end_downloads(self) -> None:
        worker, self._is_downloading = self._worker, False
        failure = self._failure and pickle.dumps(self._failure)
        worker.link.send(("downloaded", self._number, self._requests, self._received, self._seconds, failure))
        for member in self._queue:
            member.state = FAILED
        self._queue.clear()
        # A fill's files leave memory once they are on the disk, so they need never become chunks.
        held = [member for member in self._members.values() if member.state == HELD]
        if worker.writes and held and self._priority is Priority.BULK:
            self._is_writing = True
            self._unfinished += 1
            worker.writes.put([member.buffer for member in held], partial(self._written, held))

    def _written(self, members: list[_Member], written: Written) -> None:
        self._unfinished -= 1
        for member, (_, is_admitted, _) in zip(members, written, strict=True):
            if member.number in self._members:
                member.state = STORED if is_admitted else REFUSED
            else:
                self._worker.report_written([(member.number, is_admitted, True)])
        self._advance()

    def _note_push(self, member: _Member, result: int) -> None:
        """On any thread."""
        member.is_pushed = result == DELIVERED
        self._pushed.append(member)

    def _collect_pushes(self) -> None:
        while self._pushed:
            self._end_push(member := self._pushed.popleft())
            if member.is_wanted:
                self.take_out(member.number)
            elif not self._pushed:
                self._advance()

    def _end_push(self, member: _Member) -> None:
        del member.push  # Breaks the cycle.
        member.state = CACHED
        self._unfinished -= 1

    def _finish(self) -> None:
        worker, members = self._worker, self._members.values()
        del worker.batches[self._number]
        worker.link.send(("finished", self._number, [(m.number, m.state, m.is_pushed) for m in members]))
        for member in members:
            if member.state in (HELD, REFUSED):
                worker.keep(member.buffer, is_written=member.state == REFUSED)
        self._members = {}
