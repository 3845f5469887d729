"""`s3mountfs upload` and `s3mountfs.upload()`: moto for what arrives, our own server for what goes wrong."""

import base64
import hashlib
import json
import os
import pty
import signal
import subprocess

import pytest

import s3mountfs
from s3mountfs.store import retry
from tests.support import FaultyS3, MiB, faults, random_bytes, read_tree, wait_until
from tests.support.helpers import digest
from tests.support.messages import Disconnect, error_reply
from tests.support.sandbox import COMMAND
from tests.support.writable import WritableS3

LARGE = random_bytes(33 * MiB)


def completes(request) -> bool:
    return request.kind == "POST" and "uploadId" in request.query


def endings(s3: FaultyS3) -> list[str]:
    """POST completes a multipart upload, and DELETE aborts it."""
    return [request.kind for request in s3.requests(("POST", "DELETE")) if "uploadId" in request.query]


@pytest.fixture
def large(tmp_path):
    (tmp_path / "model.pt").write_bytes(LARGE)
    return tmp_path / "model.pt"


@pytest.mark.parametrize("size", [0, 1000, len(LARGE)])
def test_the_object_equals_the_file(moto, tmp_path, size):
    (file := tmp_path / "f").write_bytes(LARGE[:size])
    destination = moto.source("run 1/a+b#.pt")
    assert s3mountfs.upload(file, destination, endpoint_url=moto.url) == destination
    assert moto.get("run 1/a+b#.pt") == LARGE[:size]


def test_the_command_keeps_the_name_in_a_folder_and_shows_a_bar_only_on_a_terminal(
    moto, cli, sandbox, tmp_path
):
    (file := tmp_path / "[red].pt").write_bytes(b"data")
    result = cli("upload", file, moto.source(), "--endpoint-url", moto.url, check=True)
    assert (result.stdout, result.stderr) == (f"Uploaded {moto.source(file.name)}\n", "")

    screen, terminal = pty.openpty()
    command = [*COMMAND, "upload", file, moto.source("run") + "/", "--endpoint-url", moto.url]
    subprocess.run(
        command, env=sandbox.environment({"TERM": "xterm"}), stderr=terminal, timeout=60, check=True
    )
    shown = os.read(screen, 65536)
    os.close(terminal)
    os.close(screen)
    assert b"[red].pt" in shown
    assert b"4/4" in shown
    assert moto.get(file.name) == moto.get(f"run/{file.name}") == b"data"


def test_every_step_is_retried(s3, large):
    rules = [
        s3.inject(faults.status(503, "SlowDown"), kind="POST", times=2),
        s3.inject(faults.reset, kind="PUT", times=3),
        s3.inject(faults.status(500), when=completes, times=1),
    ]
    s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url, requester_pays=True)
    assert [rule.hits for rule in rules] == [2, 3, 1]
    assert endings(s3) == ["POST", "POST"]
    assert {request.headers["x-amz-request-payer"] for request in s3.log} == {"requester"}


@pytest.mark.parametrize(("status", "error"), [(403, s3mountfs.AccessDenied), (500, s3mountfs.Unavailable)])
def test_a_failed_part_aborts_the_upload(s3, large, status, error):
    s3.inject(faults.status(status), when=lambda request: request.query.get("partNumber") == "2")
    with pytest.raises(error, match=s3.source("key")):
        s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url, retry_deadline=0.3)
    assert endings(s3) == ["DELETE"]


@pytest.mark.parametrize("kind", ["PUT", "LIST"])
def test_a_slow_store_gets_longer_timeouts(s3, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(retry, "STALL_SECONDS", 1)
    slow = s3.inject(faults.delay(1.2), kind=kind, key=("key", "folder/"))
    (tmp_path / "f").write_bytes(b"data")
    source, key = (tmp_path / "f", "key") if kind == "PUT" else ([tmp_path / "f"], "folder")
    s3mountfs.upload(source, s3.source(key), endpoint_url=s3.url, retry_deadline=6)
    assert slow.hits == (2 if kind == "PUT" else 3)  # Only the first of two listings times out.


def test_a_part_that_was_damaged_on_the_way_is_sent_again(s3, large):
    s3.inject(faults.status(400, "BadDigest"), kind="PUT", times=1)
    s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url)
    assert digest(s3.objects["key"].data) == digest(LARGE)


@pytest.mark.parametrize("refusals_before_renewal", [1, 4])
def test_credentials_that_expire_meanwhile_are_renewed(s3, large, tmp_path, refusals_before_renewal):
    def issue(key: str) -> None:
        (tmp_path / "new").write_text(json.dumps({"aws_access_key_id": key, "aws_secret_access_key": "x"}))
        (tmp_path / "new").rename(tmp_path / "login")

    def expire(request, answer):
        if rule.hits == refusals_before_renewal:
            issue("second")
        return error_reply(400, "ExpiredToken")

    issue("first")
    rule = s3.inject(expire, when=lambda r: r.query.get("partNumber") == "2" and r.access_key == "first")
    s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url, credentials_file=tmp_path / "login")
    assert digest(s3.objects["key"].data) == digest(LARGE)


def test_credentials_that_never_worked_fail_at_once(s3, large):
    s3.inject(faults.accept_keys([]))
    with pytest.raises(s3mountfs.AccessDenied, match="refused the credentials"):
        s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url)
    assert len(s3.log) == 2


def test_a_file_that_changes_meanwhile_is_not_uploaded(s3, large):
    def append(request, answer):
        with large.open("ab") as file:
            file.write(b"more")
        return answer(request)

    s3.inject(append, kind="PUT", times=1)
    with pytest.raises(s3mountfs.StoreError, match="changed during the upload"):
        s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url)
    assert endings(s3) == ["DELETE"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_aborts_the_upload(s3, large, sandbox, stop):
    s3.inject(faults.status(500), kind="PUT")
    command = [*COMMAND, "upload", large, s3.source("key"), "--endpoint-url", s3.url]
    with subprocess.Popen(command, env=sandbox.environment(), stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: s3.count("PUT"))
            process.send_signal(stop)
            _, printed = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 1
    assert "Traceback" not in printed
    assert endings(s3) == ["DELETE"]


def test_bad_input_is_refused_before_any_request(s3, large, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for file, destination, options, message in [
        (tmp_path / "missing", s3.source("key"), {}, "No such file"),
        (tmp_path, s3.source("key"), {}, "pipe' is not a regular file"),
        (7, s3.source("key"), {}, "a path or a list of paths"),
        ("", s3.source("key"), {}, "No such file"),
        (tmp_path / "pipe", s3.source("key"), {}, "not a regular file"),
        (s3.source("key"), str(tmp_path), {}, "To download"),
        (large, "bucket/key", {}, "not the URI of an object. Write s3://BUCKET/KEY"),
        (large, s3.source("key"), {"profil": "x"}, "profile"),
    ]:
        with pytest.raises(s3mountfs.ConfigError, match=message):
            s3mountfs.upload(file, destination, endpoint_url=s3.url, **options)
    assert not s3.log


@pytest.mark.parametrize("shows_at_once", [True, False])
def test_a_completion_whose_reply_is_lost_is_a_success(s3, large, caplog, shows_at_once):
    def complete_and_hang_up(request, answer):
        answer(request)
        raise Disconnect

    s3.inject(complete_and_hang_up, when=completes, times=1)
    s3.inject(faults.status(404), kind="HEAD", times=0 if shows_at_once else 2)
    assert s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url) == s3.source("key")
    assert digest(s3.objects["key"].data) == digest(LARGE)
    assert not caplog.text


def test_an_earlier_object_does_not_pass_for_a_lost_completion(s3, large):
    s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url)
    large.write_bytes(LARGE[::-1])
    s3.inject(faults.hang_up, when=completes, times=1)
    s3.inject(faults.status(404, "NoSuchUpload"), when=completes)
    with pytest.raises(s3mountfs.StoreError, match="does not show that it arrived"):
        s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url, retry_deadline=1)


def test_a_completion_may_be_silent_for_longer_than_other_requests(s3, large, monkeypatch):
    monkeypatch.setattr(retry, "STALL_SECONDS", 1)
    s3.inject(faults.delay(1.3), when=completes)
    s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url)
    assert endings(s3) == ["POST"]


@pytest.mark.parametrize("size", [0, 1000, len(LARGE)])
def test_every_body_has_the_checksum_that_object_lock_demands(s3, tmp_path, size):
    def object_lock(request, answer):
        md5 = base64.b64encode(hashlib.md5(request.body).digest()).decode()
        accepted = request.headers.get("content-md5") == md5
        return answer(request) if accepted else error_reply(400, "InvalidRequest")

    s3.inject(object_lock, kind="PUT")
    (tmp_path / "f").write_bytes(LARGE[:size])
    s3mountfs.upload([tmp_path / "f"], s3.source(), endpoint_url=s3.url)
    assert digest(s3.objects["f"].data) == digest(LARGE[:size])


@pytest.mark.parametrize("where", ["variable", "profile"])
def test_the_users_choice_of_checksums_is_followed(s3, tmp_path, monkeypatch, where):
    (file := tmp_path / "config").write_text("[default]\nrequest_checksum_calculation = when_supported\n")
    if where == "profile":
        monkeypatch.setenv("AWS_CONFIG_FILE", str(file))
    else:
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")
    s3mountfs.upload(file, s3.source("key"), endpoint_url=s3.url)
    assert {"x-amz-checksum-crc32", "content-md5"} & s3.requests("PUT")[0].headers.keys() == {
        "x-amz-checksum-crc32"
    }


def test_mounts_show_a_replaced_file_at_once(s3, mount, tmp_path):
    s3.put_many({"a b,é/run/latest.pt": b"old", "a b,é/run2/other": b""})
    whole, run, beside = (mount(prefix=prefix) for prefix in ("", "a b,é/run", "a b,é/run2"))
    views = [whole / "a b,é/run", run.path]
    assert [read_tree(view) for view in views] == [{"latest.pt": b"old"}] * 2
    assert os.listdir(beside.path) == ["other"]
    s3.put("a b,é/run2/unseen")

    (tmp_path / "f").write_bytes(b"new")
    for name in ("latest.pt", "deep/er/first.pt"):
        s3mountfs.upload(tmp_path / "f", s3.source(f"a b,é/run/{name}"), endpoint_url=s3.url)
    assert [read_tree(view) for view in views] == [{"latest.pt": b"new", "deep/er/first.pt": b"new"}] * 2
    assert os.listdir(beside.path) == ["other"]

    s3mountfs.refresh(beside.path)
    assert sorted(os.listdir(beside.path)) == ["other", "unseen"]
    with pytest.raises(s3mountfs.MountError, match="not on an s3mountfs mount"):
        s3mountfs.refresh(tmp_path)


def test_a_bucket_of_the_same_name_on_another_store_is_not_refreshed(s3, mount, tmp_path):
    s3.put("old")
    mounted = mount()
    assert os.listdir(mounted.path) == ["old"]
    s3.put("unseen")
    (tmp_path / "f").write_bytes(b"data")
    with WritableS3() as other:
        other.buckets[s3.name] = other
        s3mountfs.upload([tmp_path / "f"], s3.source(), endpoint_url=other.url)
    assert os.listdir(mounted.path) == ["old"]
    s3mountfs.upload([tmp_path / "f"], s3.source(), endpoint_url=s3.url.replace("127.0.0.1", "localhost"))
    assert "unseen" in os.listdir(mounted.path)


def test_a_dead_mount_does_not_fail_an_upload(s3, mount, tmp_path, caplog):
    mounted = mount()
    mounted.process.kill()
    mounted.process.wait()
    (tmp_path / "f").write_bytes(b"data")
    s3mountfs.upload(tmp_path / "f", s3.source("key"), endpoint_url=s3.url)
    assert s3.objects["key"].data == b"data"
    assert "has died" in caplog.text
