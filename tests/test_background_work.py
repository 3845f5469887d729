"""What the daemon's threads do when the cache or the machine has no more to give."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.disk import DiskCache
from s3mountfs.lookahead import fill
from s3mountfs.lookahead.shuffle import Dataset, Subtree
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, Errand, Priority
from s3mountfs.namespace.live import LiveNamespace
from s3mountfs.store.connection import Connection
from s3mountfs.store.gate import Gate
from s3mountfs.store.store import Store
from s3mountfs.store.workers import Workers
from tests.support import MiB, wait_until


@pytest.mark.parametrize(
    ("cache_size", "chunk_size"), [(4 * MiB, MiB), (512 * MiB, 64 * MiB)], ids=["disk", "memory"]
)
def test_a_fill_comes_to_rest_at_a_file_that_has_no_room(s3, tmp_path, monkeypatch, cache_size, chunk_size):
    monkeypatch.setattr(fill, "_GIVE_UP_AFTER", 0.1)
    s3.put_many({"a": b"small", "b": bytes(16 * MiB)})
    store = Store(Connection(endpoint_url=s3.url), Metrics(), s3.name)
    disk = DiskCache(tmp_path / "cache", cache_size, s3.url)
    cache = ChunkCache(store, Metrics(), chunk_size=chunk_size, memory_limit=32 * MiB, disk=disk)
    everything = Dataset([Subtree("", deep=True)], None, 0)
    filling = fill.Fill(everything, LiveNamespace(store, s3.name, "", 300), cache, store.workers, eager=True)
    try:
        wait_until(lambda: not filling.advance(), timeout=10)
    finally:
        cache.tiers.close()
    assert [request.key for request in s3.requests("GET")] == ["a"]


def test_a_job_runs_even_if_no_thread_can_be_started(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert Workers(Gate(4), 4).submit(lambda: "done", DEMAND).result(0) == "done"


def test_demand_takes_the_places_that_guesses_leave_and_none_of_theirs():
    gate, bulk = Gate(8), Errand(Priority.BULK)
    assert [gate.enter(errand) for errand in [DEMAND] * 2 + [bulk] * 6] == [False] * 2 + [True] * 6
    with ThreadPoolExecutor() as pool:
        guess = pool.submit(gate.enter, bulk)
        gate.leave(guessed=False, throttled=False)
        assert pool.submit(gate.enter, DEMAND).result(5) is False
        waited = not guess.done()
        gate.leave(guessed=True, throttled=False)
    assert waited
    assert guess.result() is True
