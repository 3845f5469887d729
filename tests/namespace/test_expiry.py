"""When names expire, on a clock that only the test moves.

The kernel keeps entries by its own clock, so test_metadata.py has the same through mounts, in real time.
"""

from contextlib import closing

import pytest

from s3mountfs.errors import NotFound
from s3mountfs.metrics import Metrics
from s3mountfs.namespace.known import ABSENCE_TTL
from s3mountfs.namespace.live.finder import PROBE_PAGE_SECONDS
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store

TTL = 3600
MOMENT = 1 / 1024


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def live(s3, clock):
    with closing(Store(Connection(endpoint_url=s3.url), Metrics(), s3.name)) as store:
        yield LiveNamespace(store, s3.name, "", TTL, clock=clock)


def test_a_size_and_a_listing_hold_for_exactly_the_ttl(s3, live, clock):
    s3.put("folder/file", "old")
    assert live.list("folder").names == ["file"]
    s3.put_many({"folder/file": "newer", "folder/other": ""})
    s3.clear_log()

    clock.now = TTL - MOMENT
    assert live.lookup("folder/file").size == 3
    assert live.list("folder").names == ["file"]
    assert s3.count() == 0

    clock.now = TTL
    assert live.lookup("folder/file").size == 5
    assert live.list("folder").names == ["file", "other"]


def test_an_answer_is_as_old_as_its_request(s3, live, clock):
    def slow(request, answer):
        reply = answer(request)
        clock.now = TTL - MOMENT
        return reply

    s3.put("folder/file", "old")
    s3.inject(slow, kind="LIST", times=1)
    live.list("folder")
    s3.put("folder/file", "newer")
    assert live.lookup("folder/file").size == 3
    clock.now = TTL
    assert live.lookup("folder/file").size == 5


@pytest.mark.parametrize("is_listed", [False, True])
def test_absence_expires_however_often_it_is_asked_about(s3, live, clock, is_listed):
    s3.put("folder/old")
    if is_listed:
        live.list("folder")
    for clock.now in (0, ABSENCE_TTL / 2, ABSENCE_TTL - MOMENT):
        with pytest.raises(NotFound):
            live.lookup("folder/new")
        s3.put("folder/new", "new")
    clock.now = ABSENCE_TTL
    assert live.lookup("folder/new").size == 3


def test_the_lookup_of_a_folder_answers_for_its_first_names_but_only_briefly(s3, live, clock):
    s3.put_many({"folder/first": "old", "folder/later": "old"})
    live.lookup("folder")
    s3.put("folder/later", "newer")

    clock.now = PROBE_PAGE_SECONDS - MOMENT
    assert live.lookup("folder/first").size == 3
    assert s3.count("HEAD", "folder/first") == 0

    clock.now = PROBE_PAGE_SECONDS
    assert live.lookup("folder/later").size == 5


@pytest.mark.parametrize(
    ("refreshed", "is_kept"), [("ckpt", True), ("train2", True), ("train/a", False), ("", False)]
)
def test_a_refresh_outdates_only_the_listings_under_way_that_it_concerns(s3, live, refreshed, is_kept):
    def refresh_meanwhile(request, answer):
        reply = answer(request)
        live.forget(refreshed)
        return reply

    s3.put_many({"train/a": "", "ckpt/a": ""})
    s3.inject(refresh_meanwhile, kind="LIST", times=1)
    assert live.list("train").names == ["a"]
    assert (live.peek_list("train") is not None) == is_kept
