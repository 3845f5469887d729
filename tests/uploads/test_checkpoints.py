"""Folders: their upload, their marker, and `latest_checkpoint` through a mount."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

import s3mountfs
from tests.support import MiB, faults, random_bytes, read_tree, wait_until
from tests.support.sandbox import COMMAND
from tests.support.writable import WritableS3

MARKER = ".s3mountfs-complete.json"
OLD = {"config.json": b"{}", "model.pt": b"old weights", "shards/0 é+#.pt": b"old shard", "empty": b""}
NEW = OLD | {"model.pt": b"new weights", "shards/0 é+#.pt": b"new shard"}
LARGE = random_bytes(17 * MiB)


@pytest.fixture
def s3():
    with WritableS3() as server:
        yield server


@pytest.fixture
def save(tmp_path):
    """`save(files)` makes the local folder hold just these."""

    def save(files: dict[str, bytes], mtime: int | None = None) -> Path:
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        for name, data in files.items():
            (file := tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            os.utime(file, mtime and (mtime, mtime))
        return tmp_path / "out"

    return save


@pytest.fixture
def upload(s3, save):
    def upload(files: dict[str, bytes], folder: str = "run/1", mtime: int | None = None, **options) -> str:
        return s3mountfs.upload(save(files, mtime), s3.source(folder), endpoint_url=s3.url, **options)

    return upload


def files_in(folder: Path) -> dict[str, bytes]:
    return {name: data for name, data in read_tree(folder).items() if name != MARKER}


def written(s3) -> list[str]:
    return [request.key.removeprefix("run/1/") for request in s3.requests("PUT")]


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
    assert listed.keys() == expected.keys()
    assert marker == {"version": 1, "saved": "2023-11-14T22:13:20+00:00", "alone": True, "files": listed}


def test_several_paths_keep_their_names(s3, cli, save):
    folder = save(OLD)
    cli("upload", folder / "model.pt", f"{folder}/shards/", s3.source(), "--endpoint-url", s3.url, check=True)
    assert s3.objects.keys() == {"model.pt", "shards/0 é+#.pt", MARKER}


def test_files_go_side_by_side_and_the_marker_last(s3, upload):
    all_arrived = threading.Barrier(len(OLD), timeout=30)

    def meet(request, answer):
        all_arrived.wait()
        return answer(request)

    s3.inject(meet, kind="PUT", times=len(OLD))
    assert upload(OLD) == s3.source("run/1") + "/"
    assert (sorted(written(s3)[:-1]), written(s3)[-1]) == (sorted(OLD), MARKER)


def test_a_repeated_run_sends_only_what_is_missing(s3, upload):
    files = OLD | {"large": LARGE}

    def fail_last(request, answer):
        wait_until(lambda: len(s3.objects) == len(files) - 1)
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
    upload(NEW, mtime=1000)  # The same sizes and times.
    assert set(written(s3)) == {"config.json", "model.pt", "shards/0 é+#.pt", MARKER}
    assert [request.kind for request in s3.requests(("PUT", "DELETE"))][:2] == ["DELETE", "PUT"]

    s3.clear_log()
    upload(NEW)
    assert (written(s3), s3.count("DELETE")) == ([MARKER], 0)


@pytest.mark.parametrize("change", ["rewrite", "add", "remove"])
def test_a_folder_that_changes_meanwhile_gets_no_marker(s3, upload, tmp_path, change):
    def meddle(request, answer):
        if change == "remove":
            (tmp_path / "out/model.pt").unlink()
        else:
            (tmp_path / "out" / ("late" if change == "add" else "model.pt")).write_bytes(b"more")
        return answer(request)

    s3.inject(meddle, key="run/1/model.pt")
    with pytest.raises(s3mountfs.StoreError, match="changed during the upload"):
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
    s3.inject(faults.status(500), kind="PUT")
    command = [*COMMAND, "upload", save({"a": LARGE, "b": LARGE}), s3.source(), "--endpoint-url", s3.url]
    with subprocess.Popen(command, env=sandbox.environment(), stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: set(written(s3)) == {"a", "b"})
            process.send_signal(signal.SIGTERM)
            _, printed = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, s3.unfinished, s3.objects) == (1, {}, {})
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
        (folder / "broken", s3.source(), "link': No such file"),
        (folder / "bytes", s3.source(), "not valid UTF-8"),
        (folder / "a", s3.source("k" * 1020), "at most 1024 bytes"),
        (folder / "a", "bucket/run", "'bucket/run' is not the URI"),
        (folder / "a", "s3://", "not a bucket name"),
        (folder / "a", tmp_path, "should be text"),
    ]:
        with pytest.raises(s3mountfs.ConfigError, match=message):
            s3mountfs.upload(source, destination, endpoint_url=s3.url)
    assert not s3.log


def test_the_latest_is_the_one_saved_last_in_a_current_listing(s3, mount, upload, caplog):
    run = mount(metadata_ttl="indefinite") / "run"
    assert s3mountfs.latest_checkpoint(run) is None
    upload(OLD, "run/step-900", mtime=1000)
    upload(NEW, "run/a/step-1000", mtime=2000)
    upload(OLD, "run/step-99", mtime=500)
    assert s3mountfs.latest_checkpoint(str(run)) == run / "a/step-1000"
    assert files_in(run / "a/step-1000") == NEW

    # As from another machine, which cannot refresh this mount.
    s3.put_many({f"run/b/{name}": data for name, data in NEW.items()})
    assert s3mountfs.latest_checkpoint(run) == run / "a/step-1000"
    s3.put(f"run/b/{MARKER}", s3.objects[f"run/a/step-1000/{MARKER}"].data.replace(b'"1970', b'"1971'))
    s3.put("run/b/evaluation.json", b"added later")
    assert s3mountfs.latest_checkpoint(run) == run / "b"
    assert not caplog.text

    assert s3mountfs.latest_checkpoint(run / "step-99") is None
    assert "search the one above" in caplog.text


def test_an_uploaded_folder_does_not_hide_a_later_one_inside_it(mount, upload):
    runs = mount().path
    upload(OLD, "run", mtime=1000)
    upload(NEW, "run/step-2", mtime=2000)
    assert s3mountfs.latest_checkpoint(runs) == runs / "run/step-2"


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
        upload(NEW)
    assert s3mountfs.latest_checkpoint(run) == run / "0"
    upload(NEW)
    assert files_in(run / "1") == NEW
    assert s3mountfs.latest_checkpoint(run) == run / "1"


def test_leftovers_are_kept_and_disqualify_the_folder_until_they_go(s3, mount, upload, caplog):
    run = mount() / "run"
    upload(OLD)
    upload({"model.safetensors": b"new"} | {name: NEW[name] for name in NEW if name != "model.pt"})
    assert "not of this upload, such as 'model.pt'" in caplog.text
    assert s3mountfs.latest_checkpoint(run) is None
    assert "'model.pt' may be left from an earlier checkpoint" in caplog.text
    s3.delete("run/1/model.pt")
    assert s3mountfs.latest_checkpoint(run) == run / "1"


def test_a_folder_that_disagrees_with_its_marker_is_passed_over(s3, mount, upload, caplog):
    run = mount() / "run"
    upload(OLD, "run/0")
    later = int(time.time()) + 3600
    for damage, warning in [
        (lambda: s3.delete("run/1/empty"), "'empty' is missing"),
        (lambda: s3.put("run/1/model.pt", b"short", mtime=1), "'model.pt' has been replaced"),
        (lambda: s3.put("run/1/config.json", b"[]", mtime=later), "'config.json' has been replaced"),
        *(
            (lambda content=content: s3.put(f"run/1/{MARKER}", content), "marker is damaged")
            for content in (b"", b"[]", b"\xff", b'{"version": 1}', b'{"version": "1"}')
        ),
    ]:
        upload(NEW)
        assert s3mountfs.latest_checkpoint(run) == run / "1"
        caplog.clear()
        damage()
        assert s3mountfs.latest_checkpoint(run) == run / "0"
        assert warning in caplog.text


def test_etags_decide_and_not_times(s3, mount, upload):
    run = mount() / "run"
    upload({"model.pt": b"weights"})
    s3.put("run/1/model.pt", b"weights", mtime=int(time.time()) + 3600)
    assert s3mountfs.latest_checkpoint(run) == run / "1"
    s3.put("run/1/model.pt", b"another", mtime=1)
    assert s3mountfs.latest_checkpoint(run) is None


def test_doubt_is_an_error_and_not_an_older_checkpoint(s3, mount, upload, tmp_path):
    run = mount(retry_deadline=0.3) / "run"
    upload(OLD, "run/0")
    upload(NEW)
    for rule in ({"kind": "GET", "key": f"run/1/{MARKER}"}, {"kind": ("LIST", "HEAD")}):
        with s3.inject(faults.status(403), **rule), pytest.raises(s3mountfs.MountError, match="Cannot tell"):
            s3mountfs.latest_checkpoint(run)
    s3.put(f"run/2/{MARKER}", b'{"version": 2}')
    with pytest.raises(s3mountfs.S3MountError, match="newer s3mountfs"):
        s3mountfs.latest_checkpoint(run)
    with pytest.raises(s3mountfs.ConfigError, match="not a folder"):
        s3mountfs.latest_checkpoint(run / "1/model.pt")
    with pytest.raises(s3mountfs.MountError, match="not on an s3mountfs mount"):
        s3mountfs.latest_checkpoint(tmp_path)
