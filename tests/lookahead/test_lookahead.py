"""Look-ahead through real mounts: what it fetches unasked, and what it leaves alone."""

import os
import random

import pytest

from tests.support import KiB, MiB, faults, random_bytes, run_python, wait_until
from tests.support.disk import fetches
from tests.support.helpers import digest, open_uncached, read_tree
from tests.support.tree_model import MARK


def put_classes(s3, root, classes=10, files=40, size=2 * KiB, **options):
    keys = [f"{root}/c{c:03}/{i:04}.jpg" for c in range(classes) for i in range(files)]
    for key in keys:
        s3.put(key, random_bytes(size, key), **options)
    return keys


def shuffled(keys, seed=0):
    return random.Random(seed).sample(keys, len(keys))


def fetched(s3):
    return {request.key for request in s3.requests("GET")}


def read_all(mounted, keys, size=2 * KiB):
    for key in keys:
        assert (mounted / key).read_bytes() == random_bytes(size, key)


def scan(root):
    return sorted(os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)


def test_a_walk_over_tiny_folders_is_listed_flat_and_fetches_no_data(s3, mount):
    keys = put_classes(s3, "train", classes=800, files=20, size=1)
    mounted = mount()
    s3.latency = 0.01
    assert scan(mounted / "train") == [str(mounted / key) for key in keys]
    assert s3.count("LIST") < 120
    assert s3.count("GET") == 0


def test_a_walk_over_large_folders_is_listed_in_parallel(s3, mount):
    keys = put_classes(s3, "train", classes=24, files=150, size=1)
    mounted = mount()
    s3.latency = 0.2
    s3.clear_log()
    assert len(scan(mounted / "train")) == len(keys)
    assert s3.most_in_flight >= 4
    assert s3.count("LIST") <= 24 + 3


def test_a_flat_listing_agrees_with_the_tree(s3, mount):
    """Names such as `d1-x` sort between `d1` and `d1/`, and one folder overflows the pages of a sweep."""
    keys = [f"d{i}{tail}" for i in range(60) for tail in ("/a", "-x/b", ".txt", "/s/t/c", "/s.x")]
    keys += [f"d30/many/{i}" for i in range(4500)]
    s3.put_many(dict.fromkeys([*keys, "d40/s", "d41//bad", "d42/empty/"], b""))
    mounted = mount()
    assert scan(mounted.path) == sorted(str(mounted / key) for key in [*keys, f"d41/{MARK}dir=/bad"])
    assert os.listdir(mounted / "d42/empty") == []


def test_files_in_listing_order_are_fetched_ahead_and_then_no_more(s3, mount):
    keys = put_classes(s3, "train", classes=1, files=900)
    mounted = mount()
    scan(mounted.path)
    read_all(mounted, keys[:8])
    wait_until(lambda: set(keys[8:20]) <= fetched(s3))
    mounted.settle()
    assert fetched(s3) <= set(keys[:120])
    read_all(mounted, keys)
    assert s3.count("GET") == len(keys)


def test_files_in_manifest_order_are_fetched_ahead(s3, mount, tmp_path):
    keys = shuffled(put_classes(s3, "train"))
    (tmp_path / "files.txt").write_text("\n".join(keys))
    s3.deny_list = True
    mounted = mount(manifest=tmp_path / "files.txt")
    read_all(mounted, keys[:8])
    wait_until(lambda: set(keys[8:16]) <= fetched(s3))


def test_numbered_shards_are_fetched_ahead_without_a_listing(s3, mount):
    keys = [f"train-{i:04}.tar" for i in range(8)]
    for key in keys:
        s3.put(key, random_bytes(MiB, key))
    s3.deny_list = True
    mounted = mount()
    read_all(mounted, keys[:3], MiB)
    wait_until(lambda: set(keys[3:5]) <= fetched(s3))
    read_all(mounted, keys, MiB)
    mounted.settle()
    assert mounted.stats()["errors"] == 0


def test_numbered_shards_with_a_retrieval_fee_are_left_alone_without_a_listing(s3, mount):
    keys = [f"train-{i:04}.tar" for i in range(6)]
    for key in keys:
        s3.put(key, random_bytes(MiB, key), storage_class="GLACIER_IR")
    s3.deny_list = True
    read_all(mounted := mount(), keys[:3], MiB)
    wait_until(lambda: s3.count("HEAD", keys[4]))
    mounted.settle()
    assert fetched(s3) & set(keys) == set(keys[:3])


def test_a_shuffled_reader_gets_its_subtree_filled_and_no_other(s3, mount):
    train = put_classes(s3, "data/train")
    put_classes(s3, "data/val")
    s3.put_many({"config.json": "{}", "data/train/c000/notes.pdf": "x"})
    mounted = mount()
    (mounted / "config.json").read_bytes()
    order, s3.latency = iter(shuffled(train)), 0.005
    read_all(mounted, [next(order) for _ in range(80)])  # A reader who hardly waits gets no fill.
    while not set(train) <= fetched(s3) and (key := next(order, None)):
        read_all(mounted, [key])
        mounted.settle()
    assert len(list(order)) > len(train) / 2
    assert fetched(s3) == {*train, "config.json"}
    stats = mounted.stats()
    assert stats["lookahead_wasted"] > 100 * 2 * KiB

    read_all(mounted, train)
    assert s3.count("GET") == len(train) + 1
    after = mounted.stats()
    assert (after["lookahead_wasted"], after["lookahead_used"]) == (0, after["lookahead_fetched"])


def test_ten_random_files_cost_ten_gets(s3, mount):
    keys = put_classes(s3, "train")
    mounted = mount()
    scan(mounted.path)
    read_all(mounted, shuffled(keys)[:10])
    mounted.settle()
    assert s3.count("GET") == 10


def test_a_fill_takes_at_most_a_hundred_times_what_was_read(s3, mount):
    small = put_classes(s3, "train", files=10, size=100)
    for c in range(10):
        for i in range(30):
            s3.put(f"train/c{c:03}/large{i}.jpg", bytes(20 * KiB))
    mounted, s3.latency = mount(), 0.02
    read_all(mounted, shuffled(small)[:40], 100)
    wait_until(lambda: any("large" in key for key in fetched(s3)))
    mounted.settle()
    assert s3.bytes_sent() <= 101 * 40 * 100


def test_a_fill_stops_soon_after_the_reader(s3, mount):
    keys = put_classes(s3, "train", files=300, size=100)
    mounted, s3.latency = mount(max_connections=8), 0.02
    read_all(mounted, shuffled(keys)[:35], 100)
    s3.latency = 0.05
    read_all(mounted, shuffled(keys)[35:45], 100)
    mounted.settle()
    assert 45 < s3.count("GET") < 600


@pytest.mark.parametrize(
    ("storage_class", "prefetch"), [("GLACIER_IR", "auto"), ("STANDARD_IA", "all"), ("STANDARD", "off")]
)
def test_nothing_is_fetched_unasked(s3, mount, storage_class, prefetch):
    keys = put_classes(s3, "train", storage_class=storage_class)
    mounted = mount(prefetch=prefetch)
    read = {*shuffled(keys)[:60], *keys[:10]}
    read_all(mounted, shuffled(keys)[:60] + keys[:10])
    mounted.settle()
    assert fetched(s3) == read


def test_prefetch_all_fills_from_the_start(s3, mount):
    keys = put_classes(s3, "a") + put_classes(s3, "b/deeper", classes=2)
    mounted = mount(prefetch="all")
    wait_until(lambda: fetched(s3) == set(keys))
    read_all(mounted, keys)
    assert s3.count("GET") == len(keys)


def test_a_fill_from_a_manifest_shares_the_pages_of_a_large_folder(s3, mount, tmp_path):
    keys = [f"images/{i:05}.jpg" for i in range(2500)]
    s3.put_many(dict.fromkeys(keys, b"x"))
    (tmp_path / "files.txt").write_text("\n".join(keys))
    s3.inject(faults.delay(0.1), kind="LIST")
    mount(manifest=tmp_path / "files.txt", prefetch="all")
    wait_until(lambda: fetched(s3) >= set(keys))
    assert s3.count("LIST") < 40


def test_a_fill_never_evicts_what_was_read(s3, mount):
    keys = put_classes(s3, "train", size=64 * KiB)
    mounted, s3.latency = mount(cache_size="8MiB"), 0.02
    read = shuffled(keys)[:36]
    read_all(mounted, read, 64 * KiB)
    wait_until(lambda: len(fetched(s3)) > 60)
    mounted.settle()
    assert s3.bytes_sent() < 12 * MiB
    mounted.unmount()
    s3.clear_log()
    read_all(mount(cache_size="8MiB", prefetch="off"), read, 64 * KiB)
    assert fetches(s3) == []


def test_failed_speculation_is_invisible(s3, mount):
    keys = put_classes(s3, "train", classes=2)
    with s3.inject(faults.status(403, "AccessDenied"), kind="GET"):
        mounted = mount(prefetch="all")
        wait_until(lambda: fetched(s3) == set(keys))
        mounted.settle()
    read_all(mounted, keys)
    assert mounted.stats()["errors"] == 0


def test_demand_overtakes_stalled_speculation(s3, mount):
    keys = put_classes(s3, "train")
    s3.put("wanted", b"now")
    with s3.inject(faults.delay(5), kind="GET", key=set(keys[:-1])):
        mounted = mount(prefetch="all", max_connections=16)
        wait_until(lambda: s3.in_flight >= 12)
        read_all(mounted, keys[-1:])
        assert (mounted / "wanted").read_bytes() == b"now"
        assert not any(request.status for request in s3.requests("GET", set(keys[:-1])))


def test_a_densely_mapped_file_is_fetched_once_in_large_ranges(s3, mount):
    data = s3.put("model.safetensors", random_bytes(160 * MiB))
    mounted = mount()
    code = """
        import mmap, random, sys, zlib
        with open(sys.argv[1], "rb") as file:
            view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        copy, starts = bytearray(len(view)), list(range(0, len(view), 1 << 20))
        for start in random.Random(0).sample(starts, len(starts)):
            copy[start : start + (1 << 20)] = view[start : start + (1 << 20)]
        print(zlib.crc32(copy))
    """
    assert int(run_python(code, mounted / "model.safetensors")) == digest(data).crc
    assert s3.bytes_sent() <= 1.1 * len(data)
    assert s3.count("GET") < 120


def test_sparse_reads_of_a_large_file_start_no_fill(s3, mount):
    data = s3.put("table.bin", random_bytes(160 * MiB))
    mounted = mount()
    with open_uncached(mounted / "table.bin") as file:
        for offset in random.Random(0).sample(range(0, len(data), 4 * KiB), 40):
            assert os.pread(file.fileno(), 4 * KiB, offset) == data[offset : offset + 4 * KiB]
    mounted.settle()
    assert s3.bytes_sent() <= 40 * 64 * KiB


def test_a_shuffled_epoch_with_neither_disk_nor_much_memory_is_right(s3, mount):
    keys = put_classes(s3, "train", size=200 * KiB)
    mounted = mount(cache_size=0, memory_limit="32MiB")
    read_all(mounted, shuffled(keys), 200 * KiB)
    assert s3.bytes_sent() <= 1.3 * len(keys) * 200 * KiB
    assert len(read_tree(mounted.path)) == len(keys)
