"""Through real mounts: a job that reads a small part pays for little more than that part."""

import mmap
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import s3mountfs
from tests.support import KiB, MiB, random_bytes, run_python, wait_until
from tests.support.bucket import Object


def put_copies(s3, keys, data):
    s3.put(keys[0], data)
    s3.objects.update(dict.fromkeys(keys, s3.objects[keys[0]]))


def fetched_by(s3, mounted):
    mounted.settle()
    return s3.bytes_sent()


@pytest.mark.parametrize("order", ["shuffled", "strided"])
def test_a_node_fetches_only_its_own_shards(s3, mount, order):
    keys, data = [f"shards/{number:05}.tar" for number in range(1400)], random_bytes(3 * MiB)
    put_copies(s3, keys, data)
    own = (random.Random(0).sample(keys, len(keys)) if order == "shuffled" else keys)[::32]
    mounted = mount(cache_size=0)
    assert all((mounted / key).read_bytes() == data for key in own)
    assert fetched_by(s3, mounted) <= 1.25 * len(own) * len(data)


def test_one_node_of_many_fetches_little_beyond_its_small_files(s3, mount):
    keys, data = [f"train/c{c:02}/{i:03}.jpg" for c in range(20) for i in range(400)], random_bytes(8 * KiB)
    put_copies(s3, keys, data)
    own = random.Random(0).sample(keys, len(keys) // 64)
    s3.latency = 0.02
    mounted = mount(env={"WORLD_SIZE": "512", "LOCAL_WORLD_SIZE": "8"})
    assert all((mounted / key).read_bytes() == data for key in own)
    assert len(own) * len(data) < fetched_by(s3, mounted) <= 3 * len(own) * len(data)
    assert "s3mountfs run" in mounted.log
    assert "filling /train" in mounted.stats()["lookahead_state"]


@pytest.mark.parametrize(("pattern", "most"), [("auto", 4), ("random", 1.5)])
def test_clips_of_videos_start_no_fill(s3, mount, pattern, most):
    """A decoder reads the header, the index at the end, and its clip, which the kernel reads far beyond."""
    keys, data = [f"videos/{number:03}.mp4" for number in range(200)], random_bytes(16 * MiB)
    put_copies(s3, keys, data)
    mounted, chance, needed = mount(read_pattern=pattern), random.Random(0), 0
    for key in chance.sample(keys, 45):
        clip = chance.randrange(2 * MiB, 14 * MiB)
        with (mounted / key).open("rb", buffering=0) as file:
            for start, size in ((0, 32 * KiB), (len(data) - 32 * KiB, 32 * KiB), (clip, 320 * KiB)):
                file.seek(start)
                pieces = [file.read(32 * KiB) for _ in range(0, size, 32 * KiB)]
                assert b"".join(pieces) == data[start : start + size]
                needed += size
    assert fetched_by(s3, mounted) <= most * needed


@pytest.mark.parametrize("row_groups", [2, 4, 32])
def test_one_parquet_column(s3, mount, tmp_path, row_groups):
    rows = 2**19
    values = pa.Array.from_buffers(pa.int64(), rows, [None, pa.py_buffer(random_bytes(8 * rows))])
    table, local = pa.table({f"c{number}": values for number in range(16)}), tmp_path / "table.parquet"
    pq.write_table(table, local, row_group_size=rows // row_groups, compression="none", use_dictionary=False)
    s3.put("table.parquet", local.read_bytes())
    mounted = mount()
    assert pq.read_table(mounted / "table.parquet", columns=["c7"])["c7"] == table["c7"]
    assert fetched_by(s3, mounted) <= 3 * 8 * rows


@pytest.mark.parametrize(("how", "pattern"), [("read", "auto"), ("mmap", "random")])
def test_small_reads_in_a_huge_token_file(s3, mount, tmp_path, how, pattern):
    size = 200 * 1024 * MiB
    offsets = random.Random(0).sample(range(0, size, 4 * KiB), 300)
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(size)
        for offset in offsets:
            os.pwrite(file.fileno(), b"%4096d" % offset, offset)
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    s3.objects["tokens.bin"] = Object(data, '"0123456789abcdef0123456789abcdef"', 0, "STANDARD", {})
    mounted = mount(read_pattern=pattern)
    code = """
        import mmap, os, sys
        file = os.open(sys.argv[1], os.O_RDONLY)
        view = mmap.mmap(file, 0, access=mmap.ACCESS_READ)
        for at in map(int, sys.argv[3:]):
            assert int(view[at : at + 4096] if sys.argv[2] == "mmap" else os.pread(file, 4096, at)) == at
    """
    run_python(code, mounted / "tokens.bin", how, *offsets)
    assert fetched_by(s3, mounted) <= 40e6


def test_listing_ahead_pauses_with_the_reader(s3, mount):
    keys = [f"images/{number:05}.jpg" for number in range(20_000)]
    put_copies(s3, keys, b"x")
    s3.page_size = 10
    mounted = mount()
    assert all((mounted / key).read_bytes() == b"x" for key in random.Random(0).sample(keys, 40))
    mounted.settle()
    assert s3.count("LIST") < 100


@pytest.mark.slow
def test_a_paused_listing_gives_its_thread_back_and_goes_on_with_the_reader(s3, mount):
    keys = [f"images/{number:04}.jpg" for number in range(1500)]
    put_copies(s3, [*keys, "val/0.jpg"], b"x")
    s3.page_size = 10
    mounted, order = mount(max_connections=1), iter(random.Random(0).sample(keys, len(keys)))
    assert all((mounted / next(order)).read_bytes() == b"x" for _ in range(40))
    mounted.settle()
    s3mountfs.prefetch([mounted / "val/0.jpg"])
    wait_until(lambda: s3.count("GET", "val/0.jpg"))
    assert all((mounted / next(order)).read_bytes() == b"x" for _ in range(600))
    wait_until(lambda: (mounted / next(order)).read_bytes() and s3.count("GET") > len(keys), every=0.1)
