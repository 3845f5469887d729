"""Puts chunks into the shared cache for `warm`, whether or not this node's disk has them."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.fetch import Fetch, Fetcher
from s3mountfs.cache.shared.read import NotShared
from s3mountfs.cache.shared.tier import SharedTier
from s3mountfs.ipc.link import Message
from s3mountfs.model import Priority, RequestContext, Version
from s3mountfs.store.store import Store

Wanted = tuple[str, ChunkKey, Version]
"""A path, and one chunk of its object."""
_Outcome = tuple[Wanted, Exception | None]
_IN_FLIGHT = 128
_RECOVERY_SECONDS = 5.0


class _Share(Fetch):
    def __init__(
        self,
        fetcher: Fetcher,
        wanted: Wanted,
        context: RequestContext,
        worker: int,
        done: Callable[[_Outcome], None],
    ) -> None:
        super().__init__(fetcher, wanted[1].ref, wanted[2], context, worker)
        self._wanted, self._done = wanted, done

    def job(self, *request: object) -> Message:
        return "share", *request, self._wanted[1].start

    def finish(self, outcome: Exception | None) -> None:
        self._done((self._wanted, outcome))


class SharedCacheFiller:
    """For a thread."""

    def __init__(self, tier: SharedTier, fetcher: Fetcher, store: Store) -> None:
        self.tier, self._fetcher, self._store = tier, fetcher, store

    def fill(self, chunks: Iterable[Wanted], context: RequestContext) -> Iterator[_Outcome]:
        """Each chunk with the origin's failure, or NotShared, or None. What fails is tried once more."""
        failed = []
        for wanted, failure in self._pass(chunks, context):
            if failure:
                failed.append(wanted)
            else:
                yield wanted, None
        deadline = time.monotonic() + _RECOVERY_SECONDS
        while failed and self.tier.problem and time.monotonic() < deadline:
            time.sleep(0.05)
        if self.tier.problem:
            yield from ((wanted, NotShared()) for wanted in failed)
        else:
            yield from self._pass(failed, RequestContext(Priority.DEMAND))  # With every retry.

    def _pass(self, chunks: Iterable[Wanted], context: RequestContext) -> Iterator[_Outcome]:
        outcomes: SimpleQueue[_Outcome] = SimpleQueue()
        workers, in_flight = itertools.cycle(range(len(self._fetcher.links))), 0
        for wanted in chunks:
            request = _Share(self._fetcher, wanted, context, next(workers), outcomes.put)
            self._store.loop.call_soon_threadsafe(self._store.scheduler.submit, request)
            if in_flight == _IN_FLIGHT:
                yield outcomes.get()
            else:
                in_flight += 1
        yield from (outcomes.get() for _ in range(in_flight))
