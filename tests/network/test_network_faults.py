"""What the network does to a request, readers never see, unless it lasts past the deadline."""

import errno
import gzip
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from s3mountfs.namespace.live.finder import PROBE_PAGE_SECONDS
from s3mountfs.store import retry
from tests.support import KiB, MiB, fails_with, faults, random_bytes, read_tree
from tests.support.helpers import digest, eventually, open_uncached

SMALL = random_bytes(300 * KiB)
LARGE = random_bytes(5 * MiB + 7)
PASSING_FAULTS = {
    "500": faults.status(500),
    "502": faults.status(502, "BadGateway"),
    "503": faults.status(503),
    "504": faults.status(504, "GatewayTimeout"),
    "429": faults.status(429),
    "SlowDown": faults.status(503, "SlowDown"),
    "RequestTimeout": faults.status(400, "RequestTimeout"),
    "reset": faults.reset,
    "hang-up": faults.hang_up,
    "no body": faults.cut_body(0),
    "cut body": faults.cut_body(0.5),
    "reset in body": faults.cut_body(0.5, reset=True),
    "empty body": faults.short_body(0),
    "short body": faults.short_body(0.5),
}


@pytest.fixture(scope="module")
def shared(module_s3, module_mount):
    module_s3.put_many({f"{number}/": "" for number in range(100)})
    return module_mount(prefetch="off", retry_deadline=30)


@pytest.fixture(scope="module")
def folder_names():
    return map(str, itertools.count())


@pytest.fixture
def folder(module_s3, shared, folder_names):
    """The name of a folder of the shared mount that nobody has looked into."""
    name = next(folder_names)
    module_s3.put_many({f"{name}/small": SMALL, f"{name}/large": LARGE, f"{name}/sub/file": "deep"})
    yield name
    module_s3.heal()


@pytest.mark.parametrize("fault", PASSING_FAULTS.values(), ids=PASSING_FAULTS)
def test_head_list_and_get_are_retried(module_s3, shared, folder, fault):
    (shared / folder).stat()
    time.sleep(PROBE_PAGE_SECONDS)
    rules = [
        module_s3.inject(fault, kind="HEAD", key=f"{folder}/small", times=2),
        module_s3.inject(fault, kind="GET", key=f"{folder}/small", times=2),
        module_s3.inject(fault, kind="LIST", key=f"{folder}/", times=2),
    ]
    assert digest((shared / folder / "small").read_bytes()) == digest(SMALL)
    assert sorted(os.listdir(shared / folder)) == ["large", "small", "sub"]
    assert all(rule.hits for rule in rules)


def test_a_broken_body_resumes_from_its_last_good_byte(module_s3, shared, folder):
    module_s3.inject(faults.cut_body(0.5), kind="GET", times=3)
    assert digest((shared / folder / "small").read_bytes()) == digest(SMALL)
    starts = [request.start for request in module_s3.requests("GET", f"{folder}/small")]
    assert starts == sorted(starts)
    assert starts[-1] > len(SMALL) / 2


def other_total(request, answer):
    reply = answer(request)
    reply.headers["Content-Range"] += "0"
    return replace(reply, body=bytes(len(reply.body)))


def other_etag(request, answer):
    reply = faults.set_header("ETag", '"other"')(request, answer)
    return replace(reply, body=bytes(len(reply.body)))


def part_as_whole(request, answer):
    reply = faults.wrong_range(1000)(request, answer)
    del reply.headers["Content-Range"]
    return replace(reply, status=200)


def unlabelled_part(request, answer):
    return replace(part_as_whole(request, answer), status=206)


def clipped_start(request, answer):
    reply = answer(request)
    return replace(reply, body=reply.body[4:])


def no_content(request, answer):
    return replace(answer(request), status=204, body=b"")


def web_page(request, answer):
    return replace(answer(request), status=200, headers={}, body=b"<html>Please sign in</html>" * 20_000)


@pytest.mark.parametrize(
    "lie",
    [
        faults.wrong_range(1),
        other_total,
        other_etag,
        part_as_whole,
        unlabelled_part,
        faults.padded_body,
        clipped_start,
        no_content,
        web_page,
    ],
    ids=lambda lie: lie.__qualname__.partition(".")[0],
)
@pytest.mark.parametrize("attempt", ["first", "second"])
def test_a_reply_that_does_not_fit_the_request_is_never_served(module_s3, shared, folder, lie, attempt):
    keys = {f"{folder}/small": SMALL, f"{folder}/large": LARGE}
    for key, data in keys.items():
        if attempt == "second":
            module_s3.inject(faults.reset, kind="GET", key=key, times=1)
        rule = module_s3.inject(lie, kind="GET", key=key, times=1)
        assert digest(eventually((shared / key).read_bytes)) == digest(data)
        assert rule.hits


@pytest.mark.parametrize(
    "quirk", [faults.ignore_range, faults.set_header("Accept-Ranges", None)], ids=["ignored", "unsaid"]
)
def test_a_store_without_ranges_gives_the_right_bytes(module_s3, shared, folder, quirk):
    module_s3.inject(faults.cut_body(0.7), kind="GET", times=2)
    module_s3.inject(quirk, kind="GET")
    with (shared / folder / "large").open("rb") as file:
        assert os.pread(file.fileno(), 100, 4 * MiB + 9) == LARGE[4 * MiB + 9 :][:100]
        assert digest(file.read()) == digest(LARGE)


@pytest.mark.parametrize("name", ["plain.gz", "odd\x01.gz"])
def test_gzip_content_encoding_comes_back_as_stored(module_s3, shared, folder, name):
    stored = gzip.compress(LARGE + bytes(MiB), compresslevel=1)
    module_s3.put(f"{folder}/{name}", stored, headers={"Content-Encoding": "gzip"})
    assert digest((shared / folder / name).read_bytes()) == digest(stored)


@pytest.mark.parametrize(
    ("fault", "numbers", "cause"),
    [
        (faults.status(403), [errno.EACCES], "denied"),
        (faults.status(403, "InvalidObjectState"), [errno.EACCES, errno.EIO], "restore"),
        (faults.status(404), [errno.ENOENT, errno.ESTALE], "deleted"),
        (faults.status(400, "InvalidRequest"), [errno.EIO], "InvalidRequest"),
    ],
    ids=["denied", "archived", "missing", "invalid"],
)
def test_permanent_errors_fail_at_once_and_are_logged(module_s3, shared, folder, fault, numbers, cause):
    key = f"{folder}/small"
    module_s3.inject(fault, kind="GET", key=key)
    with fails_with(*numbers):
        (shared / key).read_bytes()
    assert module_s3.count("GET", key) <= 2  # The kernel's read and its repeat.
    assert any(key in line and cause.lower() in line.lower() for line in shared.log.splitlines())


def test_backoff_is_jittered_and_grows(module_s3, shared, folder):
    keys = [f"{folder}/sub/{number}" for number in range(8)]
    for key in keys:
        module_s3.put(key, "data")
        module_s3.inject(faults.status(500), kind="GET", key=key, times=5)
    os.listdir(shared / folder / "sub")
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda key: (shared / key).read_bytes(), keys)) == {b"data"}
    times = [[request.arrived for request in module_s3.requests("GET", key)] for key in keys]
    early, late = ([row[index + 1] - row[index] for row in times] for index in (1, 4))
    assert sum(late) > sum(early)
    assert max(late) > 1.2 * min(late)


@pytest.mark.parametrize("deadline", [12, 30, 35, 120, 600])
def test_attempts_that_stall_leave_time_for_one_at_the_deadline(deadline):
    """A stalled attempt does not notice that the store is back."""
    began, timeout = 0, retry.stall_seconds(deadline)
    while began + timeout < deadline:
        began += timeout
        timeout = retry.longer_stall(timeout, deadline - began)
    assert deadline - 2 <= began < began + timeout <= deadline + 2


def test_cached_files_stay_readable_in_an_outage_that_outlasts_their_metadata(s3, mount):
    s3.put("folder/file", SMALL)
    mounted = mount(metadata_ttl=1, retry_deadline=1)
    (mounted / "folder/file").read_bytes()
    with s3.outage():
        time.sleep(1.2)
        with open_uncached(mounted / "folder/file") as cached:
            assert digest(cached.read()) == digest(SMALL)


def test_an_exhausted_failure_is_eio_and_leaves_no_trace(s3, mount):
    s3.put_many({"a/file": SMALL, "b/file": SMALL, "c/sub/file": SMALL, "d/file": SMALL, "e/file": SMALL})
    mounted = mount(retry_deadline=1, prefetch="off")
    for name in ("a", "b", "c", "d", "e/file"):
        (mounted / name).stat()
    time.sleep(PROBE_PAGE_SECONDS)
    s3.inject(faults.status(500), when=lambda request: request.key.startswith("a/"))
    s3.inject(faults.reset, kind="HEAD", key="b/file")
    s3.inject(faults.reset, kind="LIST", when=lambda request: request.key.startswith(("b/", "c/", "d/")))
    s3.inject(faults.cut_body(0), kind="GET")
    actions = [
        (mounted / "a/file").stat,
        (mounted / "b/file").stat,
        (mounted / "c/sub").stat,
        lambda: os.listdir(mounted / "d"),
        (mounted / "e/file").read_bytes,
    ]
    with ThreadPoolExecutor(len(actions)) as pool:
        for result in [pool.submit(action) for action in actions]:
            with fails_with(errno.EIO):
                result.result()
    assert "a/file" in mounted.log
    assert "e/file" in mounted.log

    s3.heal()
    assert all(eventually(action, despite=[errno.EIO]) for action in actions)
    assert {digest(data) for data in read_tree(mounted.path).values()} == {digest(SMALL)}


def test_a_passing_denial_of_list_does_not_hide_a_folder(s3, mount):
    s3.put("folder/file", "data")
    mounted = mount()
    with s3.inject(faults.status(403), kind="LIST"), fails_with(errno.EACCES):
        (mounted / "folder").stat()
    assert (mounted / "folder/file").read_text() == "data"


def test_the_kernels_repeat_of_a_failed_read_does_not_double_the_deadline(s3, mount):
    s3.put("file", LARGE)
    s3.inject(faults.status(500), kind="GET")
    with fails_with(errno.EIO):
        (mount(retry_deadline=3) / "file").read_bytes()
    arrivals = [request.arrived for request in s3.requests("GET")]
    assert 1.5 < arrivals[-1] - arrivals[0] < 4.5


def weak_etags(request, answer):
    if "if-match" in request.headers:
        return faults.status(412, "PreconditionFailed")(request, answer)
    reply = answer(request)
    if "ETag" in reply.headers:
        reply.headers["ETag"] = "W/" + reply.headers["ETag"]
    return reply


def test_weak_etags_give_the_right_bytes_and_still_show_a_change(s3, mount):
    s3.put_many({"small": SMALL, "large": LARGE, "replaced": SMALL})
    s3.inject(weak_etags)
    mounted = mount()
    assert digest((mounted / "small").read_bytes()) == digest(SMALL)
    assert digest((mounted / "large").read_bytes()) == digest(LARGE)
    assert sum(request.status == 412 for request in s3.log) == 1
    with (mounted / "replaced").open("rb") as file:
        s3.put("replaced", bytes(len(SMALL)))
        with fails_with(errno.ESTALE, errno.EIO):
            file.read()


def test_a_denial_counts_as_no_retry(module_s3, shared, folder):
    (shared / folder / "small").stat()
    retries = shared.stats()["retries"]
    module_s3.inject(faults.status(403), kind="GET")
    with fails_with(errno.EACCES, errno.EIO):
        (shared / folder / "small").read_bytes()
    assert shared.stats()["retries"] == retries
