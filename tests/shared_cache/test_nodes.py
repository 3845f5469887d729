"""Three nodes on one shared cache. Each test has a folder of its own."""

import json
import os
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import pytest

from s3mountfs.cache.shared.entries import Entry, entry_for, is_claim, new_claim
from s3mountfs.model import ObjectRef
from tests.support import FaultyS3, KiB, MiB, Mount, faults, random_bytes, wait_until
from tests.support.helpers import digest
from tests.support.nodes import PREFIX, cache_flags, mount_node, read_at_once, settle, shared_stats
from tests.support.processes import children_of, kill_all, report_of
from tests.support.writable import WritableS3


class Cluster(NamedTuple):
    origin: FaultyS3
    cache: WritableS3
    nodes: list[Mount]

    def entry(self, key: str, start: int = 0) -> Entry:
        stored, ref = self.origin.objects[key], ObjectRef(self.origin.name, key)
        size = len(stored.data)
        return entry_for(self.origin.url, ref, stored.etag.strip('"'), size, start, min(size, start + MiB))

    def place(self, key: str, start: int = 0) -> str:
        return f"{PREFIX}/{self.entry(key, start).name}"

    def has(self, key: str) -> bool:
        stored = self.cache.objects.get(self.place(key))
        return bool(stored) and stored.data == self.entry(key).encode(self.origin.objects[key].data[:MiB])


@pytest.fixture(scope="module")
def _cluster(module_s3, module_sandbox) -> Iterator[Cluster]:
    with WritableS3() as cache:
        options = [{"cache_size": "64MiB", "workers": 2}, {}, {}]
        nodes = [mount_node(module_sandbox, module_s3, cache, metadata_ttl=0, **own) for own in options]
        yield Cluster(module_s3, cache, nodes)


@pytest.fixture
def cluster(_cluster: Cluster) -> Iterator[Cluster]:
    yield _cluster
    for server in (_cluster.origin, _cluster.cache):
        server.heal()
    settle(*_cluster.nodes)


def test_objects_of_every_size_leave_the_origin_once(cluster):
    origin, cache, (first, second, _) = cluster
    sizes = (0, 1, 64 * KiB, 64 * KiB + 1, MiB, 3 * MiB - 5, 9 * MiB + 7)
    files = {f"sizes/{size}": origin.put(f"sizes/{size}", random_bytes(size, size)) for size in sizes}
    for node in (first, second):
        assert all(digest((node / key).read_bytes()) == digest(data) for key, data in files.items())
        settle(node)
    assert origin.bytes_sent(files) == sum(sizes)
    reports = [report_of(node.path) for node in cluster.nodes]
    assert sum(report["bytes_fetched"] for report in reports) == origin.bytes_sent()
    assert sum(report["requests"]["get"] for report in reports) == origin.count("GET")
    assert sum(report["shared_cache"]["puts"] for report in reports) == cache.count("PUT")
    assert reports[0]["shared_cache"]["writes"] == reports[1]["shared_cache"]["hits"] == 17
    assert {request.kind for request in origin.log} <= {"GET", "HEAD", "LIST"}


def test_a_new_version_has_an_entry_of_its_own(cluster):
    origin, _, (first, second, _) = cluster
    origin.put("versions/a", "old")
    assert (first / "versions/a").read_text() == "old"
    settle(first)
    origin.put("versions/a", "new")
    assert (second / "versions/a").read_text() == "new"


def test_nodes_divide_a_large_object_among_them(cluster):
    origin, _, nodes = cluster
    data = origin.put("model/weights", random_bytes(24 * MiB))
    origin.inject(faults.delay(0.05), kind="GET")
    assert read_at_once([node / "model/weights" for node in nodes]) == [digest(data)] * 3
    assert origin.bytes_sent("model/weights") <= 1.5 * len(data)  # On a busy machine, a node may hedge.
    assert sum(shared_stats(node)["waits"] for node in nodes) > 0


def test_a_sparse_read_takes_only_its_blocks_from_the_cache(cluster):
    origin, cache, (first, second, _) = cluster
    data, offset = origin.put("sparse/tokens", random_bytes(16 * MiB)), 9 * MiB + 300 * KiB
    for node in (first, second):
        with (node / "sparse/tokens").open("rb", buffering=0) as file:
            assert os.pread(file.fileno(), 100, offset) == data[offset : offset + 100]
        settle(node)
    assert origin.bytes_sent("sparse/tokens") == MiB
    assert 64 * KiB < cache.bytes_sent(cluster.place("sparse/tokens", 9 * MiB)) < 200 * KiB


def test_damaged_cut_and_foreign_entries_are_replaced(cluster):
    origin, cache, (node, *_) = cluster
    origin.put("damage/other", random_bytes(200 * KiB, "other"))
    block = 64 * KiB + 8
    damages = {
        "flipped": lambda good: good[:-9] + bytes([good[-9] ^ 1]) + good[-8:],
        "cut": lambda good: good[: 2 * block],
        "swapped": lambda good: good[block : 2 * block] + good[:block] + good[2 * block :],
        "longer": lambda good: good + bytes(5 * MiB),
        "foreign": lambda _: cluster.entry("damage/other").encode(origin.objects["damage/other"].data),
    }
    before = shared_stats(node)["damaged"]
    for name, damage in damages.items():
        data = origin.put(key := f"damage/{name}", random_bytes(200 * KiB, name))
        cache.put(cluster.place(key), damage(cluster.entry(key).encode(data)))
        assert digest((node / key).read_bytes()) == digest(data)
        settle(node)
        assert cluster.has(key), name
    assert shared_stats(node)["damaged"] == before + len(damages)


def test_an_old_claim_delays_nobody(cluster):
    origin, cache, (node, *_) = cluster
    origin.put("old/a", "data")
    cache.put(cluster.place("old/a"), new_claim(), mtime=0x10000)
    cache.inject(faults.set_header("Date", "Fri, 02 Jan 1970 00:00:00 GMT"))
    waits = shared_stats(node)["waits"]
    assert (node / "old/a").read_text() == "data"
    settle(node)
    assert cluster.has("old/a") and shared_stats(node)["waits"] == waits


def test_a_dead_holder_is_replaced_and_a_slow_one_is_waited_for(cluster, pool):
    origin, cache, (slow, dying, waiting) = cluster
    data = {key: origin.put(key, random_bytes(MiB, key)) for key in ("holders/slow", "holders/dead")}
    origin.inject(faults.trickle(32 * KiB, 0.14), kind="GET", key="holders/slow")
    origin.inject(faults.delay(1), kind="GET", key="holders/dead", times=1)
    paths = [slow / "holders/slow", dying / "holders/dead"]
    reads = [pool.submit(path.read_bytes) for path in paths]
    wait_until(lambda: all(origin.count("GET", key) for key in data))
    assert all(is_claim(cache.objects[cluster.place(key)].data) for key in data)
    kill_all(children_of(dying.path, "worker"))
    began = time.monotonic()
    expected = [digest(each) for each in data.values()]
    assert read_at_once([waiting / key for key in data]) == expected
    assert time.monotonic() - began < 10
    assert [digest(read.result()) for read in reads] == expected
    assert (origin.count("GET", "holders/slow"), origin.count("GET", "holders/dead")) == (1, 2)


def test_a_claim_that_hangs_gives_way_to_the_entry(cluster, pool):
    origin, cache, (node, *_) = cluster
    data = origin.put("overtaken/a", random_bytes(100 * KiB))
    claim = cache.inject(faults.stall(released := threading.Event()), kind="PUT")
    read = pool.submit((node / "overtaken/a").read_bytes)
    wait_until(lambda: claim.hits)
    cache.put(cluster.place("overtaken/a"), cluster.entry("overtaken/a").encode(data))
    assert digest(read.result(timeout=2)) == digest(data)
    assert origin.count("GET", "overtaken/a") == 0
    released.set()


def test_failures_of_the_origin_are_retried_as_ever(cluster):
    origin, _, (node, *_) = cluster
    data = {key: origin.put(key, random_bytes(MiB, key)) for key in ("retries/refused", "retries/cut")}
    origin.inject(faults.status(500), kind="GET", key="retries/refused", times=2)
    origin.inject(faults.cut_body(0.5), kind="GET", key="retries/cut", when=lambda r: r.start < MiB - 9)
    began = time.monotonic()
    assert read_at_once([node / key for key in data]) == [digest(each) for each in data.values()]
    assert time.monotonic() - began < 2.5, "it has waited for its own claim"
    settle(node)
    assert cluster.has("retries/refused")


def test_warm_shards_fill_it_from_nodes_with_and_without_a_disk(cluster, module_sandbox):
    origin, cache, (with_disk, without, reader) = cluster
    files = {f"warm/{n}": origin.put(f"warm/{n}", random_bytes(n * 500 * KiB + 1, n)) for n in range(6)}
    (with_disk / "warm/0").read_bytes()
    settle(with_disk)
    cache.delete(cluster.place("warm/0"))  # As a lifecycle rule would, while the disk keeps it.
    for number, node in enumerate((with_disk, without)):
        done = module_sandbox.cli("warm", node / "warm", "--shard", f"{number}/2", check=True)
        assert "The shared cache" in done.stdout and "holds 3 files" in done.stdout
    assert all(digest((reader / key).read_bytes()) == digest(data) for key, data in files.items())
    assert origin.bytes_sent(files) == sum(map(len, files.values())) + 1


def test_info_and_clear_touch_only_our_entries(cluster, module_sandbox):
    origin, cache, (node, *_) = cluster
    origin.put("clear/a", "data")
    (node / "clear/a").read_bytes()
    settle(*cluster.nodes)
    ours = {key: len(stored.data) for key, stored in cache.objects.items()}
    others = {f"{PREFIX}/notes.txt", f"{PREFIX}/s3mountfs-v1/notes.txt", cluster.entry("clear/a").name}
    cache.put_many(dict.fromkeys(others, "mine"))
    cli, flags = module_sandbox.cli, cache_flags(cache)
    report = json.loads(cli("cache", "info", "--json", *flags, check=True).stdout)
    assert (report["entries"], report["bytes"]) == (len(ours), sum(ours.values()))
    variables = {"S3MOUNTFS_SHARED_CACHE": flags[1], "S3MOUNTFS_SHARED_CACHE_ENDPOINT_URL": flags[3]}
    cli("cache", "clear", env=variables, check=True)
    assert cluster.has("clear/a")
    assert "Freed" in cli("cache", "clear", *flags, check=True).stdout
    assert set(cache.objects) == others
    shown = cli("stats", node.path, check=True).stdout
    assert f"{flags[1]}, in use" in shown and "From origin" in shown
