"""Folders: their upload, their marker, and what keeps a complete one safe."""

import json
import os
import signal
import subprocess
import threading

import pytest

import s3mountfs
from tests.support import MiB, faults, random_bytes, wait_until
from tests.support.sandbox import COMMAND
from tests.support.writable import MARKER, is_data
from tests.uploads.samples import NEW, OLD, files_in

LARGE = random_bytes(17 * MiB)


def written(s3) -> list[str]:
    """The files and markers."""
    sent = [request.key for request in s3.requests("PUT") if is_data(request) or request.key.endswith(MARKER)]
    return [key.removeprefix("run/1/") for key in sent]


def test_a_folders_contents_land_under_the_destination_with_a_marker(moto, cli, save, tmp_path):
    folder = save(OLD | {"large": LARGE, MARKER: b"from a copy"}, mtime=1_700_000_000)
    (folder / "link").symlink_to("shards")
    result = cli("upload", folder, moto.source("run/1"), "--endpoint-url", moto.url, check=True)
    assert (result.stdout, result.stderr) == (f"Uploaded {moto.source('run/1')}/\n", "")

    expected = OLD | {"large": LARGE, "link/0 é+#.pt": b"old shard"}
    assert all(moto.get(f"run/1/{name}") == data for name, data in expected.items())
    marker = json.loads(moto.get(f"run/1/{MARKER}"))
    rows = moto.client.list_objects_v2(Bucket=moto.name)["Contents"]
    listed = {row["Key"][6:]: {"size": row["Size"], "etag": row["ETag"].strip('"')} for row in rows}
    del listed[MARKER], marker["uploaded"]
    assert len(marker.pop("uploads")) == 1
    assert marker["files"]["empty"]["content"] == "xxh3-128:99aa06d3014798d86001c324468d497f"
    for row in marker["files"].values():
        del row["content"]
    assert listed.keys() == expected.keys()
    assert marker == {"version": 2, "saved": "2023-11-14T22:13:20+00:00", "alone": True, "files": listed}


def test_several_paths_keep_their_names(s3, cli, save):
    folder = save(OLD)
    cli("upload", folder / "model.pt", f"{folder}/shards/", s3.source(), "--endpoint-url", s3.url, check=True)
    assert s3.objects.keys() == {"model.pt", "shards/0 é+#.pt", MARKER}


def test_the_command_marks_its_warnings(s3, cli, save):
    s3.put("run/1/shard-1", "of another node")
    result = cli("upload", save(OLD), s3.source("run/1"), "--endpoint-url", s3.url, check=True)
    assert result.stderr.startswith(f"Warning: {s3.source('run/1')}")


def test_files_go_side_by_side_and_the_marker_last(s3, upload):
    all_arrived = threading.Barrier(len(OLD), timeout=30)

    def meet(request, answer):
        all_arrived.wait()
        return answer(request)

    s3.inject(meet, kind="PUT", when=is_data, times=len(OLD))
    assert upload(OLD) == s3.source("run/1") + "/"
    assert (sorted(written(s3)[:-1]), written(s3)[-1]) == (sorted(OLD), MARKER)


def test_a_repeated_run_sends_only_what_is_missing(s3, upload):
    files = OLD | {"large": LARGE}

    def fail_last(request, answer):
        wait_until(lambda: len(s3.files("run/1")) == len(files) - 1)
        return faults.status(403)(request, answer)

    with s3.inject(fail_last, kind="PUT", key="run/1/model.pt"), pytest.raises(s3mountfs.AccessDenied):
        upload(files)
    assert f"run/1/{MARKER}" not in s3.objects
    s3.clear_log()
    upload(files)
    assert written(s3) == ["model.pt", MARKER]


def test_only_the_same_content_is_skipped(s3, upload):
    upload(OLD, mtime=1000)
    s3.put("run/1/config.json", b"[]")
    s3.clear_log()
    upload(NEW, mtime=1000, overwrite=True)  # The same sizes and times.
    assert set(written(s3)) == {"config.json", "model.pt", "shards/0 é+#.pt", MARKER}
    withdrawal = s3.requests(("PUT", "DELETE"))[1]  # The record goes first.
    assert (withdrawal.kind, withdrawal.key) == ("DELETE", f"run/1/{MARKER}")

    s3.clear_log()
    upload(NEW)
    assert s3.count(("PUT", "DELETE")) == 0


@pytest.mark.parametrize("change", ["rewrite", "add", "remove"])
def test_a_folder_that_changes_meanwhile_gets_no_marker(s3, upload, tmp_path, change):
    def meddle(request, answer):
        if change == "remove":
            (tmp_path / "out/model.pt").unlink()
        else:
            (tmp_path / "out" / ("late" if change == "add" else "model.pt")).write_bytes(b"more")
        return answer(request)

    s3.inject(meddle, key="run/1/model.pt")
    with pytest.raises(
        s3mountfs.StoreError, match="was deleted" if change == "remove" else "changed during the"
    ):
        upload(OLD)
    assert MARKER not in written(s3)


def test_a_second_writer_fails_the_upload(s3, upload):
    def overwrite(request, answer):
        reply = answer(request)
        s3.put(request.key, b"new weights")
        return reply

    s3.inject(overwrite, kind="PUT", key="run/1/model.pt")
    with pytest.raises(s3mountfs.StoreError, match="only one process"):
        upload(OLD)
    assert MARKER not in written(s3)


def test_a_signal_aborts_every_file(s3, save, sandbox):
    s3.inject(faults.status(500), kind="PUT", when=is_data)
    command = [*COMMAND, "upload", save({"a": LARGE, "b": LARGE}), s3.source(), "--endpoint-url", s3.url]
    with subprocess.Popen(command, env=sandbox.environment(), stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: set(written(s3)) == {"a", "b"})
            process.send_signal(signal.SIGTERM)
            _, printed = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, s3.unfinished, s3.files("")) == (1, {}, {})
    assert "Traceback" not in printed


def test_bad_folders_are_refused_before_any_request(s3, save, tmp_path):
    folder = save({"a/x": b"", "b/x": b"", "loop/x": b"", "broken/x": b"", os.fsdecode(b"bytes/\xff"): b""})
    (folder / "loop/back").symlink_to(".")
    (folder / "broken/link").symlink_to("nowhere")
    (folder / "empty").mkdir()
    for source, destination, message in [
        (folder / "empty", s3.source(), "no files"),
        ([], s3.source(), "no files"),
        ([folder / "a/x", folder / "b/x"], s3.source(), "Two of the files are named 'x'"),
        (folder / "loop", s3.source(), "Remove the link"),
        (folder / "broken", s3.source(), "link' is a link to 'nowhere', which does not exist"),
        (folder / "bytes", s3.source(), "not valid UTF-8"),
        (folder / "a", s3.source("k" * 1020), "at most 1024 bytes"),
        (folder / "a", "bucket/run", "'bucket/run' is not the URI"),
        (folder / "a", s3.source("a/../b"), "has no '..'"),
        (folder / "a", "s3://", "not a bucket name"),
        (folder / "a", tmp_path, "should be text"),
    ]:
        with pytest.raises(s3mountfs.ConfigError, match=message):
            s3mountfs.upload(source, destination, endpoint_url=s3.url)
    assert not s3.log


@pytest.mark.parametrize("denied", [(), ("DELETE",), ("DELETE", "HEAD", "LIST")])
def test_a_half_replaced_folder_is_passed_over(s3, mount, upload, denied):
    def is_denied(request):
        return request.kind in denied and request.access_key != "reader"

    def fail_last(request, answer):
        wait_until(lambda: s3.objects["run/1/model.pt"].data == NEW["model.pt"])
        return faults.status(403)(request, answer)

    s3.inject(faults.status(403), when=is_denied)
    run = mount(env={"AWS_ACCESS_KEY_ID": "reader"}) / "run"
    upload(OLD, "run/0")
    upload(OLD)
    assert files_in(s3mountfs.latest_checkpoint(run)) == OLD
    with s3.inject(fail_last, kind="PUT", key="run/1/shards/0 é+#.pt"), pytest.raises(s3mountfs.AccessDenied):
        upload(NEW, overwrite=True)
    assert s3mountfs.latest_checkpoint(run) == run / "0"
    upload(NEW)
    assert files_in(run / "1") == NEW
    assert s3mountfs.latest_checkpoint(run) == run / "1"


RENAMED = {name.replace("model.pt", "model.safetensors"): data for name, data in OLD.items()}


@pytest.mark.parametrize(
    ("files", "destination", "harm"),
    [
        (NEW, "run/1", "change 'model.pt'"),
        (RENAMED, "run/1", "drop 'model.pt'"),
        ({"shard-1": b"of another node"}, "run/1", "drop 'config.json'"),
        ({"0 é+#.pt": b"new shard"}, "run/1/shards", "change .*shards/0"),
        ({"1/model.pt": b"new weights"}, "run", "change .*1/model.pt"),
    ],
)
def test_an_upload_that_would_harm_a_complete_checkpoint_is_refused(s3, upload, files, destination, harm):
    upload(OLD)
    s3.clear_log()
    with pytest.raises(
        s3mountfs.CheckpointError, match=f"run/1 is a complete.*{harm}.*--part.*--overwrite"
    ) as info:
        upload(files, destination)
    assert s3.count(("PUT", "POST", "DELETE")) == 0
    assert "delete" not in str(info.value).lower()


def test_a_single_file_may_replace_only_what_is_no_checkpoint(s3, upload, tmp_path):
    def send(data: bytes, key: str, **options) -> None:
        (tmp_path / "file").write_bytes(data)
        s3mountfs.upload(tmp_path / "file", s3.source(key), endpoint_url=s3.url, **options)

    upload(OLD)
    for key in ("run/1/model.pt", "run/epoch=1-step=5.ckpt", "run/step-9.pt.zst", "run/step-9-rank0.pt"):
        send(OLD["model.pt"], key)
        send(OLD["model.pt"], key)
        with pytest.raises(s3mountfs.CheckpointError, match="--overwrite"):
            send(b"other", key)
        assert s3.objects[key].data == OLD["model.pt"]
        send(b"other", key, overwrite=True)
        assert s3.objects[key].data == b"other"
    for data in (b"one", b"two"):
        send(data, "run/latest.pt")
        send(data, "run/metrics-step-9.json")
        send(data, "run/1/evaluation.json")


def test_a_checkpoint_stays_complete_while_files_are_added(s3, upload, latest):
    upload(OLD)
    more = OLD | {"evaluation.json": b"1", "notes": b"2"}
    with s3.inject(faults.status(403), kind="PUT", key="run/1/notes"), pytest.raises(s3mountfs.AccessDenied):
        upload(more)
    assert latest() == "1"
    upload(more)
    assert (latest(), s3.files("run/1")) == ("1", more)


def test_a_repeat_mends_a_checkpoint_that_has_lost_a_file(s3, upload, latest):
    upload(OLD)
    s3.delete("run/1/config.json")
    with pytest.raises(s3mountfs.CheckpointError, match="would change"):
        upload(NEW)
    upload(OLD)
    assert latest() == "1"


def test_an_overwrite_leaves_a_complete_checkpoint_whatever_the_old_one_held(s3, cli, save, upload, latest):
    upload(OLD)
    s3.put("run/1/notes.txt", "not ours")
    cli("upload", save(RENAMED), s3.source("run/1"), "--overwrite", "--endpoint-url", s3.url, check=True)
    assert (latest(), s3.files("run/1")) == ("1", RENAMED | {"notes.txt": b"not ours"})


def test_an_overwrite_that_cannot_drop_a_file_fails(s3, upload, latest):
    upload(OLD)
    s3.inject(faults.status(403), kind="DELETE")
    with pytest.raises(s3mountfs.AccessDenied, match="s3:DeleteObject"):
        upload(RENAMED, overwrite=True)
    with pytest.raises(s3mountfs.CheckpointError, match="being replaced"):
        latest()


@pytest.mark.parametrize("what", ["folder", "small file", "large file"])
def test_credentials_that_can_only_write_replace_no_checkpoint_unasked(s3, save, what):
    def send(data: bytes, **options) -> None:
        folder = save({"step-1.pt": data + LARGE * (what == "large file")})
        local, destination = (
            (folder, "run/1") if what == "folder" else (folder / "step-1.pt", "run/1/step-1.pt")
        )
        s3mountfs.upload(local, s3.source(destination), endpoint_url=s3.url, **options)

    s3.inject(faults.status(403), kind=("GET", "HEAD", "LIST"))
    send(b"old")
    before = {key: each.etag for key, each in s3.objects.items()}
    with pytest.raises(s3mountfs.CheckpointError, match=r"s3:GetObject.*--overwrite"):
        send(b"new")
    assert ({key: each.etag for key, each in s3.objects.items()}, s3.unfinished) == (before, {})
    send(b"new", overwrite=True)
    assert s3.objects["run/1/step-1.pt"].data.startswith(b"new")


def test_credentials_that_can_only_write_upload_to_a_store_without_conditions(s3, upload):
    s3.inject(faults.status(403), kind=("GET", "HEAD", "LIST", "DELETE"))
    s3.inject(faults.status(501, "NotImplemented"), when=lambda request: "if-none-match" in request.headers)
    upload(OLD)
    assert s3.files("run/1") == OLD


def test_a_marker_that_cannot_be_read_still_protects(s3, upload):
    upload(OLD)
    s3.inject(faults.status(403), kind=("GET", "HEAD"))
    with pytest.raises(s3mountfs.CheckpointError, match="s3:GetObject"):
        upload(NEW)
    assert s3.files("run/1") == OLD


def test_files_of_unknown_origin_stay_and_leave_the_folder_unverified(s3, upload, latest, caplog):
    s3.put("run/1/shard-1", "of another node")
    upload(OLD)
    assert "did not bring, such as 'shard-1'" in caplog.text
    with pytest.raises(s3mountfs.CheckpointError, match=r"'shard-1'.*unverified='accept'") as info:
        latest()
    assert "delete" not in f"{info.value}{caplog.text}".lower()
    upload(OLD, overwrite=True)
    assert (latest(), s3.files("run/1")) == ("1", OLD | {"shard-1": b"of another node"})
