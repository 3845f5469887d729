"""Listings are complete, metadata is cheap, and neither is trusted for too long."""

import errno
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from s3mountfs.manifests.listing.parallel import list_all
from s3mountfs.metrics import Metrics
from s3mountfs.model import FOLDER, Listing, Source
from s3mountfs.namespace import known
from s3mountfs.namespace.live.view import PROBE_PAGE_SECONDS, LiveNamespace
from s3mountfs.store import retry
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store
from tests.support import fails_with, faults, random_bytes, read_tree, wait_until
from tests.support.bucket import OTHER_ORDERS
from tests.support.helpers import eventually
from tests.support.messages import Reply, error_reply


def like_googles_version_1(request, answer):
    """It encodes names when asked to, but does not say so."""
    reply = faults.refuse_list_v2(request, answer)
    return replace(reply, body=reply.body.replace(b"<EncodingType>url</EncodingType>", b""))


def without_url_encoding(request, answer):
    query = {name: value for name, value in request.query.items() if name != "encoding-type"}
    return answer(replace(request, query=query))


def without_next_marker(request, answer):
    reply = faults.ignore_list_v2(request, answer)
    return replace(reply, body=reply.body.replace(b"NextMarker>", b"Unknown>"))


def without_is_truncated(request, answer):
    reply = answer(request)
    return replace(reply, body=reply.body.replace(b"IsTruncated>", b"Unknown>"))


def without_namespace(request, answer):
    reply = answer(request)
    return replace(reply, body=reply.body.replace(b' xmlns="http://s3.amazonaws.com/doc/2006-03-01/"', b""))


@pytest.mark.parametrize(
    "quirk",
    [
        faults.empty_pages,
        faults.refuse_list_v2,
        faults.ignore_list_v2,
        without_next_marker,
        without_url_encoding,
        without_is_truncated,
        without_namespace,
        like_googles_version_1,
    ],
    ids=lambda quirk: quirk.__name__,
)
def test_listings_are_complete_on_a_quirky_store(s3, mount, quirk):
    objects = {f"{number:02} +%41{'/in' * (number % 3)}": b"%d" % number for number in range(40)}
    s3.put_many(objects)
    s3.page_size = 7
    s3.inject(quirk, kind="LIST")
    mounted = mount()
    assert (mounted / "38 +%41/in").is_dir()
    assert read_tree(mounted.path) == objects


def test_a_listing_that_cannot_be_finished_is_an_error(s3, mount):
    def first_page_only(request, answer):
        query = {
            name: request.query[name] for name in ("list-type", "prefix", "delimiter") & request.query.keys()
        }
        return answer(replace(request, query=query))

    def web_page(request, answer):
        return Reply(200, {}, b"<html><body>Please sign in</body></html>")

    def later_page(request):
        return "continuation-token" in request.query or bool(request.query.get("marker"))

    troubles = {
        "failing": faults.status(500),
        "vanished": faults.status(404, "NoSuchBucket"),
        "denied": faults.status(403),
        "looping": first_page_only,
        "proxied": web_page,
        "disguised": faults.status(200, "InternalError"),
    }
    names = [f"{number:02}" for number in range(30)]
    s3.page_size = 10
    for folder, fault in troubles.items():
        s3.put_many({f"{folder}/{name}": "" for name in names})
        s3.inject(fault, kind="LIST", key=f"{folder}/", when=later_page)
    mounted = mount(retry_deadline=1, prefetch="off")

    for folder in troubles:
        with fails_with(errno.EIO, errno.EACCES):
            os.listdir(mounted / folder)
    s3.heal()
    for folder in troubles:
        assert sorted(eventually(partial(os.listdir, mounted / folder))) == names


def test_readers_who_list_at_once_share_the_pages(s3, mount):
    names = [f"{number:04}" for number in range(5000)]
    s3.put_many({f"folder/{name}": "" for name in names})
    mounted = mount()
    (mounted / "folder").stat()
    s3.clear_log()
    s3.latency = 0.05
    with ThreadPoolExecutor(8) as pool:
        assert all(sorted(found) == names for found in pool.map(os.listdir, [mounted / "folder"] * 8))
    assert s3.count("LIST") < 10


def test_opening_one_file_among_100_000_does_not_list_the_folder(s3, mount):
    s3.put_many({f"big/{number:06}.jpg": b"%d" % number for number in range(100_000)})
    mounted = mount()
    s3.clear_log()
    assert (mounted / "big/087654.jpg").read_bytes() == b"87654"
    mounted.settle()
    assert s3.count() <= 6
    assert len(os.listdir(mounted / "big")) == 100_000


def test_the_lookup_of_a_folder_answers_for_its_first_names_but_only_briefly(s3, mount):
    s3.put_many({f"{folder}/{name}": "old" for folder in range(20) for name in ("first", "later")})
    mounted = mount(prefetch="off")
    asked = []
    for folder in range(20):  # On a busy machine, any one of them may come too late.
        (mounted / f"{folder}/first").stat()
        asked.append(s3.count("HEAD", f"{folder}/first"))
    assert 0 in asked
    s3.put("0/later", "newer")
    time.sleep(PROBE_PAGE_SECONDS)
    assert (mounted / "0/later").read_text() == "newer"


def test_a_name_at_the_end_of_a_first_page_may_still_be_a_folder(s3, mount):
    s3.put_many({f"d/{number:02}": "" for number in range(99)} | {"d/x": "hidden", "d/x/file": "shown"})
    assert (mount() / "d/x/file").read_text() == "shown"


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


@pytest.mark.parametrize("order", OTHER_ORDERS[:2])
def test_a_walk_finds_files_that_were_added_later_on_a_store_that_lists_by_time(s3, mount, order):
    keys = [f"c{folder:02}/{number:02}" for folder in range(81) for number in range(25)]
    keys += ["c20/late", "c33/late"]
    s3.put_many(dict.fromkeys(keys, b""))
    s3.order = order
    root = mount().path
    found = [f"{folder}/{name}" for folder in sorted(os.listdir(root)) for name in os.listdir(root / folder)]
    assert sorted(found) == sorted(keys)


def test_a_sorted_first_page_does_not_prove_that_no_folder_hides_a_file(s3, mount):
    s3.put_many({f"d/{number:03}": "hidden" for number in range(150)} | {"d/007/file": "shown"})
    s3.order = "by time"
    assert (mount() / "d/007/file").read_text() == "shown"


@pytest.mark.parametrize("suffix", ["--x-s3", "--xa-s3"])
def test_a_directory_bucket_is_asked_only_for_whole_folders(s3, suffix):
    def strict(request, answer):
        is_allowed = "start-after" not in request.query and request.key[-1:] in ("", "/")
        return answer(request) if is_allowed else error_reply(400, "InvalidRequest")

    bucket = s3.add_bucket(f"data--use1-az4{suffix}")
    keys = [f"big/{number:03}" for number in range(200)] + [f"tiny/{number}/a" for number in range(20)]
    bucket.put_many(dict.fromkeys(keys, b"x"))
    bucket.page_size = 20
    s3.inject(strict, kind="LIST")
    connection = Connection(endpoint_url=s3.url, anonymous=True, force_path_style=True)
    with closing(Store(connection, Metrics(), bucket.name)) as store:
        live = LiveNamespace(store, bucket.name, "", 60, lists_ahead=True)
        assert {live.lookup(key).size for key in keys[::-7] + keys[200:]} == {1}
        batches = list_all(store, Source("s3", bucket.name, ""), pytest.fail)
        assert sorted(key for batch in batches for key, _ in batch) == sorted(keys)
    assert not [request for request in s3.log if request.status == 400]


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


def test_a_slow_listing_gets_more_time_and_its_later_pages_keep_it(s3, monkeypatch):
    monkeypatch.setattr(retry, "STALL_SECONDS", 0.2)
    s3.put_many(dict.fromkeys("abc", b""))
    s3.page_size = 2
    s3.inject(faults.delay(0.7), kind="LIST")
    with closing(Store(Connection(endpoint_url=s3.url), Metrics(), s3.name)) as store:
        assert store.check("")
        assert s3.count("LIST") > 1
        s3.clear_log()
        assert [key for page in store.pages(s3.name, "") for key, _ in page.objects] == ["a", "b", "c"]
    assert s3.count("LIST") == 2


def test_a_stray_refusal_does_not_end_version_2(s3, mount):
    names = [f"k={number}.txt" for number in range(9)]
    s3.put_many(dict.fromkeys(names, b""))
    s3.page_size = 3
    for after in (0, 3):
        s3.inject(faults.status(400, "Whatever"), kind="LIST", after=after, times=1)
    assert os.listdir(mount(manifest="off").path) == names
    assert [request.status for request in s3.requests("LIST")].count(400) == 2
    assert all("list-type" in request.query for request in s3.requests("LIST"))


def test_a_list_proves_absence_where_head_is_denied_for_missing_keys(s3, mount):
    def like_ceph(request, answer):
        reply = answer(request)
        is_outside = request.kind == "LIST" and not request.key.startswith("data/")
        is_denied = is_outside or reply.status == 404 or request.key == "data/secret"
        return error_reply(403, "AccessDenied") if is_denied else reply

    s3.put_many({"data/a.jpg": "a", "data/secret": "s"})
    s3.inject(like_ceph, when=lambda request: (request.kind, request.key) != ("LIST", "data/secret"))
    mounted = mount(prefix="data", metadata_ttl=0)
    for name in ("missing", "a"):
        with fails_with(errno.ENOENT):
            (mounted / name).stat()
    with fails_with(errno.EACCES):
        (mounted / "secret").stat()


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
