"""`s3mountfs index`, and mounts made from its output."""

import errno
import gzip
import json
import os
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.manifests.listing.parallel import list_all
from s3mountfs.metrics import Metrics
from s3mountfs.model import Source
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store
from tests.support import fails_with, faults, read_tree
from tests.support.tree_model import MARK

TREE = {"a/1.jpg": b"one", "a/empty": b"", "b c/+%#\n\\é.txt": b"odd", "top": b"top"}


@pytest.fixture
def index(s3, cli):
    s3.put_many({f"d/{name}": data for name, data in TREE.items()})
    return lambda *arguments: cli("index", *arguments, "--endpoint-url", s3.url, "--retry-deadline", 1)


@pytest.fixture
def stored_index(s3, index, tmp_path):
    """Puts an index of d/ at a key. This server takes no uploads."""

    def put(key):
        assert index(s3.source("d"), "-o", tmp_path / "i").returncode == 0
        s3.put(key, (tmp_path / "i").read_bytes())
        return s3.source(key)

    return put


@pytest.fixture(scope="module")
def store(module_s3):
    with closing(Store(Connection(endpoint_url=module_s3.url), Metrics(), module_s3.name)) as store:
        yield store


def surveyed(store, prefix):
    keys = []
    for batch in list_all(store, Source("s3", "bucket", prefix), keys.clear):
        keys += (key for key, _ in batch)
    return sorted(keys)


def test_a_mount_from_an_index_sends_no_list_and_no_head(s3, stored_index, mount):
    s3.put_many({"d/marked/": "", "d/bad//key": "x", "dx": "not below d/"})
    location = stored_index("d/my.index")
    for _ in ("cold", "warm"):
        s3.clear_log()
        mounted = mount(prefix="d", manifest=location)
        assert read_tree(mounted.path) == TREE | {
            "my.index": s3.objects["d/my.index"].data,
            f"bad/{MARK}dir=/key": b"x",
        }
        assert os.listdir(mounted / "marked") == []
        assert (mounted / "top").stat().st_mtime == s3.objects["d/top"].mtime
        assert s3.count(("LIST", "HEAD", "BUCKET")) == 0
        mounted.unmount()


def test_an_index_at_the_root_is_found_where_list_is_denied(s3, stored_index, mount):
    stored_index("d/s3mountfs.index.gz")
    s3.deny_list = True
    assert read_tree(mount(prefix="d").path).keys() == {*TREE, "s3mountfs.index.gz"}


def test_an_index_is_uploaded_and_never_describes_itself(moto, cli, mount):
    moto.put("d/a", b"a")
    for _ in range(2):
        result = cli("index", moto.source("d"), "-o", moto.source("d") + "/", "--endpoint-url", moto.url)
        assert "d/s3mountfs.index.gz: 1 object," in result.stdout
    mounted = mount(server=moto, prefix="d", manifest=moto.source("d/s3mountfs.index.gz"))
    assert (mounted / "a").read_text() == "a"


def test_an_index_pins_the_dataset(s3, index, mount, cli, tmp_path):
    index(s3.source("d"), "-o", tmp_path / "i")
    s3.put("d/top", "TOP")
    s3.delete("d/a/1.jpg")
    mounted = mount(prefix="d", manifest=tmp_path / "i")
    for _ in range(2):
        for name in ("top", "a/1.jpg"):
            with fails_with(errno.ESTALE):
                (mounted / name).read_bytes()
            assert f"{name} differs from the index" in mounted.log
        cli("refresh", mounted.path, check=True)


def test_check_reports_what_was_added_changed_and_removed(s3, index, stored_index):
    location = stored_index("d/my.index")
    s3.put("d/a/empty", "", mtime=5)
    result = index("--check", location)
    assert (result.returncode, result.stdout) == (0, "s3://bucket/d matches the index: 4 objects.\n")
    s3.put_many({"d/top": "TOP", "d/new\x1b": ""})
    s3.delete("d/a/1.jpg")
    result = index("--check", location)
    assert result.returncode == 1
    assert (
        result.stdout == "removed  a/1.jpg\nadded    new\\x1b\nchanged  top\n1 added, 1 changed, 1 removed.\n"
    )


def test_the_file_is_as_documented(s3, index, tmp_path):
    index(s3.source("d"), "-o", tmp_path)
    header, *rows, end = map(
        json.loads, gzip.decompress((tmp_path / "s3mountfs.index.gz").read_bytes()).splitlines()
    )
    assert header.items() >= {"format": "s3mountfs-index", "version": 1, "source": "s3://bucket/d"}.items()
    stored = {name: s3.objects[f"d/{name}"] for name in sorted(TREE)}
    assert rows == [
        [name, len(each.data), each.etag.strip('"'), each.mtime, 0] for name, each in stored.items()
    ]
    assert end == {"objects": 4}


def test_a_failed_listing_leaves_the_old_index(s3, index, tmp_path):
    (tmp_path / "i").write_text("old")
    s3.page_size = 1
    s3.inject(faults.status(500), kind="LIST", after=3)
    result = index(s3.source("d"), "-o", tmp_path / "i")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert read_tree(tmp_path) == {"i": b"old"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["s3://bucket/d"], "Give SOURCE with -o"),
        (["s3://bucket/d", "-o", "{}/no/folder/i"], "Cannot write"),
        (["s3://bucket/typo", "-o", "{}/i"], "no objects below"),
        (["--check", __file__], "line 1"),
    ],
)
def test_mistakes_are_explained(index, tmp_path, arguments, message):
    result = index(*(argument.format(tmp_path) for argument in arguments))
    assert result.returncode != 0
    assert message in result.stderr
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", ["flat/img_{0:06}.jpg", "classes/n{1:02}/{0}.jpg"])
def test_many_keys_are_listed_in_parallel_at_little_extra_cost(module_s3, store, monkeypatch, name):
    keys = sorted(name.format(number, number % 20) for number in range(10_000))
    module_s3.put_many(dict.fromkeys(keys, b""))
    monkeypatch.setattr(module_s3, "page_size", 100)
    monkeypatch.setattr(module_s3, "latency", 0.03)
    module_s3.clear_log()
    assert surveyed(store, name.partition("/")[0] + "/") == keys
    assert module_s3.most_in_flight >= 4
    assert module_s3.count("LIST") <= 170


@settings(max_examples=25)
@given(keys=st.sets(st.text("019a/-é", min_size=1, max_size=5), max_size=40), page_size=st.integers(1, 5))
def test_every_key_is_listed_once_wherever_the_cuts_fall(module_s3, store, keys, page_size):
    keys = sorted(f"any/{key}" for key in keys)
    module_s3.put_many(dict.fromkeys(keys, b""))
    module_s3.page_size = page_size
    try:
        assert surveyed(store, "any/") == keys
    finally:
        module_s3.page_size = 1000
        for key in keys:
            module_s3.delete(key)


@pytest.mark.parametrize("fault", [faults.empty_pages, faults.ignore_list_v2, faults.refuse_list_v2])
def test_odd_stores_are_listed_whole(s3, fault):
    keys = [f"{number // 10}/{number:03}" for number in range(60)]
    s3.put_many(dict.fromkeys(keys, b""))
    s3.page_size = 4
    s3.inject(fault, kind="LIST")
    with closing(Store(Connection(endpoint_url=s3.url), Metrics(), s3.name)) as store:
        assert surveyed(store, "") == keys


@pytest.mark.parametrize("order", ["by time", "by hash", "by folder"])
def test_cuts_lose_nothing_on_a_store_that_lists_in_another_order(s3, order):
    keys = [f"{number // 10:02}{'-b' * (number % 5 == 0)}/{number:03}" for number in range(100, 600)]
    keys = [*(f"00/{number:03}" for number in range(100)), *sorted(keys), "03/late", "41/late"]
    s3.put_many(dict.fromkeys(keys, b""))
    s3.order, s3.page_size = order, 20
    with closing(Store(Connection(endpoint_url=s3.url), Metrics(), s3.name)) as store:
        assert surveyed(store, "") == sorted(keys)
