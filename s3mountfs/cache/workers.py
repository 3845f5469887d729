"""The server's links to its workers, and the attempts that they make.

Chunks, batches and fills of the shared cache are all a WorkerRequest. The scheduler decides when one makes an
attempt, a worker makes it, and its AttemptResult is counted here.
"""

import time
from abc import abstractmethod

from s3mountfs.cache.messages import AttemptReports, AttemptResult, Fields, Jobs
from s3mountfs.errors import StoreError
from s3mountfs.ipc.link import Link
from s3mountfs.ipc.state import MOST_DEATHS
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, RequestContext, Version
from s3mountfs.store.backend import Request, Route
from s3mountfs.store.failures import Cancelled
from s3mountfs.store.runtime.scheduler import Scheduler
from s3mountfs.store.store import Store


class WorkerRequest(Request):
    deaths = 0
    """How many workers have died during its attempts."""

    def __init__(
        self, workers: "Workers", worker: int, ref: ObjectRef, context: RequestContext, number: int = 0
    ) -> None:
        super().__init__(workers.store.backend_for(ref), ref, context)
        self._workers, self.worker, self.number = workers, worker, number or workers.take_numbers(1)

    @abstractmethod
    def send(self, jobs: Jobs) -> None:
        """Tell the worker what to attempt."""

    def attempt(self) -> None:
        self._workers.start(self)

    def abort(self) -> None:
        self._workers.jobs[self.worker].abort(self.number)

    def note_version(self, version: Version) -> None:
        """A reply has named the version, which the request did not know."""

    def note_stall(self, seconds: float) -> None:
        """The attempt has made no progress for so long."""

    def end_attempt(self, scheduler: Scheduler, result: AttemptResult) -> None:
        scheduler.attempt_ended(self, result.failure)


class Workers(AttemptReports):
    def __init__(self, store: Store, metrics: Metrics, count: int) -> None:
        self.store, loop, scheduler = store, store.runtime.loop, store.runtime.scheduler
        self.loop, self.links = loop, [Link[Jobs](loop) for _ in range(count)]
        self.jobs = [link.send for link in self.links]
        self.submit = scheduler.submit
        self.origin_seconds = 0.0
        """What a GET has lately taken that went past the shared cache."""
        self._scheduler, self._metrics = scheduler, metrics
        self._next_number = 1
        self._running: dict[int, WorkerRequest] = {}
        self._routes: list[dict[str, Route]] = [{} for _ in range(count)]
        """What each worker has been told."""

    @property
    def in_flight(self) -> int:
        return self._scheduler.limiter.active

    def take_numbers(self, count: int) -> int:
        """Reserve `count` consecutive numbers, and give the first."""
        self._next_number += count
        return self._next_number - count

    def start(self, request: WorkerRequest) -> None:
        route, known, jobs = request.route, self._routes[request.worker], self.jobs[request.worker]
        if route is not None and known.get(route.bucket) is not route:
            known[route.bucket] = route
            jobs.route(route, request.backend.uses_login)
        self._running[request.number] = request
        request.send(jobs)

    def hand_over(self, batch: WorkerRequest, request: WorkerRequest) -> None:
        """One GET of the batch goes on as this request."""
        self._running[request.number] = request
        self._scheduler.hand_over(batch, request)

    def died_over(self, ref: ObjectRef, deaths: int) -> StoreError:
        kind = Cancelled if deaths < MOST_DEATHS else StoreError  # The scheduler repeats what is Cancelled.
        return kind(f"{deaths} workers have died over {self.store.uri(ref)}")

    def lose(self, worker: int) -> None:
        self._routes[worker].clear()
        for request in [request for request in self._running.values() if request.worker == worker]:
            request.deaths += 1
            self.ended(request.number, AttemptResult(failure=self.died_over(request.ref, request.deaths)))

    def found(self, request: int, version: Fields) -> None:
        self._running[request].note_version(Version(*version))

    def stalled(self, request: int, seconds: float) -> None:
        self._running[request].note_stall(seconds)

    def ended(self, request: int, result: AttemptResult) -> None:
        attempted = self._running.pop(request)
        if not attempted.is_shared:
            self._count(result)
        attempted.end_attempt(self._scheduler, result)

    def origin_asked(self, result: AttemptResult) -> None:
        self._count(result)
        if result.seconds:
            self._scheduler.answered_at = time.monotonic()
            self.origin_seconds += (result.seconds[-1] - self.origin_seconds) / 8

    def _count(self, result: AttemptResult) -> None:
        self._metrics.bytes_fetched += result.received
        if result.requests:
            self._metrics.note_request("get", result.requests)
        if result.seconds:
            self._metrics.note_latency("get", result.seconds[-1])
