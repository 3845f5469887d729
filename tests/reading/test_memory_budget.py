"""Many readers get along within one budget. What the process really uses is measured in benchmarks/."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support import KiB, MiB, random_bytes, wait_until
from tests.support.helpers import digest


def test_300_open_streams_all_finish_on_a_small_budget_and_few_connections(s3, mount):
    data = random_bytes(4 * MiB + 1)
    s3.put_many({f"{number}": data for number in range(300)})
    mounted = mount(memory_limit="32MiB", max_connections=8, cache_size="64MiB")
    with ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        files = [stack.enter_context((mounted / key).open("rb")) for key in s3.objects]
        for start in range(0, len(data), 2 * MiB):
            expected = digest(data[start : start + 2 * MiB])
            assert set(pool.map(lambda file: digest(file.read(2 * MiB)), files)) == {expected}


def test_no_connection_is_tied_to_an_open_handle(s3, mount):
    data = random_bytes(32 * MiB)
    s3.put_many({f"{number}": data for number in range(12)})
    mounted = mount(max_connections=2, cache_size=0, prefetch="off")
    with ExitStack() as stack:
        for key in s3.objects:
            assert digest(stack.enter_context((mounted / key).open("rb")).read(MiB)) == digest(data[:MiB])
        mounted.settle()
        wait_until(lambda: s3.in_flight == 0)


def test_concurrent_readers_share_one_fetch(s3, mount):
    data = s3.put("file", random_bytes(1_000_003) * 100)
    s3.latency = 0.02
    mounted = mount()

    def read_at_random(seed):
        # O_DIRECT keeps the kernel from merging the readers' requests before they reach the mount.
        descriptor = os.open(mounted / "file", os.O_RDONLY | os.O_DIRECT)
        try:
            for offset in random.Random(seed).sample(range(len(data)), 150):
                assert digest(os.pread(descriptor, 64 * KiB, offset)) == digest(
                    data[offset : offset + 64 * KiB]
                )
        finally:
            os.close(descriptor)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read_at_random, range(8)))
    mounted.settle()
    assert s3.bytes_sent() <= 1.1 * len(data)


def test_reading_the_end_of_a_chunk_leaves_its_start_in_memory(s3, mount):
    data = s3.put("file", random_bytes(40 * MiB))
    mounted = mount(prefetch="off", memory_limit="1GiB")
    descriptor = os.open(mounted / "file", os.O_RDONLY | os.O_DIRECT)
    try:
        for within in (MiB - 4 * KiB, 0):
            for offset in reversed(range(within, len(data), MiB)):
                assert os.pread(descriptor, 4 * KiB, offset) == data[offset : offset + 4 * KiB]
    finally:
        os.close(descriptor)
    assert mounted.stats()["disk_hits"] == 0
