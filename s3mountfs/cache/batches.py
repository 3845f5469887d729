"""Prefetches small files by the dozen, because the server's CPU per file is a mount's ceiling.

A batch is one request to the scheduler, which leases it several connections. Its worker takes each file from
the disk or else from the store, pushes it into the page cache, and reports once for all of them. That is
only for files that arrive at the first attempt and that nobody waits for. Any other file leaves its batch
and becomes an ordinary chunk, with all that chunks get: retries, promotion, hedging and waiting readers.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple, Protocol

from s3mountfs.cache.access import AccessChecks, Cached
from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.fetch import Fetcher
from s3mountfs.cache.messages import AttemptResult, BatchReports, Jobs, Outcome
from s3mountfs.cache.table import OVERHEAD, Chunk, ChunkTable
from s3mountfs.cache.workers import WorkerRequest, Workers
from s3mountfs.model import File, Priority, RequestContext
from s3mountfs.store.runtime.scheduler import Scheduler

_WIDTH = 8
_ROUNDS = {Priority.AHEAD: 2, Priority.BULK: 4}
"""Files per connection in one batch. Fewer where they are needed soon, so that they arrive in order."""


class Member(NamedTuple):
    key: ChunkKey
    """The file's only chunk."""
    file: File
    path: str
    node: int
    """Whose page cache to push it to, or 0."""
    had_pages: bool
    """The kernel may still have its pages, so it is pushed from the store, but not from the disk."""


class Owner(Protocol):
    context: RequestContext

    def member_left(self, member: Member, outcome: Outcome, is_pushed: bool) -> None: ...


class Batch(WorkerRequest):
    is_metered = is_sent = False

    def __init__(self, batches: "Batches", worker: int, members: list[Member], owner: Owner) -> None:
        number = batches.workers.take_numbers(1 + len(members))
        super().__init__(batches.workers, worker, members[0].key.ref, owner.context, number)
        self._batches, self.owner = batches, owner
        self.members = dict(enumerate(members, number + 1))
        """By number. A file that becomes an ordinary chunk keeps its number."""
        self.width, self.is_bulk = min(_WIDTH, len(members)), self.priority is Priority.BULK

    def send(self, jobs: Jobs) -> None:
        self.is_sent, may_read = True, self._batches.permissions.allows_folder_of
        files = [
            (number, ref[1], etag, size, file[1].id, node, not had_pages and may_read(ref))
            for number, ((ref, etag, _, size), file, _, node, had_pages) in self.members.items()
        ]
        jobs.batch(self.number, self.ref.bucket, files, tuple(self.options), self.slots, int(self.priority))

    def abort(self) -> None:
        """A batch cannot be aborted."""

    def end_attempt(self, scheduler: Scheduler, result: AttemptResult) -> None:
        scheduler.batch_ended(self, list(result.seconds), result.failure)

    def finish(self, outcome: Exception | None) -> None:
        if outcome is not None:  # It was never sent.
            self._batches.finished(self.number, [], retry=False)


class Batches(BatchReports):
    def __init__(
        self,
        scheduler: Scheduler,
        workers: Workers,
        table: ChunkTable,
        fetcher: Fetcher,
        access: AccessChecks,
    ) -> None:
        self.workers, self.permissions = workers, access.permissions
        self._scheduler, self._table, self._fetcher, self._access = scheduler, table, fetcher, access
        self._batches: dict[int, Batch] = {}
        self._waiting: dict[ChunkKey, list[Callable[[], None]]] = {}
        self._turns = itertools.cycle(range(len(workers.jobs)))

    @property
    def is_idle(self) -> bool:
        return not self._batches

    def size_for(self, context: RequestContext) -> int:
        slots = self._scheduler.limiter.share(context.priority, context.is_blind)
        return min(_WIDTH, max(1, slots)) * _ROUNDS[context.priority]

    def start(self, members: list[Member], size: int, owner: Owner) -> None:
        """The files are of one bucket, come to `size` bytes, and have memory. None is in the table."""
        batch = Batch(self, next(self._turns), members, owner)
        batch.is_shared, self._batches[batch.number] = self._fetcher.shared is not None, batch
        self._table.batched.update({member[0]: batch.number for member in members})
        self._table.reserve(size + len(members) * OVERHEAD, batch.is_bulk)
        self._scheduler.submit(batch)

    def take_out(self, key: ChunkKey, resume: Callable[[], None]) -> None:
        """A reader wants the file. `resume` is called once it has left its batch, which waits for no GET."""
        batch = self._batches[self._table.batched[key]]
        number = next(number for number, member in batch.members.items() if member[0] == key)
        (waiting := self._waiting.setdefault(key, [])).append(resume)
        if not batch.is_sent:
            self.left(batch.number, number, "failed", False)
        elif len(waiting) == 1:
            self.workers.jobs[batch.worker].take_out(batch.number, number)

    def sent_to(self, worker: int) -> list[int]:
        return [number for number, batch in self._batches.items() if batch.worker == worker and batch.is_sent]

    def left(self, batch: int, file: int, outcome: Outcome, is_pushed: bool) -> None:
        self._leave(self._batches[batch], [(file, outcome, is_pushed)], retry=False)

    def finished(self, batch: int, files: list[tuple[int, Outcome, bool]], retry: bool = True) -> None:
        """An empty `files` means that every file left in the batch has failed."""
        ended = self._batches.pop(batch)
        self._leave(ended, files or [(number, "failed", False) for number in ended.members], retry)

    def _leave(self, batch: Batch, outcomes: list[tuple[int, Outcome, bool]], retry: bool) -> None:
        table, fetcher, permissions = self._table, self._fetcher, self.permissions
        leaving, stored = [batch.members.pop(number) for number, _, _ in outcomes], []
        table.release(sum([member[0][3] + OVERHEAD for member in leaving]), batch.is_bulk)
        for member, (number, outcome, is_pushed) in zip(leaving, outcomes, strict=True):
            key, version = member[0], member[1][1]
            del table.batched[key]
            if outcome in ("stored", "held", "refused"):
                if not batch.is_shared:
                    permissions.note_read(key[0], version)
                if outcome == "stored":
                    stored.append(key)
                else:
                    table.add(chunk := Chunk(key, number, batch.worker, batch.context.priority))
                    table.arrive(chunk)
                    if outcome == "refused":
                        table.note_written(chunk, is_admitted=False, as_prefetch=True)
            elif outcome == "unmarked" or (outcome == "cached" and not permissions.allows_folder_of(key[0])):
                outcome = "cached"
                for cached in self._access.find(table.absent([key]), version).values():
                    self._check_access(cached, batch)
            elif outcome == "running":
                fetcher.adopt(key, version, number, batch)
            elif outcome == "failed" and retry:
                fetcher.fetch_ahead([key], version, batch.context)
            batch.owner.member_left(member, outcome, is_pushed)
        table.note_prefetched(stored)
        if self._waiting:
            for member in leaving:
                for resume in self._waiting.pop(member[0], ()):
                    resume()
        fetcher.watch_writes()
        fetcher.start_demanded()

    def _check_access(self, cached: Cached, batch: Batch) -> None:
        """The file counts as on its way meanwhile, so that look-ahead waits for the store's answers."""

        def release(_outcome: object) -> None:
            self._table.release(cached.key.stop + OVERHEAD, batch.is_bulk)
            self._fetcher.start_demanded()

        self._table.reserve(cached.key.stop + OVERHEAD, batch.is_bulk)
        self._access.check(cached, RequestContext(batch.priority), release)
