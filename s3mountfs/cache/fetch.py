"""The GETs for chunks: the scheduler decides when each makes an attempt, and a worker makes it."""

import itertools
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

from s3mountfs.cache.hedging import should_hedge
from s3mountfs.cache.memory import Chunk
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done
from s3mountfs.ipc.jobs import MOST_DEATHS
from s3mountfs.ipc.link import Link, Message
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, PinnedVersion, Priority, RequestContext, Version
from s3mountfs.store.failures import Cancelled
from s3mountfs.store.http.route import Route
from s3mountfs.store.scheduler import Request, Scheduler


class Fetch(Request):
    """One GET for adjacent chunks. Without a version, the first reply sets it."""

    on_version: list[Done[Version]]
    hedge: "Fetch | None" = None
    is_hedge = False
    is_withdrawn = False
    """Its chunks have come by another request."""
    force_admit = False
    failure: Exception | None = None
    attempt_number = 0
    deaths = 0
    """Of the workers that have made its attempts."""

    def __init__(
        self,
        fetcher: "Fetcher",
        ref: ObjectRef,
        version: Version | None,
        context: RequestContext,
        worker: int,
    ) -> None:
        super().__init__(ref, context)
        self.version, self.worker = version, worker
        self.chunks: list[Chunk] = []
        self.began_as = context.priority
        self.is_shared = fetcher.has_shared_cache and bool(ref.bucket)
        self._fetcher = fetcher

    @property
    def is_cancelled(self) -> bool:
        return self.is_withdrawn or super().is_cancelled

    def job(self, *request: object) -> Message:
        """What the worker is sent for an attempt."""
        chunks = [(chunk.number, chunk.key.start, chunk.key.stop) for chunk in self.chunks if chunk.fetch]
        return "fetch", *request, chunks, int(self.priority), self.force_admit

    def attempt(self) -> None:
        self._fetcher.start_attempt(self)

    def abort(self) -> None:
        self._fetcher.links[self.worker].send(("abort", self.attempt_number))

    def finish(self, outcome: Exception | None) -> None:
        self._fetcher.finish(self, outcome)


class Fetcher:
    def __init__(
        self,
        scheduler: Scheduler,
        links: Sequence[Link],
        metrics: Metrics,
        on_version: Callable[[Fetch, Version], None],
        on_finish: Callable[[Fetch, Exception | None], None],
        has_shared_cache: bool,
    ) -> None:
        self.links, self.has_shared_cache = links, has_shared_cache
        self._scheduler, self._metrics = scheduler, metrics
        self._on_version, self._on_finish = on_version, on_finish
        self._numbers = itertools.count(1)
        self._attempts: dict[int, Fetch] = {}
        self._routes: list[dict[str, Route]] = [{} for _ in links]
        """What each worker has been told."""

    def link_with_route(self, worker: int, route: Route | None) -> Link:
        if route is not None and self._routes[worker].get(route.bucket) is not route:
            self._routes[worker][route.bucket] = route
            self.links[worker].send(("route", pickle.dumps(route)))
        return self.links[worker]

    def adopt_attempt(self, fetch: Fetch, number: int, batch: Request) -> None:
        fetch.attempt_number = number
        self._attempts[number] = fetch
        self._scheduler.hand_over(batch, fetch)

    def start_attempt(self, fetch: Fetch) -> None:
        link = self.link_with_route(fetch.worker, fetch.route)
        number = fetch.attempt_number = next(self._numbers)
        self._attempts[number] = fetch
        version, terms = fetch.version and tuple(fetch.version), tuple(fetch.terms)
        if type(fetch.version) is PinnedVersion:
            version = (*fetch.version, fetch.version.id)
        link.send(fetch.job(number, *fetch.ref, version, terms))

    def finish(self, fetch: Fetch, failure: Exception | None) -> None:
        other, fetch.hedge, fetch.failure = fetch.hedge, None, failure
        if other is not None:
            other.hedge = None
            if not (fetch.is_hedge and failure):  # The first request is still trying, and its outcome counts.
                other.is_withdrawn = True
                self._scheduler.reconsider()
        if not fetch.is_hedge:
            self._on_finish(fetch, failure)

    def held_by(self, worker: int) -> list[int]:
        return [number for number, fetch in self._attempts.items() if fetch.worker == worker]

    def lose(self, worker: int, attempts: list[int]) -> None:
        self._routes[worker].clear()
        for number in attempts:
            fetch = self._attempts.pop(number)
            fetch.deaths += 1
            kind = Cancelled if fetch.deaths < MOST_DEATHS else StoreError
            uri = fetch.ref.uri(self._scheduler.scheme)
            self._scheduler.attempt_ended(fetch, kind(f"{fetch.deaths} workers have died over {uri}"))

    # What workers report

    def found(self, attempt: int, version: tuple[Any, ...]) -> None:
        self._on_version(self._attempts[attempt], Version(*version))

    def stalled(self, attempt: int, seconds: float) -> None:
        fetch = self._attempts[attempt]
        if fetch.priority is not Priority.DEMAND or fetch.hedge or fetch.version is None:
            return
        if should_hedge(seconds, self._metrics) and not self._scheduler.limiter.is_throttled(
            time.monotonic()
        ):
            self._metrics.hedges += 1
            hedge = fetch.hedge = Fetch(
                self, fetch.ref, fetch.version, RequestContext(Priority.AHEAD), fetch.worker
            )
            hedge.chunks, hedge.hedge, hedge.is_hedge = fetch.chunks, fetch, True
            hedge.force_admit = fetch.force_admit
            self._scheduler.submit(hedge)

    def ended(self, attempt: int, received: int, failure: bytes | None) -> None:
        fetch = self._attempts.pop(attempt)
        self._metrics.bytes_fetched += 0 if fetch.is_shared else received
        self._scheduler.attempt_ended(fetch, failure and pickle.loads(failure))
