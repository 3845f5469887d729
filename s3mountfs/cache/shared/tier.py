"""The server's side of the shared cache: it signs in, judges how the cache does, and instructs the workers.

A cache that is left out for its reads is probed from here, so that no reader waits to find out whether it is
back. The probe goes through a store of its own, which follows a bucket to its region and renews keys.
"""

import asyncio
import logging
import threading
import time
from contextlib import suppress
from functools import partial

from s3mountfs.cache.messages import Purpose, SharedCacheReports, SharedCounter
from s3mountfs.cache.shared.entries import PROBE
from s3mountfs.cache.shared.health import READ_PAUSES, WRITE_PAUSES, Health, allowed_seconds
from s3mountfs.cache.shared.location import Location
from s3mountfs.cache.workers import Workers
from s3mountfs.errors import ConfigError, NotFound, ObjectChanged, StoreError, Unavailable
from s3mountfs.eventloop import Loop
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, KIB
from s3mountfs.store.runtime.runtime import Runtime
from s3mountfs.store.s3.client import S3Route
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_ROUTE_SECONDS = 10.0
_STARTUP_SECONDS = 3.0
_MOST_MISSES = 200
_UNTRIED = "it has not answered yet"


class SharedTier(SharedCacheReports):
    def __init__(self, location: Location, workers: Workers, metrics: Metrics, is_first: bool) -> None:
        """Call this on a thread. Only the first server of a mount fails on a wrong profile or endpoint."""
        self.location = location
        self.latest_failure = "it did not take them in time"
        self._workers, self._metrics = workers, metrics
        self._store = _open_store(location, workers.loop, is_first)
        for threads in (self._store.runtime.tasks.demand, self._store.runtime.tasks.credentials):
            threads.keep_one()
        self._reads, self._writes = Health(READ_PAUSES), Health(WRITE_PAUSES)
        self._reads.problem = _UNTRIED
        self._is_tried = threading.Event()
        self._route: S3Route | None = None
        self._misses_in_a_row = 0
        self._entry_size = 0
        """Of the latest entry that was read or written. Misses and claims queue behind such transfers."""
        self._writing: set[int] = set()
        self._instructions: tuple[S3Route | None, bool, bool] = None, True, False
        self._watcher = asyncio.run_coroutine_threadsafe(self._watch(), workers.loop)

    @property
    def is_used(self) -> bool:
        return not self._reads.problem

    @property
    def is_idle(self) -> bool:
        return not self._writing

    @property
    def problem(self) -> str:
        return self._reads.problem or self._writes.problem

    def first_problem(self) -> str:
        """From a thread: wait briefly for the first probe."""
        self._is_tried.wait(_STARTUP_SECONDS)
        return self._reads.problem

    def lose(self, worker: int) -> None:
        self._writing.discard(worker)
        self._tell(worker)

    def describe(self) -> str:
        if self._reads.problem:
            return f"left out: {self._reads.problem}"
        state = "in use" if self._misses_in_a_row < _MOST_MISSES else "no hits lately, so it is seldom asked"
        return f"{state}; not written to: {self._writes.problem}" if self._writes.problem else state

    # What workers report

    def shared_request(self, purpose: Purpose, size: int, seconds: float, problem: str) -> None:
        counters, health = self._metrics.shared, self._reads if purpose == "get" else self._writes
        if purpose == "get":
            counters.gets += 1
            counters.bytes_read += size
        else:
            counters.puts += 1
            counters.writes += purpose == "write" and size > 0
            counters.bytes_written += size
        now, in_flight = time.monotonic(), max(1, self._workers.in_flight)
        self._entry_size = size if size > KIB else self._entry_size
        is_late = seconds > allowed_seconds(self._entry_size, in_flight, self._workers.origin_seconds)
        if problem:
            counters.failures += 1
            self.latest_failure = problem
            health.note_failure(now, self.latest_failure, seconds / in_flight if is_late else None)
        elif is_late and purpose != "write":  # No reader waits for a write.
            health.note_late(now, _late(seconds), seconds)
        else:
            return health.note_prompt(now)
        return self._instruct()

    def shared_count(self, counter: SharedCounter) -> None:
        counters = self._metrics.shared
        setattr(counters, counter, getattr(counters, counter) + 1)
        self._misses_in_a_row = self._misses_in_a_row + 1 if counter == "misses" else 0
        self._instruct()

    def shared_writing(self, worker: int, is_busy: bool) -> None:
        (self._writing.add if is_busy else self._writing.discard)(worker)

    def shared_backlog(self, seconds: float) -> None:
        cost = seconds / max(1, self._workers.in_flight)
        self._writes.note_failure(time.monotonic(), "writes do not keep up with reads", cost)
        self._instruct()

    # Instructions

    def _instruct(self) -> None:
        route, writes = self._route if self.is_used else None, not self.problem
        instructions = route, self._misses_in_a_row < _MOST_MISSES, writes
        if instructions == self._instructions:
            return
        old, self._instructions = self._instructions, instructions
        for worker in range(len(self._workers.jobs)):
            self._tell(worker)
        self._metrics.shared.set_state(self.describe())
        if old[2] != writes or (old[0] is None) != (route is None):
            level = logging.WARNING if self.problem else logging.INFO
            log.log(level, "the shared cache %s: %s", self.location, self.describe())

    def _tell(self, worker: int) -> None:
        route, asks, writes = self._instructions
        self._workers.jobs[worker].use_shared_cache(worker, route, self.location.folder.prefix, asks, writes)

    async def _watch(self) -> None:
        renewed_at = time.monotonic()
        while True:
            now = time.monotonic()
            if self._writes.is_due(now):
                self._writes.resume(now)
            if self._reads.is_due(now) or (self.is_used and now - renewed_at > _ROUTE_SECONDS):
                await self._renew(with_probe=not self.is_used)
                renewed_at = time.monotonic()
            self._instruct()
            self._metrics.shared.set_state(self.describe())
            self._is_tried.set()
            await asyncio.sleep(_TICK_SECONDS)

    async def _renew(self, with_probe: bool) -> None:
        def on_thread() -> S3Route:
            if with_probe:
                self._probe()
            return self._store.s3.router.route(self.location.folder.bucket)

        try:
            self._route = await asyncio.wrap_future(self._store.runtime.tasks.submit(on_thread, DEMAND))
        except Exception as error:
            self._reads.pause(time.monotonic(), str(error))
        else:
            if with_probe:
                self._reads.resume(time.monotonic())

    def _probe(self) -> None:
        """The first request also signs in and connects, so it gets further chances."""
        get = partial(self._store.get, self.location.ref(PROBE), 0, 1)
        self._store.s3.router.refuse_prompts()
        for _ in range(3):
            began = time.monotonic()
            with suppress(NotFound, ObjectChanged):
                get()
            seconds = time.monotonic() - began
            if seconds <= allowed_seconds(0, self._workers.in_flight + 1, self._workers.origin_seconds):
                return
        raise Unavailable(_late(seconds))


def _open_store(location: Location, loop: Loop, signs_in: bool) -> Store:
    connection, metrics = location.connection, Metrics()
    store = partial(Store, connection, metrics, location.folder.bucket, Runtime(connection, metrics, loop))
    try:
        if signs_in:
            return store()
    except ConfigError as error:
        raise ConfigError(f"The shared cache {location}: {error}") from None
    except StoreError:  # The probes will try again, and tell.
        pass
    return store(location.connection.endpoint_url or "the default endpoint")


def _late(seconds: float) -> str:
    return f"it takes {seconds:.1f} s to answer"
