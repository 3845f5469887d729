"""A shared cache that is down, slow, full or read-only, or that lacks conditional writes."""

import time

import pytest

from tests.support import KiB, faults, random_bytes, wait_until
from tests.support.nodes import cache_flags, mount_node, settle, shared_stats
from tests.support.processes import replace_children


class Reader:
    """Reads files that nobody has read before, one by one."""

    def __init__(self, s3, count=400):
        self._files = [(f"{n:04}", s3.put(f"{n:04}", random_bytes(KiB, n))) for n in range(count)]

    def read(self, node, count):
        """Gives the seconds that it took."""
        began = time.monotonic()
        for _ in range(count):
            key, data = self._files.pop()
            assert (node / key).read_bytes() == data
        return time.monotonic() - began


def wait_for_state(node, words):
    wait_until(lambda: words in shared_stats(node)["state"])


@pytest.mark.parametrize(
    ("fault", "words"),
    [(faults.stall(), "no progress"), (faults.delay(0.5), "it takes 0.")],
    ids=["hung", "slow"],
)
def test_a_slow_cache_costs_a_few_seconds(s3, cache, sandbox, fault, words):
    reader = Reader(s3)
    node = mount_node(sandbox, s3, cache)
    cache.inject(fault, kind="GET")
    assert reader.read(node, 100) < 6
    assert shared_stats(node)["state"].startswith("left out") and words in node.log


def test_a_cache_that_is_down_at_first_is_used_once_it_is_up(s3, cache, sandbox):
    reader = Reader(s3)
    with cache.outage():
        node = mount_node(sandbox, s3, cache)
        assert reader.read(node, 20) < 2
    assert "without the shared cache" in node.output
    wait_for_state(node, "in use")
    reader.read(node, 5)
    settle(node)
    replace_children(node.path, "server")
    reader.read(node, 5)
    settle(node)
    assert shared_stats(node)["writes"] == len(cache.objects) == 10


def test_full_and_read_only_caches_fail_no_read_and_few_are_asked_without_hits(s3, cache, sandbox):
    reader = Reader(s3)
    node = mount_node(sandbox, s3, cache)
    with cache.inject(faults.status(507, "StorageFull"), kind="PUT", when=lambda put: len(put.body) > KiB):
        assert reader.read(node, 30) < 3
        wait_until(lambda: "not written to: the store answered 507" in node.log)
        settle(node)
    assert not any(stored.data for stored in cache.objects.values()), "others would wait for these claims"
    cache.inject(faults.status(403), kind="PUT")
    assert reader.read(node, 200) < 5
    wait_for_state(node, "no hits lately")
    cache.clear_log()
    reader.read(node, 160)
    assert cache.count("GET") == 10 and cache.count("PUT") < 20


def test_it_works_without_conditional_writes(s3, cache, sandbox):
    reader = Reader(s3)
    conditions = {"if-match", "if-none-match"}
    node = mount_node(sandbox, s3, cache)
    for fault in (faults.status(412, "PreconditionFailed"), faults.status(501, "NotImplemented")):
        with cache.inject(fault, kind="PUT", when=lambda put: bool(conditions & put.headers.keys())):
            reader.read(node, 5)
            settle(node)
    cache.inject(faults.delay(0.5), kind="PUT", when=lambda put: len(put.body) > KiB)
    reader.read(node, 1)
    node.unmount()  # It waits for that write.
    assert [len(stored.data) for stored in cache.objects.values()] == [KiB + 8] * 11


def test_a_hit_in_the_shared_cache_unlocks_nothing_on_the_disk(s3, sandbox, cache):
    s3.put_many({"shared": "shared" * 500, "private": "private"})
    first = sandbox.mount(s3, prefetch="off")
    assert (first / "private").read_text() == "private"
    first.unmount()
    ((node := mount_node(sandbox, s3, cache)) / "shared").read_text()
    wait_until(lambda: shared_stats(node)["writes"])
    s3.inject(faults.status(403), kind="GET")
    mounted = sandbox.mount(s3, *cache_flags(cache), prefetch="off")
    assert (mounted / "shared").read_text() == "shared" * 500
    with pytest.raises(PermissionError):
        (mounted / "private").read_text()
