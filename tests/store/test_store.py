"""About 3,300 small objects and 90 MB. Each test has a folder of its own."""

import errno
import gzip
import json
import os
import random
import time

import pytest
from botocore.exceptions import ClientError

from tests.support import MiB, fails_with, random_bytes, read_tree
from tests.support.helpers import digest, eventually
from tests.support.nodes import read_at_once, settle, shared_stats
from tests.support.tree_model import expected_tree, listed_tree

ODD_NAMES = [
    "a b",
    "a+b",
    "100%",
    "%41",
    "k=v.txt",
    "a#b?c&d",
    "<'\">",
    "café",
    "日本語",
    "🙂",
    "~",
    "x" * 200,
]


@pytest.fixture
def mount(store, sandbox):
    return lambda prefix, **options: sandbox.mount(store, prefix=prefix, retry_deadline=20, **options)


def put(store, folder, objects):
    store.put_many({f"{folder}/{key}": data for key, data in objects.items()})
    return objects


@pytest.fixture(scope="module")
def dataset(store):
    """Many tiny folders, one that needs two pages, and names that sort differently as keys and as paths."""
    keys = [f"classes/c{folder:02}/{number:02}" for folder in range(81) for number in range(25)]
    keys += [f"large/{number:04}" for number in range(1100)]
    keys += [f"large/{number:04}.d/in" for number in range(0, 1100, 100)]
    keys += [f"order/{name}/{number}" for name in ("a", "a-b", "a.b", "a0") for number in range(3)]
    objects = put(store, "dataset", {key: key.encode() for key in keys})
    time.sleep(1.1)  # So that a store which lists by time puts these last.
    return objects | put(store, "dataset", dict.fromkeys(["classes/c20/late", "large/0000a"], b"late"))


def test_a_walk_finds_every_file(dataset, mount):
    root = mount("dataset").path
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(root) for name in names)
    sizes = {os.path.relpath(path, root): os.stat(path).st_size for path in paths}
    assert sizes == {key: len(data) for key, data in dataset.items()}


def test_files_open_by_name_without_a_walk(dataset, mount):
    mounted = mount("dataset")
    for key in [*random.Random(0).sample(sorted(dataset), 100), "classes/c20/late", "large/0000a"]:
        assert (mounted / key).read_bytes() == dataset[key]
    for key in ("large/050", "large/0500x", "classes/c2", "classes/c20/none", "none/none"):
        with fails_with(errno.ENOENT):
            (mounted / key).stat()


def test_an_index_has_every_file_and_mounts(store, dataset, mount, cli, tmp_path):
    cli("index", store.source("dataset"), "-o", tmp_path / "index", *store.flags, check=True)
    rows = gzip.decompress((tmp_path / "index").read_bytes()).splitlines()[1:-1]
    assert [key for key, *_ in map(json.loads, rows) if not key.endswith("/")] == sorted(dataset)
    cli("index", "--check", tmp_path / "index", *store.flags, check=True)
    assert (mount("dataset", manifest=tmp_path / "index") / "large/0000a").read_bytes() == b"late"


def test_odd_names(store, mount):
    objects = {f"{kind}{name}": name.encode() for name in ODD_NAMES for kind in ("", "in ")}
    objects |= {f"{name}.d/file": name.encode() for name in ODD_NAMES}
    put(store, "odd", objects)
    unlisted = mount("odd", metadata_ttl=0)
    assert {key: (unlisted / key).read_bytes() for key in objects} == objects
    assert read_tree(mount("odd").path) == objects


def test_folder_markers_and_empty_files(store, mount):
    objects = put(store, "marked", {"empty": b"", "full/file": b"1"})
    try:
        objects |= put(store, "marked", {"full/": b"", "bare/": b""})
    except ClientError:
        pytest.skip("the store takes no folder markers")
    assert listed_tree(mount("marked").path) == expected_tree(objects)


def test_ranges_of_a_large_file(store, mount):
    data = put(store, "ranges", {"file": random_bytes(21 * MiB + 7)})["file"]
    with (mount("ranges") / "file").open("rb") as file:
        for start in (17 * MiB - 1, len(data) - 5, 3):
            assert os.pread(file.fileno(), 4096, start) == data[start : start + 4096]
        assert digest(file.read()) == digest(data)


def test_a_gzip_encoded_object_comes_as_stored(store, mount):
    packed = gzip.compress(b"text " * 10_000)
    store.put("encoded/file", packed, ContentEncoding="gzip")
    assert (mount("encoded") / "file").read_bytes() == packed


def test_a_replaced_object_is_never_mixed_with_the_old_one(store, mount, cli):
    old, new = random_bytes(12 * MiB, "old"), random_bytes(12 * MiB, "new")
    store.put("replaced/file", old)
    mounted = mount("replaced", prefetch="off")
    with (mounted / "file").open("rb", buffering=0) as file:
        assert file.read(10) == old[:10]
        store.put("replaced/file", new)
        try:
            assert os.pread(file.fileno(), 10, 11 * MiB) == old[11 * MiB :][:10]  # With versioning.
        except OSError as error:
            assert error.errno in (errno.ESTALE, errno.EIO)
    cli("refresh", mounted.path, check=True)
    assert digest(eventually((mounted / "file").read_bytes)) == digest(new)


def test_refresh_shows_new_and_deleted_files(store, mount, cli):
    put(store, "changing", {"kept": b"1", "deleted": b"2"})
    mounted = mount("changing")
    assert os.listdir(mounted.path) == ["deleted", "kept"]
    store.put("changing/new", b"3")
    store.delete("changing/deleted")
    cli("refresh", mounted.path, check=True)
    assert read_tree(mounted.path) == {"kept": b"1", "new": b"3"}


@pytest.mark.parametrize("size", [1000, 40 * MiB], ids=["small", "large"])
def test_upload(store, mount, cli, tmp_path, size):
    (tmp_path / "file").write_bytes(data := random_bytes(size))
    store.claim(key := f"uploaded/{size}/file")
    cli("upload", tmp_path / "file", store.source(key), *store.flags, check=True)
    assert digest(store.get(key)) == digest(data)
    assert digest((mount(f"uploaded/{size}") / "file").read_bytes()) == digest(data)


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_a_wrong_key_is_refused_at_the_start(store, cli, tmp_path, variable):
    wrong = store.variables[variable][:-4] + "1234"
    result = cli("mount", store.source(), tmp_path, *store.flags, env={variable: wrong})
    assert result.returncode != 0 and "refused the credentials" in result.stderr


def test_it_serves_as_a_shared_cache(store, s3, sandbox):
    """Nodes race only where `doctor` finds conditional writes: rclone may lose both of two writes."""
    files = {f"{n}.bin": random_bytes(n * 3 * MiB + 1000, n) for n in range(4)}
    s3.put_many(files)
    s3.latency = 0.05
    for key in ("a", "b"):  # A new SeaweedFS takes many seconds over its first writes.
        store.put(f"shared cache/{key}", bytes(MiB))
    flags = ["--shared-cache", store.source("shared cache")]
    flags += ["--shared-cache-endpoint-url", store.client.meta.endpoint_url]
    nodes = [sandbox.mount(s3, *flags, cache_size=0, prefetch="off") for _ in range(3)]
    racing = nodes[: 2 if "and conditional ones" in sandbox.cli("doctor", *flags).stdout else 1]
    try:
        for key, data in files.items():
            assert read_at_once([node / key for node in racing]) == [digest(data)] * len(racing)
        settle(*nodes)
        assert all(digest((nodes[2] / key).read_bytes()) == digest(data) for key, data in files.items())
        assert s3.bytes_sent() == sum(map(len, files.values())), shared_stats(nodes[2])
        assert json.loads(sandbox.cli("cache", "info", "--json", *flags, check=True).stdout)["entries"] == 22
    finally:
        for node in nodes:
            node.unmount()
        time.sleep(3)  # SeaweedFS holds a losing claim for 2 s, and would write it after the clearing.
        sandbox.cli("cache", "clear", *flags, check=True)
