"""Prefetches small files by the dozen, because the server's CPU per file is a mount's ceiling.

A batch is one request to the scheduler, which leases it several connections. Its worker takes each file from
the disk or else from the store, pushes it into the page cache, and reports once for all of them. That is
only the way for files that come without a hitch and that nobody waits for. Any other file leaves its batch
and becomes an ordinary chunk, with all that chunks get: retries, promotion, hedging and waiting readers.
"""

import itertools
import pickle
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from s3mountfs.cache.access import Cached
from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.memory import OVERHEAD
from s3mountfs.ipc.jobs import CACHED, FAILED, HELD, REFUSED, RUNNING, STORED, UNMARKED
from s3mountfs.metrics import Metrics
from s3mountfs.model import File, Priority, RequestContext, id_of
from s3mountfs.store.scheduler import Request, Scheduler

if TYPE_CHECKING:
    from s3mountfs.cache.chunks import ChunkCache

_WIDTH = 8
_ROUNDS = {Priority.AHEAD: 2, Priority.BULK: 4}
"""Files for each connection. Those that are needed soon should come in their order."""
Member = tuple[ChunkKey, File, str, int]
"""A file's only chunk, the file, its path, and the node to push it to.

That is 0 for no push, and negative for one only if the file has to be fetched.
"""


class Owner(Protocol):
    context: RequestContext

    def member_left(self, member: Member, outcome: int, is_pushed: bool) -> None: ...


class Batch(Request):
    is_metered = False

    def __init__(
        self, batches: "Batches", members: list[Member], owner: Owner, first: int, worker: int
    ) -> None:
        super().__init__(members[0][0].ref, owner.context)
        self.width = min(_WIDTH, len(members))
        self.members = dict(enumerate(members, first))
        """By the numbers that their chunks would have."""
        self.number, self.worker, self.owner = first, worker, owner
        self.is_bulk = self.priority is Priority.BULK
        self.is_pinned = bool(id_of(members[0][1].version))
        """Going by its first file. One that is asked for without its id fails on the ETag, and leaves."""
        self.is_sent = False
        self._batches = batches

    def attempt(self) -> None:
        self._batches.send(self)

    def abort(self) -> None:
        """It ends soon enough."""

    def finish(self, outcome: Any) -> None:
        if isinstance(outcome, Exception):  # It was never sent.
            self._batches.finished(self.number, [], retry=False)


class Batches:
    def __init__(self, cache: "ChunkCache", scheduler: Scheduler, metrics: Metrics) -> None:
        self.places: dict[ChunkKey, tuple[Batch, int]] = {}
        self._cache, self._scheduler, self._metrics = cache, scheduler, metrics
        self._batches: dict[int, Batch] = {}
        self._waiting: dict[ChunkKey, list[Callable[[], None]]] = {}
        self._workers = itertools.cycle(range(len(cache.links)))

    @property
    def is_idle(self) -> bool:
        return not self._batches

    def size_for(self, context: RequestContext) -> int:
        places = self._scheduler.limiter.share(context.priority, context.is_blind)
        return min(_WIDTH, max(1, places)) * _ROUNDS[context.priority]

    def start(self, members: list[Member], size: int, owner: Owner) -> None:
        """The files are of one bucket, come to `size` bytes, and have memory. None is in the table."""
        batch = Batch(self, members, owner, self._cache.take_numbers(len(members)), next(self._workers))
        batch.is_shared = self._cache.shared is not None
        self._batches[batch.number] = batch
        self.places.update({member[0]: (batch, number) for number, member in batch.members.items()})
        self._cache.expect(size + len(members) * OVERHEAD, batch.is_bulk)
        self._scheduler.submit(batch)

    def take_out(self, key: ChunkKey, resume: Callable[[], None]) -> None:
        """A reader has come. `resume` is called once the file has left its batch, which needs no store."""
        batch, number = self.places[key]
        waiting = self._waiting.setdefault(key, [])
        waiting.append(resume)
        if not batch.is_sent:
            self._leave(batch, [(number, FAILED, False)], retry=False)
        elif len(waiting) == 1:
            self._cache.links[batch.worker].send(("take_out", batch.number, number))

    def send(self, batch: Batch) -> None:
        assert batch.route is not None
        batch.is_sent = True
        may_push_from_disk = self._cache.access.permissions.allows_folder_of
        files = [
            (number, key[0][1], key[1], key[3], node if may_push_from_disk(key[0]) else -abs(node))
            for number, (key, _, _, node) in batch.members.items()
        ]
        link = self._cache.fetcher.link_with_route(batch.worker, batch.route)
        terms = tuple(batch.terms)
        ids = {}
        if batch.is_pinned:
            ids = {number: id_of(member[1].version) for number, member in batch.members.items()}
        link.send(
            ("batch", batch.number, batch.ref.bucket, files, ids, terms, batch.places, int(batch.priority))
        )

    def held_by(self, worker: int) -> list[int]:
        return [number for number, batch in self._batches.items() if batch.worker == worker and batch.is_sent]

    def lose(self, numbers: list[int]) -> None:
        for batch in [self._batches[number] for number in numbers]:
            if self._scheduler.is_running(batch):
                self._scheduler.batch_ended(batch, [], None)
            self.finished(batch.number, [])

    # What workers report

    def left(self, batch: int, number: int, outcome: int, is_pushed: bool) -> None:
        self._leave(self._batches[batch], [(number, outcome, is_pushed)], retry=False)

    def downloaded(
        self, batch: int, requests: int, received: int, seconds: list[float], failure: bytes | None
    ) -> None:
        """The connections are free again. `seconds` is what each successful request took."""
        if not self._batches[batch].is_shared:
            self._metrics.note_request("get", requests)
            self._metrics.bytes_fetched += received
            if seconds:
                self._metrics.note_latency("get", seconds[-1])
        self._scheduler.batch_ended(self._batches[batch], seconds, pickle.loads(failure) if failure else None)

    def finished(self, number: int, outcomes: list[tuple[int, int, bool]], retry: bool = True) -> None:
        """A file without an outcome has failed."""
        batch = self._batches.pop(number)
        self._leave(batch, outcomes, retry)
        self._leave(batch, [(number, FAILED, False) for number in batch.members], retry)

    def _check_access(self, cached: Cached, batch: Batch) -> None:
        """The file counts as on its way meanwhile, so that look-ahead waits for the store's answers."""
        cost = cached.key.stop + OVERHEAD
        self._cache.expect(cost, batch.is_bulk)
        done = partial(self._access_checked, cost, batch.is_bulk)
        self._cache.access.check(cached, RequestContext(batch.priority), done)

    def _access_checked(self, cost: int, is_bulk: bool, _outcome: object) -> None:
        self._cache.expect(-cost, is_bulk)
        self._cache.start_demanded()

    def _leave(self, batch: Batch, outcomes: list[tuple[int, int, bool]], retry: bool) -> None:
        cache, places, members, owner = self._cache, self.places, batch.members, batch.owner
        leaving = [members.pop(number) for number, _, _ in outcomes]
        cache.expect(-sum([member[0][3] + OVERHEAD for member in leaving]), batch.is_bulk)
        stored, permissions = [], cache.access.permissions
        for member, (number, outcome, is_pushed) in zip(leaving, outcomes, strict=True):
            key = member[0]
            del places[key]
            if outcome == STORED:
                stored.append(key)
                if not batch.is_shared:
                    permissions.note_read(key[0], member[1].version)
            elif outcome == UNMARKED or (outcome == CACHED and not permissions.allows_folder_of(key[0])):
                for cached in cache.stored([key], member[1].version).values():
                    self._check_access(cached, batch)
            elif outcome in (RUNNING, HELD, REFUSED):
                cache.adopt(key, member[1].version, number, batch, outcome)
            elif outcome == FAILED and retry:
                cache.fetch_ahead([key], member[1].version, batch.context)
            owner.member_left(member, CACHED if outcome == UNMARKED else outcome, is_pushed)
        cache.note_guesses(stored)
        if self._waiting:
            for member in leaving:
                for resume in self._waiting.pop(member[0], ()):
                    resume()
        cache.start_demanded()
