"""How much of a large file is fetched for each way of reading it, through a new mount each time."""

import os
import random

import pytest

from tests.support import KiB, MiB, engines, faults, random_bytes
from tests.support.helpers import digest

engine = engines.engine


@pytest.fixture(scope="module")
def data():
    return random_bytes(1_000_003) * 400


@pytest.fixture
def mounted(module_s3, module_mount, data):
    module_s3.put("large", data)
    module_s3.clear_log()
    mounted = module_mount(cache_size=0)
    yield mounted
    mounted.kill()
    module_s3.heal()
    module_s3.delete("large")


def test_reading_a_header_fetches_little(module_s3, mounted, data):
    with (mounted / "large").open("rb") as file:
        assert file.read(8) + file.read(50_000) == data[:50_008]
        mounted.settle()
    assert module_s3.bytes_sent() <= 4_000_000


def test_random_reads_fetch_little(module_s3, mounted, data):
    with (mounted / "large").open("rb") as file:
        for offset in random.Random(0).sample(range(len(data)), 20):
            assert os.pread(file.fileno(), 1000, offset) == data[offset : offset + 1000]
    mounted.settle()
    assert module_s3.bytes_sent() <= 20 * 2 * MiB


def test_it_grows_runs_in_parallel_and_stops_when_the_reader_leaves(module_s3, mounted, data):
    module_s3.inject(faults.delay(0.3), kind="GET")  # It grows only for a reader that has to wait.
    with (mounted / "large").open("rb") as file:
        leads = []
        for length in (2 * MiB, 40 * MiB):
            start = file.tell()
            assert digest(file.read(length)) == digest(data[start : start + length])
            mounted.settle()
            leads.append(module_s3.bytes_sent() - file.tell())
        file.read(10 * MiB)
    mounted.settle()
    assert 0 < leads[0] < leads[1]
    assert module_s3.most_in_flight >= 4
    assert module_s3.bytes_sent() < len(data) * 0.6


def test_it_follows_several_streams_in_one_handle(module_s3, mounted, data):
    starts = [0, 130 * MiB, 260 * MiB]
    with (mounted / "large").open("rb") as file:
        for step in range(0, 12 * MiB, 256 * KiB):
            for offset in (start + step for start in starts):
                found = os.pread(file.fileno(), 256 * KiB, offset)
                assert digest(found) == digest(data[offset : offset + 256 * KiB])
        mounted.settle()
    fetched = [range(request.start, request.start + request.sent) for request in module_s3.requests("GET")]
    assert all(any(start + 17 * MiB in span for span in fetched) for start in starts)
