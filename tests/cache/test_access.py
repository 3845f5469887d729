"""The disk cache shows a mount nothing that the store would keep from it."""

import errno
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import s3mountfs
from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.permissions import SUBFOLDERS_FOR_A_TREE
from s3mountfs.model import ObjectRef
from tests.archives.samples import make_tar
from tests.released import FILES, FLAGS, SampleStore
from tests.support import KiB, MiB, fails_with, faults, random_bytes, read_tree, wait_until
from tests.support.disk import RELEASED_CACHE, access_checks, fetches
from tests.support.helpers import open_uncached
from tests.support.processes import children_of, replace_children

READS = ["GET", "HEAD"]
SECRET = b"secret-name"


def put(s3, folder, count=40):
    return {
        f"{folder}/{n:02}": s3.put(f"{folder}/{n:02}", random_bytes(KiB, f"{folder}{n}"))
        for n in range(count)
    }


def fill_cache(mount, **options):
    first = mount(**options)
    read_tree(first.path)
    first.unmount()


def read(mounted, name):
    with open_uncached(mounted / name) as file:
        return file.read()


@pytest.mark.parametrize("view", ["live", "prefetching", "index"])
def test_only_the_prefixes_that_the_store_allows_are_served(s3, mount, cli, tmp_path, view):
    public, private = put(s3, "public"), put(s3, "public/private") | put(s3, "private")
    private["large/file"] = s3.put("large/file", random_bytes(5 * MiB))
    options = {"live": {}, "prefetching": {"prefetch": "all"}, "index": {"manifest": tmp_path / "index"}}[
        view
    ]
    if view == "index":
        cli("index", s3.source(), "-o", tmp_path / "index", "--endpoint-url", s3.url, check=True)
    fill_cache(mount, **options)
    s3.inject(faults.status(403), kind="GET", key=private)  # HEAD is allowed, as without a KMS key.
    s3.clear_log()
    second = mount(**options)
    for folder in ("public", "public/private", "private"):
        os.listdir(second / folder)  # Only the files that the kernel knows are pushed.
    assert {name: (second / name).read_bytes() for name in public} == public
    second.settle()
    for name in private:
        with fails_with(errno.EACCES):
            (second / name).read_bytes()
    assert not public.keys() & fetches(s3)
    assert sum(key in public for key in access_checks(s3)) == 1


def test_look_ahead_pushes_nothing_that_is_denied(s3, mount):
    files = put(s3, "data")
    fill_cache(mount)
    s3.inject(faults.status(403), kind=READS)
    second = mount()
    os.listdir(second / "data")
    s3mountfs.prefetch([second / name for name in files])
    second.settle()
    for name in files:
        with fails_with(errno.EACCES):
            (second / name).read_bytes()


def test_after_a_denial_each_file_of_its_folder_is_asked_about_unless_the_mount_fetched_it(s3, mount):
    put(s3, "data", 4)
    fill_cache(mount)
    s3.inject(faults.status(403), kind=READS, key=["data/00", "data/01"])
    second = mount(prefetch="off", workers=1)
    with fails_with(errno.EACCES):
        read(second, "data/00")
    assert read(second, "data/02") == s3.objects["data/02"].data
    with fails_with(errno.EACCES):
        read(second, "data/01")

    s3.put("other/own", b"own")
    s3.put("other/denied", b"denied")
    s3.inject(faults.status(403), kind="GET", key="other/denied")
    assert read(second, "other/own") == b"own"
    with fails_with(errno.EACCES):
        read(second, "other/denied")
    second.settle()
    replace_children(second.path, "worker")  # Now only the disk has it.
    s3.clear_log()
    assert (read(second, "other/own"), s3.count("GET")) == (b"own", 0)


def test_a_folder_for_each_file_costs_no_request_for_each(s3, mount):
    files = {f"samples/{n:03}/image": s3.put(f"samples/{n:03}/image", f"image {n}") for n in range(150)}
    s3.put("private/file", "private")
    fill_cache(mount)
    s3.inject(faults.status(403), kind=READS, key="private/file")
    s3.clear_log()
    second = mount(prefetch="off")
    assert {name: (second / name).read_bytes() for name in files} == files
    assert s3.count("GET") == SUBFOLDERS_FOR_A_TREE
    with fails_with(errno.EACCES):
        (second / "private/file").read_bytes()


def test_archive_indexes_and_parsed_manifests_need_access_too(s3, mount, cli, tmp_path):
    s3.put("shard.tar", make_tar({"member": b"data"}))
    s3.put("rows.txt", "shard.tar")
    fill_cache(mount, archives=True)
    fill_cache(mount, manifest=s3.source("rows.txt"))
    s3.inject(faults.status(403), kind="GET")
    with fails_with(errno.EACCES):
        os.listdir(mount(archives=True) / "shard")
    with pytest.raises(AssertionError, match="may not read it"):
        mount(manifest=s3.source("rows.txt"))


@pytest.mark.slow
def test_a_new_server_goes_on_serving_in_an_outage(s3, mount):
    files = put(s3, "data", 3)
    s3.put("shard.tar", make_tar({"member": b"data"}))
    fill_cache(mount, archives=True)
    second = mount(archives=True, prefetch="off", retry_deadline=2)
    assert read(second, "data/00") == files["data/00"]
    held = [(second / name).open("rb") for name in files]
    with s3.outage():
        replace_children(second.path, "server")
        assert [file.read() for file in held] == list(files.values())
    for file in held:
        file.close()


def test_what_a_release_cached_of_an_sse_c_object_needs_its_key(mount, tmp_path):
    cache_dir = shutil.copytree(RELEASED_CACHE, tmp_path / "cache")
    with SampleStore() as s3:
        s3.inject(
            faults.status(400, "InvalidRequest"), kind="GET", key=["b/large", "shard.tar", "rows.jsonl"]
        )
        options = {"server": s3, "cache_dir": cache_dir, "archives": True, **FLAGS}
        mounted = mount(**options | {"prefetch": "all"})
        plain = ["a.txt", "b/é +.txt"]  # Each lies beside an encrypted object.
        assert [read(mounted, name) for name in plain] == [FILES[name] for name in plain]
        mounted.settle()
        for name in ("b/large", "rows.jsonl", "shard/one.txt"):
            with fails_with(errno.EIO):
                read(mounted, name)

        with closing(DiskCache(cache_dir, None, s3.url)) as observer:
            key = ChunkKey(ObjectRef(s3.name, "a.txt"), "sample-0", 0, len(FILES["a.txt"]))
            wait_until(lambda: observer.find([key])[0].needs_no_key)


@pytest.mark.slow
def test_with_an_sse_c_key_nothing_reaches_a_disk(s3, mount, sandbox, tmp_path):
    (tmp_path / "key").write_bytes(bytes(range(32)))
    (scratch := tmp_path / "scratch").mkdir()
    s3.put("shard.tar", make_tar({SECRET.decode(): SECRET}))
    # More than SQLite sorts in its cache.
    s3.put("rows.txt", "\n".join(["shard.tar", *(f"{'long' * 50}/{n}" for n in range(100_000))]))
    untouched = scratch.stat().st_mtime_ns
    options = {"sse_c_key_file": tmp_path / "key", "manifest": s3.source("rows.txt"), "archives": True}
    mounted = mount(**options, allow_missing=True, env={"SQLITE_TMPDIR": str(scratch)})
    assert (mounted / "shard" / SECRET.decode()).read_bytes() == SECRET
    replace_children(mounted.path, "server")
    assert read(mounted, f"shard/{SECRET.decode()}") == SECRET
    (server,) = children_of(mounted.path, "server")
    catalogs = [os.readlink(link) for link in Path(f"/proc/{server}/fd").iterdir() if link.is_file()]
    assert {Path(name).parent for name in catalogs if "/s3mountfs-" in name} == {Path("/dev/shm")}
    mounted.unmount()
    assert "without the disk cache" in mounted.output
    assert not sandbox.cache_dir.exists()
    assert scratch.stat().st_mtime_ns == untouched
