"""Runs the GETs for chunks: reserves their memory, hedges the slow ones, and hands the bytes to the tiers."""

import time
from functools import partial

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.fetch import Cutter, Fetch, Flight
from s3mountfs.cache.hedging import SHORTEST_WAIT, should_hedge
from s3mountfs.cache.memory import cost_of
from s3mountfs.cache.tiers import Tiers
from s3mountfs.errors import StoreError
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, Errand, Priority
from s3mountfs.store.store import Store


class Fetcher:
    def __init__(self, store: Store, tiers: Tiers, metrics: Metrics) -> None:
        self.flights: dict[ChunkKey, Flight] = {}
        self.bulk_in_flight = 0
        self.memory_freed = tiers.lock.condition()
        self._store, self._tiers, self._metrics = store, tiers, metrics
        self._lock, self._memory = tiers.lock, tiers.memory

    def board(self, keys: list[ChunkKey], fetch: Fetch) -> list[Flight] | None:
        """Claim the leading keys that are still missing. None if memory is short. Call with the lock held."""
        flights = []
        for key in keys:
            if key in self.flights or key in self._memory:
                break
            flights.append(Flight(key, fetch))
        size = sum(cost_of(flight.key) for flight in flights)
        if not self._memory.reserve(size, fetch.priority):
            return None
        self.bulk_in_flight += size * (fetch.priority is Priority.BULK)
        for flight in flights:
            self.flights[flight.key] = flight
        return flights

    def launch(self, flights: list[Flight]) -> None:
        if flights:
            self._store.workers.start(partial(self._run, flights), flights[0].fetch.errand)

    def wait_for(self, flight: Flight) -> None:
        fetch = flight.fetch
        self._store.workers.promote(fetch.errand)
        while not flight.wait(SHORTEST_WAIT):
            if flight.hedged or fetch.progressed_at is None or self._store.throttled:
                continue
            if should_hedge(time.monotonic() - fetch.progressed_at, self._metrics):
                self._hedge(flight)

    def _run(self, flights: list[Flight]) -> None:
        fetch, first, last = flights[0].fetch, flights[0].key, flights[-1].key
        fetch.progressed_at = time.monotonic()
        try:
            cutter = Cutter(flights, self._deliver)
            self._store.get(first.ref, first.start, last.stop, fetch.version, cutter.feed, fetch.errand)
        except Exception as error:
            with self._lock:
                for flight in flights:
                    if not flight.landed:
                        del self.flights[flight.key]
                        flight.land(None, error)
        arrived = [
            ChunkWrite(each.key, each.data, fetch.priority, fetch.insist) for each in flights if each.data
        ]
        self._tiers.persist(*arrived)
        # Only now, because this thread has kept the data alive while it waited for the writer.
        size = sum(cost_of(flight.key) for flight in flights)
        with self._lock:
            self._memory.release(size, fetch.priority)
            if fetch.priority is Priority.BULK:
                self.bulk_in_flight -= size
            elif fetch.priority is Priority.DEMAND:
                self.memory_freed.notify(len(flights))

    def _deliver(self, flight: Flight, data: bytes) -> None:
        guessed = flight.fetch.priority is not Priority.DEMAND
        with self._lock:
            if not flight.landed:
                del self.flights[flight.key]
                self._tiers.keep(flight.key, data, guessed=guessed, wanted=flight.wanted)
                flight.land(data, None)

    def _hedge(self, flight: Flight) -> None:
        with self._lock:
            if (
                flight.hedged
                or flight.landed
                or not self._memory.reserve(cost_of(flight.key), Priority.DEMAND)
            ):
                return
            flight.hedged = True
            self._metrics.hedges += 1
        self._store.workers.start(partial(self._run_hedge, flight), DEMAND)

    def _run_hedge(self, flight: Flight) -> None:
        key, errand = flight.key, Errand(Priority.AHEAD)
        try:
            cutter = Cutter([flight], self._deliver)
            self._store.get(key.ref, key.start, key.stop, flight.fetch.version, cutter.feed, errand)
            if flight.data is not None:
                self._tiers.persist(ChunkWrite(key, flight.data, Priority.DEMAND))
        except StoreError:
            pass  # The first request is still trying, and its outcome counts.
        finally:
            with self._lock:
                self._memory.release(cost_of(key), Priority.DEMAND)
                self.memory_freed.notify_all()
