"""The chunk table by itself, under random events, against workers that only remember what they were told."""

import random
from collections import Counter

import pytest

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.table import (
    CONSUMED,
    DROPPED,
    FAILED,
    FETCHING,
    OVERHEAD,
    PLANNED,
    PREFETCHING,
    READ,
    UNREAD,
    WRITING,
    Chunk,
    ChunkTable,
)
from s3mountfs.metrics import Metrics
from s3mountfs.model import KIB, ObjectRef, Priority

LIMIT, LARGEST = 256 * KIB, 16 * KIB
HELD = {UNREAD, WRITING, READ, CONSUMED}
NEXT = {
    PLANNED: {FETCHING, PREFETCHING},
    FETCHING: {WRITING, READ, CONSUMED, DROPPED, FAILED},
    PREFETCHING: {*HELD, DROPPED, FAILED},
    UNREAD: {WRITING, READ, CONSUMED, DROPPED},
    WRITING: {READ, CONSUMED, DROPPED},
    READ: {WRITING, CONSUMED, DROPPED},
    CONSUMED: {WRITING, DROPPED},
}


class Worker:
    def __init__(self):
        self.holds, self.dropped = set(), set()
        self.writes = []
        """The number of each chunk that it has to write, and whether as a prefetch."""

    def write(self, chunk, force_admit):
        assert chunk in self.holds
        self.writes.append((chunk, False))

    def skip_write(self, chunk):
        assert chunk in self.holds
        self.writes = [write for write in self.writes if write[0] != chunk]

    def drop(self, chunk):
        assert chunk not in self.dropped
        self.dropped.add(chunk)
        self.holds.discard(chunk)


class World:
    def __init__(self, seed, has_disk):
        self.random, self.has_disk, self.now = random.Random(seed), has_disk, 0.0
        self.workers, self.metrics = [Worker(), Worker()], Metrics()
        self.table = ChunkTable(LIMIT, has_disk, self.workers, self.metrics, lambda: self.now)
        self.keys = [
            ChunkKey(ObjectRef("b", str(name)), "etag", 0, self.random.randint(1, LARGEST))
            for name in range(80)
        ]
        self.live, self.unidentified, self.reserved = {}, set(), []
        self.numbers = iter(range(1, 10**9))
        self.moves = Counter()

    def some(self, *states):
        return self.random.sample(found, 1) if (found := self.all(*states)) else []

    def all(self, *states):
        return [chunk for chunk in self.live if chunk.state in states]

    def add(self, key, priority, is_identified=True):
        force_admit = self.random.random() < 0.1
        chunk = Chunk(key, next(self.numbers), self.random.randrange(2), priority, None, force_admit)
        self.table.add(chunk, is_identified=is_identified)
        self.live[chunk] = PLANNED
        return chunk

    # Events

    def demand(self):
        for key in self.table.absent([self.random.choice(self.keys)]):
            self.add(key, Priority.DEMAND)

    def start_demanded(self):
        for chunk in self.all(PLANNED)[:1]:
            if self.table.make_room(chunk.cost, Priority.DEMAND):
                self.table.start([chunk])

    def prefetch(self):
        priority = self.random.choice([Priority.AHEAD, Priority.BULK])
        for key in self.table.absent([self.random.choice(self.keys)]):
            if self.table.make_room(key.stop + OVERHEAD, priority):
                self.table.start([self.add(key, priority)])

    def discover(self):
        priority = self.random.choice(list(Priority))
        if self.table.make_room(LARGEST + OVERHEAD, priority):
            chunk = self.add(ChunkKey(ObjectRef("b", "?"), "", 0, LARGEST), priority, is_identified=False)
            self.table.start([chunk])
            self.unidentified.add(chunk)

    def batch(self):
        size, priority = (
            self.random.randint(1, 2 * LARGEST),
            self.random.choice([Priority.AHEAD, Priority.BULK]),
        )
        if self.reserved:
            self.table.release(*self.reserved.pop())
        elif self.table.make_room(size, priority):
            self.reserved.append((size, priority is Priority.BULK))
            self.table.reserve(*self.reserved[-1])

    def arrive(self):
        for chunk in self.some(FETCHING, PREFETCHING):
            if chunk in self.unidentified:
                self.unidentified.remove(chunk)
                self.table.identify(chunk, self.random.choice(self.keys))  # Another may have that key.
                continue
            worker = self.workers[chunk.worker]
            worker.holds.add(chunk.number)
            if self.has_disk:
                worker.writes.append((chunk.number, chunk.priority is not Priority.DEMAND))
            self.table.arrive(chunk)

    def fail(self):
        for chunk in self.some(FETCHING, PREFETCHING):
            self.table.fail(chunk, None)

    def read(self):
        key = self.random.choice(self.keys)
        self.table.note_read(key, self.table.find(key), self.random.choice([1, key.stop]))

    def write(self):
        if (worker := self.random.choice(self.workers)).writes:
            number, as_prefetch = worker.writes.pop(0)
            if chunk := self.table.numbered(number):
                self.table.note_written(chunk, self.random.random() < 0.6, as_prefetch)

    def warm(self):
        for chunk in self.some(*HELD) if self.has_disk else ():
            self.table.write_again(chunk, force_admit=True)

    def wait(self):
        self.now += self.random.choice([0.1, 0.3, 6])
        self.table.skip_overdue_writes()

    def abandon(self):
        self.table.abandon(self.random.choice(self.keys))

    def lose_worker(self):
        self.table.lose(worker := self.random.randrange(2))
        assert not self.workers[worker].holds
        self.workers[worker].writes.clear()

    def do(self, event):
        event()
        for chunk, before in list(self.live.items()):
            if chunk.state is not before:
                assert chunk.state in NEXT[before], (event.__name__, before, chunk.state)
                self.moves[before, chunk.state] += 1
                if chunk.state is DROPPED and event != self.lose_worker:
                    self.check_eviction(event, before)
            self.live[chunk] = chunk.state
            if chunk.state in (DROPPED, FAILED):
                assert chunk.number in self.workers[chunk.worker].dropped
                assert self.table.numbered(chunk.number) is None
                del self.live[chunk]
        self.check()

    def check_eviction(self, event, state):
        if state is WRITING:
            assert event in (self.write, self.wait)
        if state is UNREAD:
            assert event not in (self.demand, self.start_demanded, self.arrive, self.fail)

    def check(self):
        table = self.table

        def size(*states):
            return sum(chunk.cost for chunk in self.all(*states))

        reserved = sum(amount for amount, _ in self.reserved)
        assert table.used == size(FETCHING, PREFETCHING, *HELD) + reserved
        assert table.used <= LIMIT or not self.all(READ, CONSUMED)
        assert size(PREFETCHING, UNREAD) + reserved <= table.prefetch_limit
        bulk = [
            c for c in self.all(PREFETCHING) if c.priority is Priority.BULK and c not in self.unidentified
        ]
        reserved_bulk = sum(amount for amount, is_bulk in self.reserved if is_bulk)
        assert table.bulk_in_flight == sum(chunk.cost for chunk in bulk) + reserved_bulk
        assert set(self.all(WRITING)) <= set(table.unwritten) <= set(self.all(WRITING, UNREAD))
        assert table.unwritten_size == sum(chunk.cost for chunk in table.unwritten)
        for chunk in table.unwritten:  # Or it would be pinned for ever.
            assert chunk.number in dict(self.workers[chunk.worker].writes)
        for number, worker in enumerate(self.workers):
            assert worker.holds == {chunk.number for chunk in self.all(*HELD) if chunk.worker == number}
        assert all(table.find(key) in (None, *self.live) for key in self.keys)
        assert self.metrics.lookahead_used <= self.metrics.lookahead_fetched

    def run(self, steps):
        """Each seed has its own mix, so that some starve the disk, and others the readers."""
        common = [self.demand, self.start_demanded, self.prefetch, self.arrive, self.read, self.write]
        rare = [self.discover, self.batch, self.fail, self.warm, self.wait, self.abandon]
        weights = [self.random.randint(2, 20) for _ in common] + [1] * len(rare) + [0.1]
        for event in self.random.choices([*common, *rare, self.lose_worker], weights, k=steps):
            self.do(event)


@pytest.mark.parametrize("has_disk", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_the_books_balance_and_every_demand_is_met(seed, has_disk):
    world = World(seed, has_disk)
    world.run(600)
    for _ in range(2000):
        if not (world.all(PLANNED, FETCHING, PREFETCHING) or world.table.unwritten):
            break
        for event in (world.start_demanded, world.arrive, world.write):
            world.do(event)
    assert not world.all(PLANNED, FETCHING, PREFETCHING, WRITING)
    while world.reserved or world.live:
        world.do(world.batch if world.reserved else world.lose_worker)
    assert (world.table.used, world.table.bulk_in_flight, world.table.unwritten_size) == (0, 0, 0)


def test_the_random_events_reach_every_state():
    moves = Counter()
    for has_disk in (True, False):
        (world := World(0, has_disk)).run(1500)
        moves += world.moves
    assert {after for _, after in moves} == set().union(*NEXT.values())
    assert moves[READ, WRITING] and moves[UNREAD, DROPPED] and moves[READ, DROPPED]


def test_a_fetch_larger_than_the_budget_runs_once_it_is_alone():
    table = ChunkTable(LIMIT, False, [Worker()], Metrics())
    table.add(chunk := Chunk(ChunkKey(ObjectRef("b", "k"), "etag", 0, 1), 1, 0, Priority.DEMAND))
    table.start([chunk])
    assert not table.make_room(2 * LIMIT, Priority.DEMAND)
    table.arrive(chunk)
    assert table.make_room(2 * LIMIT, Priority.DEMAND)
