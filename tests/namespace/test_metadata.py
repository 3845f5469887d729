"""Metadata is cheap, and is not trusted for too long."""

import errno
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from s3mountfs.model import FOLDER, Listing
from s3mountfs.namespace import known
from tests.support import random_bytes, read_tree, wait_until
from tests.support.helpers import eventually


def test_opening_one_file_among_100_000_does_not_list_the_folder(s3, mount):
    s3.put_many({f"big/{number:06}.jpg": b"%d" % number for number in range(100_000)})
    mounted = mount()
    s3.clear_log()
    assert (mounted / "big/087654.jpg").read_bytes() == b"87654"
    mounted.settle()
    assert s3.count() <= 6
    assert len(os.listdir(mounted / "big")) == 100_000


def test_known_paths_are_looked_up_in_bulk(s3, mount):
    objects = {f"{folder}/{number:04}.bin": b"%d" % number for number in range(500) for folder in "abc"}
    s3.put_many(objects)
    mounted = mount()
    s3.clear_log()
    for key, data in objects.items():
        assert (mounted / key).read_bytes() == data
    mounted.settle()
    assert sorted(request.key for request in s3.requests("GET")) == sorted(objects)
    assert s3.count(("HEAD", "LIST")) <= 150


def test_after_a_listing_a_small_file_costs_one_get(s3, mount):
    objects = {f"folder/{number}": random_bytes(110_000, number) for number in range(20)}
    s3.put_many(objects)
    mounted = mount()
    os.listdir(mounted / "folder")
    mounted.settle()
    s3.clear_log()
    assert (mounted / "folder/7").read_bytes() == objects["folder/7"]
    mounted.settle()
    assert [(request.kind, request.key) for request in s3.log] == [("GET", "folder/7")]


def test_expired_metadata_is_renewed_in_bulk(s3, mount):
    keys = [f"folder/{number:03}" for number in range(300)]
    s3.put_many(dict.fromkeys(keys, "old"))
    mounted = mount(metadata_ttl=2)
    assert {entry.stat().st_size for entry in os.scandir(mounted / "folder")} == {3}

    s3.put_many(dict.fromkeys(keys, "longer"))
    s3.delete(keys.pop())
    time.sleep(2.2)
    s3.clear_log()
    assert {(mounted / key).stat().st_size for key in keys} == {6}
    assert s3.count() <= 20
    assert len(os.listdir(mounted / "folder")) == len(keys)


def test_presence_is_trusted_for_long_and_absence_for_five_seconds(s3, mount):
    s3.put_many({"listed/old": "old", "unlisted/old": "old"})
    mounts = [mount(), mount(metadata_ttl="indefinite")]
    new_keys = ["listed/new.pt", "unlisted/new.pt", "listed/step-2/new.pt", "new/new.pt"]
    for mounted in mounts:
        assert os.listdir(mounted / "listed") == ["old"]
        assert not any((mounted / key).exists() for key in new_keys)

    s3.put_many(dict.fromkeys(new_keys, "new"))
    written = time.monotonic()
    while time.monotonic() < written + 5:  # Asking again and again must not keep the absence alive.
        for mounted in mounts:
            (mounted / "listed/new.pt").exists()
        time.sleep(0.1)
    for mounted in mounts:
        s3.clear_log()
        assert (mounted / "listed/old").stat().st_size == 3
        assert s3.count() == 0
        assert [(mounted / key).read_bytes() for key in new_keys] == [b"new"] * 4


def test_a_listing_after_refresh_does_not_join_one_from_before(s3, mount, cli):
    def held_back(request, answer):
        reply = answer(request)
        answered.set()
        released.wait(30)
        return reply

    s3.put("folder/old")
    mounted, answered, released = mount(), threading.Event(), threading.Event()
    (mounted / "folder").stat()
    s3.inject(held_back, kind="LIST", key="folder/", times=1)
    with ThreadPoolExecutor(2) as pool:
        try:
            first = pool.submit(os.listdir, mounted / "folder")
            assert answered.wait(30)
            s3.put("folder/new")
            cli("refresh", mounted / "folder", check=True)
            assert pool.submit(os.listdir, mounted / "folder").result(8) == ["new", "old"]
        finally:
            released.set()
        assert first.result() == ["old"]
    assert os.listdir(mounted / "folder") == ["new", "old"]


def test_chunks_in_tiny_folders_are_found_by_flat_listings(s3, mount):
    s3.put_many({f"array/c/{number}/0/0": b"%d" % number for number in range(1500)})
    mounted = mount()
    s3.clear_log()
    for number in random.Random(0).sample(range(1500), 200):
        assert (mounted / f"array/c/{number}/0/0").stat().st_size == len(str(number))
    assert s3.count(("LIST", "HEAD")) <= 100
    s3.put("array/c/1500/0/0", "new")
    assert eventually((mounted / "array/c/1500/0/0").read_text, despite=[errno.ENOENT]) == "new"


def test_single_files_in_large_folders_are_not_worth_flat_listings(s3, mount):
    s3.put_many({f"{folder:02}/{number:03}": "" for folder in range(30) for number in range(300)})
    mounted = mount()
    for folder in range(30):
        (mounted / f"{folder:02}/250").stat()
    assert len([request for request in s3.requests("LIST") if "delimiter" not in request.query]) <= 2


@pytest.mark.parametrize(("folders", "files"), [(6, 30), (60, 3)])
def test_folders_in_use_are_listed_again_before_they_expire(s3, mount, folders, files):
    keys = [f"{folder:02}/{number:02}" for folder in range(folders) for number in range(files)]
    s3.put_many(dict.fromkeys([*keys, "unused/file"], b""))
    s3.page_size = 20 if files > 20 else 1000
    mounted = mount(metadata_ttl=3)
    s3.clear_log()
    assert len(read_tree(mounted.path)) == len(keys) + 1
    mounted.settle()
    scan = s3.count("LIST")
    s3.put_many(dict.fromkeys(keys, b"new"))
    s3.clear_log()
    wait_until(lambda: {(mounted / key).stat().st_size for key in keys} == {3})
    mounted.settle()
    assert s3.count("LIST") <= 1.5 * scan
    assert not s3.count("HEAD") and not s3.count("LIST", "unused/")


def test_the_order_of_a_listing_is_recognised_after_it_has_expired(s3, mount):
    keys = [f"folder/{random.Random(number).randbytes(4).hex()}.x" for number in range(4100)]
    s3.put_many(dict.fromkeys(keys, b"x"))
    mounted = mount(metadata_ttl=1)
    names = os.listdir(mounted / "folder")
    time.sleep(1)
    for name in names[:12]:
        (mounted / "folder" / name).read_bytes()
    wait_until(lambda: s3.count("GET", f"folder/{names[14]}"))


def test_names_past_the_limit_are_lost_gradually(monkeypatch):
    for name, value in {"NAME_LIMIT": 1500, "_ROOM_BESIDE_A_HUGE_FOLDER": 150, "_FEWEST_DROPPED": 10}.items():
        monkeypatch.setattr(known, name, value)
    names, record = known.KnownNames(), known.record_of(FOLDER, 1.0)
    huge = [f"{number:04}" for number in range(1600)]
    names.learn_listing("huge", dict.fromkeys(huge, record), Listing(huge, huge), 1.0)
    names.learn_some("other", {"file": record}, 2.0)
    assert names.listing("huge", 0.0) and all(names.fact(f"huge/{name}") for name in huge)

    names.learn_some("other", dict.fromkeys(huge[:300], record), 3.0)
    assert 1400 < sum(bool(names.fact(f"huge/{name}")) for name in huge) < 1500
    assert names.listing("huge", 0.0) is None and names.absent_since("huge/0000") < 0
