"""What the readers' waiting decides: whether a fill is worth its price, and what `stats` advises."""

import os
import random
import subprocess
import threading
import time
from contextlib import closing

import pytest

from s3mountfs.lookahead.advice import advise
from s3mountfs.lookahead.fill import most_to_fetch
from s3mountfs.lookahead.waits import Summary, Waits
from s3mountfs.metrics import Metrics
from s3mountfs.namespace import known
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store
from tests.support import KiB, MiB, faults, run_python, wait_until

KEYS = [f"train/{n % 10}/{n:05}.jpg" for n in range(1000)]
SHUFFLED = random.Random(0).sample(KEYS, len(KEYS))


@pytest.fixture
def s3(s3):
    s3.put_many({key: key for key in KEYS})
    return s3


def scanned(mounted):
    list(os.walk(mounted.path))
    return mounted


def read(mounted, keys, pause=0):
    for key in keys:
        assert (mounted / key).read_text() == key
        time.sleep(pause)


def fetched(s3):
    return {request.key for request in s3.requests("GET") if request.status == 206}


def test_a_reader_who_hardly_waits_gets_no_fill(s3, mount):
    read(mounted := scanned(mount(metadata_ttl="indefinite")), SHUFFLED[:40], pause=0.1)
    mounted.settle()
    assert s3.count("GET") == 40


@pytest.mark.parametrize(("opens", "readers"), [([7, 7, 7], 1), ([7, 7, 8, 8, 9], 2), ([7, 8, 9], 6)])
def test_waits_that_are_reported_late_do_not_count_as_more_readers(opens, readers):
    waits = Waits(Metrics())
    waits.opens.update(opens)
    waits.change(6)
    waits.change(-6)
    assert waits.readers() == readers


def test_a_fill_yields_to_an_announced_order(s3, mount):
    mounted = scanned(mount())
    s3.latency = 0.01
    channel.opened(str(mounted.path), None)
    read(mounted, SHUFFLED[:50])
    channel.announce(str(mounted.path), "loader", 0, SHUFFLED[50:200])
    read(mounted, SHUFFLED[50:200])
    mounted.settle()
    assert s3.count("GET") == 200


def test_a_fill_yields_to_a_loader_whose_workers_read(s3, mount):
    mounted = scanned(mount())
    s3.latency = 0.02
    channel.opened(str(mounted.path), None)
    subprocess.run(["cat", *SHUFFLED[:60]], cwd=mounted.path, capture_output=True, check=True, timeout=60)
    mounted.settle()
    assert s3.count("GET") == 60


def test_a_fill_does_not_yield_to_the_loader_of_another_job(s3, mount):
    mounted = scanned(mount())
    s3.latency = 0.02
    run_python(f"import sys, {channel.__name__} as channel; channel.opened(sys.argv[1], None)", mounted.path)
    read(mounted, SHUFFLED[:60])
    mounted.settle()
    assert s3.count("GET") > 100


@pytest.mark.parametrize(
    ("read", "size", "nodes", "most"),
    [
        (1e6, 1e5, 1, 1e8),
        (1e8, 1e6, 1, 2e9),
        (1e7, 1e4, 1, 2e8),
        (1e9, 1e5, 1, 1e10),
        (1e10, 1e5, 8, 1.25e10),
    ],
)
def test_past_its_first_files_a_fill_takes_ten_times_what_was_read(read, size, nodes, most):
    assert most_to_fetch(int(read), int(size), nodes) == most


@pytest.mark.parametrize("kind", ["GET", "LIST"])
def test_a_fill_goes_on_after_an_outage(s3, mount, kind):
    with s3.inject(faults.status(500), kind=kind, after=1) as outage:
        mounted = mount(prefetch="all", manifest="off")
        wait_until(lambda: outage.hits and "the store is failing" in mounted.stats()["lookahead_state"])
    wait_until(lambda: fetched(s3) == set(KEYS))


def test_after_a_finished_fill_new_files_are_still_followed_in_order(s3, mount, cli):
    read(mounted := scanned(mount()), SHUFFLED)
    mounted.settle()
    s3.put_many({key: key for key in (f"train/new/{n:03}.jpg" for n in range(400))})
    cli("refresh", mounted / "train/new", check=True)
    new = [f"train/new/{name}" for name in os.listdir(mounted / "train/new")]
    read(mounted, new[:12])
    wait_until(lambda: set(new[12:16]) <= fetched(s3), timeout=10)


def test_waiting_for_a_slow_link_shows_while_it_lasts(s3, mount, cli, pool):
    s3.put("large", bytes(6 * MiB))
    mounted = mount()
    with s3.inject(faults.trickle(64 * KiB, 0.2), kind="GET"):
        began, reader = time.monotonic(), pool.submit((mounted / "large").read_bytes)
        wait_until(lambda: mounted.stats()["wait_seconds"] > 2)
        assert not reader.done()
        report = mounted.stats()
        assert report["wait_seconds"] <= time.monotonic() - began
    assert report["wait_share"] > 0.5
    assert report["advice"].startswith("nothing: the link")
    shown = cli("stats", mounted.path, check=True).stdout
    assert "of the readers' time" in shown and "leaves out transfer" in shown


def test_cached_reads_are_no_waiting(s3, mount):
    s3.put("large", bytes(6 * MiB))
    mounted = mount(metadata_ttl="indefinite")
    with (mounted / "large").open("rb", buffering=0) as file:
        file.read()
        mounted.settle()
        time.sleep(0.3)
        before = mounted.stats()["wait_seconds"]
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), 6 * MiB, 0) == bytes(6 * MiB)
        time.sleep(0.3)
        assert mounted.stats()["wait_seconds"] == before > 0


def test_shuffled_misses_are_advised_to_run(s3, mount):
    mounted = scanned(mount(metadata_ttl="indefinite"))
    s3.latency = 0.1
    read(mounted, SHUFFLED[:20])
    wait_until(lambda: "s3mountfs run" in mounted.stats()["advice"], timeout=5)


@pytest.mark.parametrize(
    ("waits", "is_order_known", "advice"),
    [
        (Summary(0.02, 1, 1), False, "hardly wait"),
        (Summary(0.9, 0.7, 0), False, "an index"),
        (Summary(0.9, 0.1, 0.8), True, "a larger --cache-size"),
        (Summary(0.9, 0.1, 0), True, "the link"),
    ],
)
def test_the_advice_follows_the_cause(waits, is_order_known, advice):
    assert advice in advise(waits, is_off=False, is_order_known=is_order_known, is_link_full=False)


def test_among_more_names_than_are_kept_a_file_costs_one_head(s3, monkeypatch, caplog):
    monkeypatch.setattr(known, "NAME_LIMIT", 100)
    monkeypatch.setattr(known, "_FEWEST_DROPPED", 10)
    monkeypatch.setattr(known, "_ROOM_BESIDE_A_HUGE_FOLDER", 0)
    with closing(Store(Connection(endpoint_url=s3.url), Metrics(), s3.name)) as store:
        live = LiveNamespace(store, s3.name, "", 300)
        for key in SHUFFLED[:400]:
            live.lookup(key)
        s3.clear_log()
        assert all(live.lookup(key).size == len(key) for key in SHUFFLED[400:600])
    assert s3.count() == s3.count("HEAD") <= 200
    assert "s3mountfs index" in caplog.text


def test_a_quick_reader_of_the_disk_cache_gets_its_files_pushed(s3, mount):
    read(first := scanned(mount()), SHUFFLED)
    first.settle()
    first.unmount()
    mounted = scanned(mount())
    read(mounted, SHUFFLED[:200])
    mounted.settle()
    before = mounted.stats()["disk_hits"]
    read(mounted, SHUFFLED[200:])
    assert mounted.stats()["disk_hits"] - before < 400


def test_a_small_file_is_fetched_while_its_open_is_checked(s3, mount, pool):
    mounted = scanned(mount())
    read(mounted, SHUFFLED[:1])
    time.sleep(2.1)  # The listing no longer vouches for it.
    s3.inject(faults.stall(answer := threading.Event()), kind="HEAD")
    reading = pool.submit(read, mounted, SHUFFLED[1:2])
    wait_until(lambda: s3.count("GET", SHUFFLED[1]), timeout=2)
    assert not reading.done()
    answer.set()
    reading.result()
    assert s3.count("GET") == 2
