"""A worker's side of a batch of small files. cache/batches.py has the idea."""

import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.messages import (
    AttemptResult,
    BatchFile,
    BatchJobs,
    Delivery,
    Fields,
    Outcome,
    Reports,
    Written,
)
from s3mountfs.eventloop import Loop
from s3mountfs.model import ObjectRef, Priority, new_tuple
from s3mountfs.store.backend import Attempt, AttemptOptions
from s3mountfs.store.failures import Interrupted
from s3mountfs.worker.buffers import Buffer
from s3mountfs.worker.chunks import Chunks
from s3mountfs.worker.fetches import Fetches
from s3mountfs.worker.reads import Job, Reads

_PUSHES_AT_ONCE = 16


@dataclass(slots=True, eq=False)
class _Member:
    number: int
    key: ChunkKey
    version_id: str
    node: int
    buffer: Buffer = field(init=False)
    exchange: Attempt = field(init=False)
    outcome: Outcome = "failed"
    """What the server would be told if the file left the batch now."""
    push: Job | None = None
    """Its push from the disk to the page cache, while that is under way."""
    is_pushed: bool = False
    is_wanted: bool = False


@dataclass(eq=False)
class Batches(BatchJobs):
    loop: Loop
    chunks: Chunks
    fetches: Fetches
    reads: Reads
    disk: DiskCache | None
    server: Reports
    running: dict[int, "_Batch"] = field(default_factory=dict)

    def batch(
        self, request: int, bucket: str, files: list[BatchFile], options: Fields, slots: int, priority: int
    ) -> None:
        self.running[request] = batch = _Batch(
            self, request, bucket, AttemptOptions(*options), slots, Priority(priority)
        )
        batch.start(bucket, files)

    def take_out(self, batch: int, file: int) -> None:
        if batch in self.running:
            self.running[batch].take_out(file)


class _Batch:
    def __init__(
        self,
        batches: Batches,
        number: int,
        bucket: str,
        options: AttemptOptions,
        slots: int,
        priority: Priority,
    ) -> None:
        self._batches, self._number, self._origin = batches, number, batches.fetches.origins[bucket]
        self._options, self._free, self._priority = options, slots, priority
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

    def start(self, bucket: str, files: list[BatchFile]) -> None:
        batches, pushes = self._batches, []
        keys = [new_tuple(ChunkKey, (new_tuple(ObjectRef, (bucket, f[1])), f[2], 0, f[3])) for f in files]
        slots = batches.disk.find(keys) if batches.disk else [None] * len(keys)
        for (number, _, _, size, version_id, node, from_disk), key, slot in zip(
            files, keys, slots, strict=True
        ):
            member = self._members[number] = _Member(number, key, version_id, node)
            if slot is None:
                self._queue.append(member)
                continue
            member.outcome = "cached" if slot.needs_no_key else "unmarked"
            if slot.needs_no_key and node and from_disk:
                member.push = Job("page cache", node, [(key, 0, size)], partial(self._note_push, member))
                pushes.append(member.push)
        self._unfinished += len(pushes)
        after = partial(batches.loop.call_soon_threadsafe, self._collect_pushes)
        for first in range(0, len(pushes), _PUSHES_AT_ONCE):
            batches.reads.start_on_disk(pushes[first : first + _PUSHES_AT_ONCE], after)
        self._advance()

    def take_out(self, number: int) -> None:
        member, batches = self._members.get(number), self._batches
        if member is None:
            return
        if member.push is not None:
            if not batches.reads.withdraw(member.push):
                member.is_wanted = True
                return
            self._end_push(member)
        del self._members[number]
        if member in self._queue:
            self._queue.remove(member)
        elif member.outcome == "running":  # Its connection goes with it.
            self._running -= 1
            member.buffer = batches.chunks.buffer(number)
            batches.fetches.adopt(number, member.exchange)
        elif member.outcome in ("held", "refused"):
            batches.chunks.keep(member.buffer, is_written=self._is_writing)
        batches.server.left(self._number, number, member.outcome, member.is_pushed)
        self._advance()

    def _advance(self) -> None:
        while self._queue and self._free and not self._failure:
            member = self._queue.popleft()
            member.outcome = "running"
            self._free, self._running, self._requests = self._free - 1, self._running + 1, self._requests + 1
            ref, etag, _, size = member.key
            done = partial(self._downloaded, member, time.monotonic())
            member.exchange = self._origin.get_whole(ref, etag, size, member.version_id, self._options, done)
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
        batches = self._batches
        del member.exchange
        if member.number not in self._members:  # It has been taken out, and a hedge may have been quicker.
            if isinstance(outcome, bytes) and member.buffer.filled < len(outcome):
                member.buffer.fill(member.key, outcome, self._priority)
                member.buffer.wake()
                batches.chunks.note_arrival(member.buffer)
            return batches.fetches.end(
                member.number, outcome, len(outcome) if isinstance(outcome, bytes) else 0
            )
        self._free, self._running = self._free + 1, self._running - 1
        if isinstance(outcome, bytes):
            self._seconds.append(time.monotonic() - began)
            self._received += len(outcome)
            member.buffer = batches.chunks.whole_buffer(member.number, member.key, outcome, self._priority)
            member.outcome = "held"
            member.is_pushed = bool(member.node) and batches.reads.push(member.node, outcome)
        else:
            member.outcome = "failed"
            if not isinstance(outcome, Interrupted):  # The scheduler knows how to treat a store in trouble.
                self._failure = outcome
        return self._advance()

    def _end_downloads(self) -> None:
        batches, self._is_downloading = self._batches, False
        result = AttemptResult(self._received, self._failure, self._requests, self._seconds)
        batches.server.ended(self._number, result)
        self._queue.clear()
        # A fill's files leave memory once they are on the disk, so they need never become chunks.
        held = [member for member in self._members.values() if member.outcome == "held"]
        if batches.chunks.writes and held and self._priority is Priority.BULK:
            self._is_writing = True
            self._unfinished += 1
            batches.chunks.writes.put([member.buffer for member in held], partial(self._written, held))

    def _written(self, members: list[_Member], written: Written) -> None:
        self._unfinished -= 1
        for member, (_, is_admitted, _) in zip(members, written, strict=True):
            if member.number in self._members:
                member.outcome = "stored" if is_admitted else "refused"
            else:
                self._batches.server.written([(member.number, is_admitted, True)])
        self._advance()

    def _note_push(self, member: _Member, result: Delivery) -> None:
        """On any thread."""
        member.is_pushed = result == "delivered"
        self._pushed.append(member)

    def _collect_pushes(self) -> None:
        while self._pushed:
            self._end_push(member := self._pushed.popleft())
            if member.is_wanted:
                self.take_out(member.number)
            elif not self._pushed:
                self._advance()

    def _end_push(self, member: _Member) -> None:
        member.push = None
        self._unfinished -= 1

    def _finish(self) -> None:
        batches, members, self._members = self._batches, self._members.values(), {}
        del batches.running[self._number]
        batches.server.finished(self._number, [(m.number, m.outcome, m.is_pushed) for m in members])
        for member in members:
            if member.outcome in ("held", "refused"):
                batches.chunks.keep(member.buffer, is_written=member.outcome == "refused")
