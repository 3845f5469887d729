"""What reading through a manifest costs in requests, and what is fetched ahead."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.manifests.samples import jsonl, put_named
from tests.support import faults, wait_until


def test_objects_with_a_retrieval_fee_are_not_fetched_ahead(s3, mount):
    for number in range(100):
        s3.put(f"{number:02}", "x", storage_class="GLACIER_IR")
    s3.deny_list = True
    mounted = mount(manifest="{00..99}")
    s3.clear_log()
    assert {(mounted / f"{number:02}").read_text() for number in range(30)} == {"x"}
    mounted.settle()
    assert s3.count("GET") == 30


def test_listing_needs_no_sizes_and_stat_gets_them_in_bulk(s3, mount):
    tree = put_named(s3, "", [f"f/{number:04}.jpg" for number in range(1500)])
    mounted = mount(manifest="f/{0000..1499}.jpg")
    s3.clear_log()
    assert len(os.listdir(mounted / "f")) == 1500
    assert s3.count() == 0
    assert {name: (mounted / name).stat().st_size for name in tree} == dict.fromkeys(tree, 10)
    assert s3.count(("HEAD", "LIST")) <= 12
    assert s3.count("GET") == 0


@pytest.mark.parametrize("order", ["rows", "names"])
def test_with_list_denied_heads_run_ahead_of_a_reader_that_stats_in_order(s3, mount, tmp_path, order):
    names = [f"f/{number * 37 % 150:03}.jpg" for number in range(150)]
    put_named(s3, "", names)
    (tmp_path / "list").write_text("\n".join(names))
    s3.deny_list = True
    mounted = mount(manifest=tmp_path / "list")
    s3.clear_log()
    ordered = names if order == "rows" else sorted(names)
    for name in ordered[:10]:
        (mounted / name).stat()
    wait_until(lambda: s3.count("HEAD", ordered[30]))
    assert {(mounted / name).stat().st_size for name in ordered} == {9}
    mounted.settle()
    assert (s3.count("HEAD"), s3.count("GET")) == (150, 0)


def test_files_are_fetched_ahead_in_row_order_by_one_get_each(s3, mount, tmp_path):
    names = [f"{number % 7}/{number * 37 % 300:03}.jpg" for number in range(300)]
    tree = put_named(s3, "", names)
    (tmp_path / "rows.jsonl").write_text(jsonl(*({"file_name": name} for name in names)))
    s3.deny_list = True
    mounted = mount(manifest=tmp_path / "rows.jsonl")
    s3.clear_log()
    s3.latency = 0.02
    for name in names[:20]:
        (mounted / name).read_bytes()
    wait_until(lambda: s3.count("GET", names[24]))
    assert {name: (mounted / name).read_bytes() for name in names} == tree
    assert s3.count("GET") == 300
    assert s3.count("HEAD") < 150


def test_a_file_opens_while_there_is_no_memory_for_its_first_chunk(s3, mount, pool, tmp_path):
    keys = [f"{number}.bin" for number in range(40)]
    s3.put_many({key: key for key in keys})
    s3.deny_list = True
    (tmp_path / "names.txt").write_text("\n".join(keys))
    mounted = mount(manifest=tmp_path / "names.txt", memory_limit="32MiB", chunk_size="8MiB", prefetch="off")
    *habit, first, second, last = keys[::-1]
    assert [(mounted / key).read_text() for key in habit] == habit
    s3.inject(faults.stall(answer := threading.Event()), key=[first, second])
    for key in (first, second):
        pool.submit((mounted / key).read_text)
        wait_until(lambda key=key: s3.count("GET", key))
    assert pool.submit((mounted / last).read_text).result(8) == last
    assert s3.requests("GET", last)[0].headers["range"] == "bytes=0-0"
    answer.set()


def test_a_shuffled_reader_stops_paying_for_heads_and_a_scan_stops_fetching(s3, mount):
    names = [f"{number * 37 % 1000:03}.jpg" for number in range(120)]
    put_named(s3, "", names)
    s3.deny_list = True
    mounted = mount(manifest="{000..999}.jpg", prefetch="off", allow_missing=True)
    s3.clear_log()
    assert [(mounted / name).read_text() for name in names[:60]] == names[:60]
    assert s3.count("GET") == 60
    assert s3.count("HEAD", names) <= 20
    assert {(mounted / name).stat().st_size for name in names[60:]} == {7}
    assert s3.count("GET") <= 68


def test_concurrent_readers_of_one_file_share_its_requests(s3, mount):
    s3.put_many({"a.bin": "data", "b.bin": ""})
    s3.deny_list = True
    mounted = mount(manifest="{a,b}.bin")
    s3.clear_log()
    s3.latency = 0.1
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: (mounted / "a.bin").read_text(), range(8))) == {"data"}
    assert (s3.count("HEAD", "a.bin"), s3.count("GET", "a.bin")) == (1, 1)
