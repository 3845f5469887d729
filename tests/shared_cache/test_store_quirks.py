"""Shared caches on stores that limit writes, or are particular about conditions."""

import time

import pytest

from tests.support import KiB, MiB, faults, random_bytes
from tests.support.helpers import digest
from tests.support.nodes import mount_node, read_at_once, settle, shared_stats


@pytest.mark.parametrize("conditions", ["honoured", "ignored"], ids=["r2", "google"])
def test_a_cache_that_allows_one_write_a_second_gives_hits(s3, cache, sandbox, conditions):
    files = {f"{number}": s3.put(f"{number}", random_bytes(KiB, number)) for number in range(40)}
    data = s3.put("both", random_bytes(KiB))
    cache.inject(faults.one_write_a_second(), kind="PUT")
    if conditions == "ignored":
        cache.inject(faults.ignore_header("If-None-Match"), kind="PUT")
    first, second = (mount_node(sandbox, s3, cache, max_connections=4) for _ in range(2))
    began = time.monotonic()
    assert {key: (first / key).read_bytes() for key in files} == files
    assert time.monotonic() - began < 5, "readers have waited for the writes"
    settle(first)
    assert {key: (second / key).read_bytes() for key in files} == files
    assert (shared_stats(first)["writes"], shared_stats(second)["hits"], s3.count("GET", files)) == (40,) * 3
    assert cache.count("PUT") < 2.5 * len(files)

    s3.inject(faults.delay(0.1), kind="GET")
    assert read_at_once([first / "both", second / "both"]) == [digest(data)] * 2
    assert s3.count("GET", "both") == 1 and not any(shared_stats(n)["failures"] for n in (first, second))


def test_a_cache_that_throttles_every_write_delays_no_reader_for_long(s3, cache, sandbox):
    files = {f"{number}": s3.put(f"{number}", b"%d" % number) for number in range(40)}
    cache.inject(faults.status(429), kind="PUT")
    node, began = mount_node(sandbox, s3, cache), time.monotonic()
    assert {key: (node / key).read_bytes() for key in files} == files
    assert time.monotonic() - began < 5 and "throttling" in node.log


@pytest.mark.slow
def test_a_claim_is_renewed_on_a_cache_that_refuses_a_quoted_etag(s3, cache, sandbox):
    data = s3.put("slow", random_bytes(MiB))
    s3.inject(faults.trickle(32 * KiB, 0.14), kind="GET")
    cache.inject(faults.if_match_without_quotes, kind="PUT")
    nodes = [mount_node(sandbox, s3, cache) for _ in range(3)]
    assert read_at_once([node / "slow" for node in nodes]) == [digest(data)] * 3
    assert s3.count("GET", "slow") == 1
    assert sum('"' in put.headers.get("if-match", "") for put in cache.log) == 1
