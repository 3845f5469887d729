"""A listing is complete or fails, however the store pages, orders or refuses it."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from s3mountfs.manifests.listing.parallel import list_all
from s3mountfs.metrics import Metrics
from s3mountfs.model import Source
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.store import retry
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store
from tests.support import fails_with, faults, read_tree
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


def test_a_name_at_the_end_of_a_first_page_may_still_be_a_folder(s3, mount):
    s3.put_many({f"d/{number:02}": "" for number in range(99)} | {"d/x": "hidden", "d/x/file": "shown"})
    assert (mount() / "d/x/file").read_text() == "shown"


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
