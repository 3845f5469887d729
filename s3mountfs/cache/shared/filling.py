"""Puts chunks into the shared cache for `warm`, whether or not this node's disk has them."""

import itertools
import time
from collections.abc import Iterable, Iterator
from queue import SimpleQueue

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.messages import Jobs
from s3mountfs.cache.shared.read import NotShared
from s3mountfs.cache.shared.tier import SharedTier
from s3mountfs.cache.workers import WorkerRequest, Workers
from s3mountfs.model import Priority, RequestContext, Version

Wanted = tuple[str, ChunkKey, Version]
"""A path, and one chunk of its object."""
_Outcome = tuple[Wanted, Exception | None]
_IN_FLIGHT = 128
_RECOVERY_SECONDS = 5.0


class _Share(WorkerRequest):
    is_shared = True

    def __init__(
        self,
        workers: Workers,
        worker: int,
        wanted: Wanted,
        context: RequestContext,
        ends: SimpleQueue[_Outcome],
    ) -> None:
        super().__init__(workers, worker, wanted[1].ref, context)
        self._wanted, self._ends = wanted, ends

    def send(self, jobs: Jobs) -> None:
        _, key, version = self._wanted
        jobs.share(self.number, *key.ref, tuple(version), tuple(self.options), key.start)

    def finish(self, outcome: Exception | None) -> None:
        self._ends.put((self._wanted, outcome))


class SharedCacheFiller:
    """For a thread."""

    def __init__(self, tier: SharedTier, workers: Workers) -> None:
        self.tier, self._workers = tier, workers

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
        workers, turns, in_flight = self._workers, itertools.cycle(range(len(self._workers.jobs))), 0

        def submit(wanted: Wanted) -> None:
            workers.submit(_Share(workers, next(turns), wanted, context, outcomes))

        for wanted in chunks:
            workers.loop.call_soon_threadsafe(submit, wanted)
            if in_flight == _IN_FLIGHT:
                yield outcomes.get()
            else:
                in_flight += 1
        yield from (outcomes.get() for _ in range(in_flight))
