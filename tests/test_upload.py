"""`s3mountfs upload` and `s3mountfs.upload()`: moto for what arrives, our own server for what goes wrong."""

import os
import pty
import signal
import subprocess

import pytest

import s3mountfs
from tests.support import FaultyS3, MiB, faults, random_bytes, wait_until
from tests.support.messages import Reply
from tests.support.sandbox import COMMAND

LARGE = random_bytes(33 * MiB)


def accept_uploads(request, answer):
    if request.kind == "DELETE":
        return Reply(204)
    return Reply(200, {"ETag": '"e"'}, b"<R><UploadId>id</UploadId></R>" if request.kind == "POST" else b"")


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
        s3.inject(faults.status(500), kind="POST", when=lambda request: "uploadId" in request.query, times=1),
    ]
    s3.inject(accept_uploads)
    s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url, requester_pays=True)
    assert [rule.hits for rule in rules] == [2, 3, 1]
    assert endings(s3) == ["POST", "POST"]
    assert {request.headers["x-amz-request-payer"] for request in s3.log} == {"requester"}


@pytest.mark.parametrize(("status", "error"), [(403, s3mountfs.AccessDenied), (500, s3mountfs.Unavailable)])
def test_a_failed_part_aborts_the_upload(s3, large, status, error):
    s3.inject(faults.status(status), when=lambda request: request.query.get("partNumber") == "2")
    s3.inject(accept_uploads)
    with pytest.raises(error, match="s3://bucket/key"):
        s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url, retry_deadline=0.3)
    assert endings(s3) == ["DELETE"]


def test_a_file_that_changes_meanwhile_is_not_uploaded(s3, large):
    def append(request, answer):
        with large.open("ab") as file:
            file.write(b"more")
        return answer(request)

    s3.inject(append, kind="PUT", times=1)
    s3.inject(accept_uploads)
    with pytest.raises(s3mountfs.StoreError, match="changed during the upload"):
        s3mountfs.upload(large, s3.source("key"), endpoint_url=s3.url)
    assert endings(s3) == ["DELETE"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_aborts_the_upload(s3, large, sandbox, stop):
    s3.inject(faults.status(500), kind="PUT")
    s3.inject(accept_uploads)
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
        (tmp_path, s3.source("key"), {}, "not a regular file"),
        (tmp_path / "pipe", s3.source("key"), {}, "not a regular file"),
        (s3.source("key"), str(tmp_path), {}, "To download"),
        (large, "bucket/key", {}, "not the URI of an object. Write s3://BUCKET/KEY"),
        (large, s3.source("key"), {"profil": "x"}, "profile"),
    ]:
        with pytest.raises(s3mountfs.ConfigError, match=message):
            s3mountfs.upload(file, destination, endpoint_url=s3.url, **options)
    assert not s3.log
