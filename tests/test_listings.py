"""Listings are complete, metadata is cheap, and neither is trusted for too long."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from s3mountfs.namespace.live import GLIMPSE_SECONDS
from tests.support import fails_with, faults, random_bytes, read_tree
from tests.support.helpers import eventually
from tests.support.messages import Reply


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
    s3.settle()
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
    time.sleep(GLIMPSE_SECONDS)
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
    s3.settle()
    assert sorted(request.key for request in s3.requests("GET")) == sorted(objects)
    assert s3.count(("HEAD", "LIST")) <= 150


def test_after_a_listing_a_small_file_costs_one_get(s3, mount):
    objects = {f"folder/{number}": random_bytes(110_000, number) for number in range(20)}
    s3.put_many(objects)
    mounted = mount()
    os.listdir(mounted / "folder")
    s3.settle()
    s3.clear_log()
    assert (mounted / "folder/7").read_bytes() == objects["folder/7"]
    s3.settle()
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
