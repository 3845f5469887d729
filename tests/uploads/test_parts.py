"""Checkpoints that several processes upload, and `keep`."""

import threading
import time
from email.utils import formatdate

import pytest

import s3mountfs
from s3mountfs.checkpoints.upload import origin
from tests.support import faults, wait_until
from tests.support.writable import MARKER, is_data
from tests.uploads.samples import OLD


@pytest.fixture
def save_parts(save):
    """One save of a job: a folder for each node, all with the same config."""

    def save_parts(tag: str, total: int = 2):
        time.sleep(0.02)  # The clock of file times is coarse.
        files = [{f"shard-{n}": f"{tag}{n}".encode(), "config": b"{}"} for n in range(total)]
        return [save(files[n], name=f"{tag}{n}") for n in range(total)]

    return save_parts


def shards(tag: str, total: int = 2) -> dict[str, bytes]:
    return {f"shard-{n}": f"{tag}{n}".encode() for n in range(total)} | {"config": b"{}"}


def test_a_checkpoint_counts_once_all_its_parts_are_there(s3, cli, save_parts, latest):
    folders = save_parts("a", 3)
    for number in (2, 0, 0, 1, 1):
        flags = ("--part", f"{number}/3", "--endpoint-url", s3.url)
        result = cli("upload", folders[number], s3.source("run/step-200"), *flags, check=True)
        assert (result.stdout, result.stderr) == (
            f"Uploaded part {number}/3 of {s3.source('run/step-200')}/\n",
            "",
        )
        assert latest() == ("step-200" if number == 1 else None)
    assert s3.objects.keys() == {f"run/step-200/{name}" for name in [*shards("a", 3), MARKER]}
    assert not any({"if-match", "if-none-match"} & request.headers.keys() for request in s3.requests("PUT"))


def test_parts_that_end_at_the_same_moment_complete_it(s3, upload, save_parts, latest, pool):
    together = threading.Barrier(4, timeout=30)

    def meet(request, answer):
        together.wait()
        return answer(request)

    s3.inject(meet, kind="PUT", when=lambda request: request.key.endswith(".done.json"))
    for future in [pool.submit(upload, f, part=(n, 4)) for n, f in enumerate(save_parts("a", 4))]:
        future.result()
    assert (latest(), s3.files("run/1")) == ("1", shards("a", 4))


def test_one_file_as_a_part_keeps_its_name(s3, upload, save_parts, latest):
    for number, folder in enumerate(save_parts("a")):
        upload(folder / f"shard-{number}", part=(number, 2))
    assert (latest(), s3.files("run/1").keys()) == ("1", {"shard-0", "shard-1"})


@pytest.mark.parametrize("attempts", [(None, None), ("first", "second"), (None, "second")])
def test_a_part_of_a_crashed_attempt_completes_nothing(s3, upload, save_parts, latest, attempts):
    upload(OLD, "run/0")
    upload(stale := save_parts("a")[0], part=(0, 2), attempt=attempts[0])
    new = save_parts("b")
    upload(new[1], part=(1, 2), attempt=attempts[1])
    assert latest() == "0"
    upload(stale, part=(0, 2), attempt=attempts[0])
    assert latest() == "0"
    for number in (1, 0):
        upload(new[number], part=(number, 2), attempt=attempts[1])
    assert (latest(), s3.files("run/1")) == ("1", shards("b"))


def test_an_attempt_with_fewer_parts_keeps_none_of_the_earlier_files(s3, upload, save_parts, latest):
    old = save_parts("a", 4)
    for number in (0, 2):
        upload(old[number], part=(number, 4))
    with (
        s3.inject(faults.status(403), when=lambda r: r.key.endswith(".done.json")),
        pytest.raises(s3mountfs.AccessDenied),
    ):
        upload(old[3], part=(3, 4))
    new = save_parts("b")
    upload(new[1], part=(1, 2))
    assert latest() is None
    upload(new[0], part=(0, 2))
    assert (latest(), s3.files("run/1")) == ("1", shards("b"))


def test_where_the_times_prove_nothing_the_attempt_is_asked_for(upload, save_parts, latest, caplog):
    folders = []
    for number in range(2):
        folders.append(save_parts(str(number))[number])
        upload(folders[number], part=(number, 2))
    assert "--attempt" in caplog.text
    with pytest.raises(s3mountfs.CheckpointError, match="--attempt"):
        latest()
    for number in range(2):
        upload(folders[number], part=(number, 2), attempt=7)
    assert latest() == "1"


def test_the_name_of_an_attempt_cannot_be_used_for_other_files(upload, save_parts):
    upload(save_parts("a")[0], part=(0, 2), attempt="job")
    with pytest.raises(s3mountfs.CheckpointError, match="a new --attempt"):
        upload(save_parts("b")[0], part=(0, 2), attempt="job")


def test_a_node_whose_clock_is_behind_does_not_pass_for_an_earlier_one(s3, upload, save_parts, latest):
    upload(OLD, "run/0")
    folders = save_parts("a")
    upload(folders[0], part=(0, 2))
    with s3.inject(faults.set_header("Date", formatdate(time.time() + 300, usegmt=True))):
        upload(folders[1], part=(1, 2))
    assert latest() == "0"


def test_a_rank_may_save_after_another_has_uploaded(upload, save_parts, latest, monkeypatch):
    monkeypatch.setattr(origin, "_is_rank", lambda: True)
    for number in range(2):
        upload(save_parts(str(number))[number], part=(number, 2))
    assert latest() == "1"


def test_ranks_do_not_join_two_saves_to_one_folder(s3, upload, save_parts, latest, monkeypatch):
    monkeypatch.setattr(origin, "_is_rank", lambda: True)
    upload(OLD, "run/0")
    first = save_parts("a")
    upload(first[0], part=(0, 2), overwrite=True)
    second = save_parts("b")
    upload(second[0], part=(0, 2), overwrite=True)
    late = origin.Origin(origin.Part(1, 2), None, (first[1] / "config").stat().st_ctime, 0.0)
    with monkeypatch.context() as patch:  # It has waited in its node's queue since the first save.
        patch.setattr(origin.Origin, "now", lambda *_: late)
        upload(first[1], part=(1, 2), overwrite=True)
    assert latest() == "0"


def test_parts_must_agree_on_a_file_that_both_bring(upload, save_parts, latest):
    folders = save_parts("a")
    (folders[1] / "config").write_text("[]")
    upload(folders[0], part=(0, 2))
    with pytest.raises(s3mountfs.CheckpointError, match="parts 0 and 1 bring different bytes as 'config'"):
        upload(folders[1], part=(1, 2))
    assert latest() is None


def test_parts_replace_a_complete_checkpoint_only_with_overwrite(s3, upload, save_parts, latest):
    upload(OLD, "run/0")
    for number, folder in enumerate(old := save_parts("a", 3)):
        upload(folder, part=(number, 3))
    upload(old[1], part=(1, 3), overwrite=True)
    new = save_parts("b")
    for folder, part in [(new[0], (0, 3)), (old[0], (0, 2))]:
        with pytest.raises(s3mountfs.CheckpointError, match="--overwrite"):
            upload(folder, part=part)
    assert (latest(), s3.files("run/1")) == ("1", shards("a", 3))
    upload(new[0], part=(0, 2), overwrite=True)
    assert latest() == "0"
    upload(new[1], part=(1, 2), overwrite=True)
    assert (latest(), s3.files("run/1")) == ("1", shards("b"))


def test_two_nodes_that_upload_at_once_without_parts_are_told_of_them(s3, upload, save_parts, pool):
    release, folders = threading.Event(), save_parts("a")
    stalled = s3.inject(faults.stall(release), kind="PUT", key="run/1/shard-0")
    first = pool.submit(upload, folders[0])
    wait_until(lambda: stalled.hits)
    with pytest.raises(s3mountfs.CheckpointError, match="--part"):
        upload(folders[1])
    release.set()
    first.result()
    assert s3.files("run/1")["shard-0"] == b"a0"


@pytest.mark.parametrize(("kind", "permission"), [("LIST", "s3:ListBucket"), ("GET", "s3:GetObject")])
def test_parts_that_cannot_find_each_other_fail(s3, upload, save_parts, kind, permission):
    s3.inject(faults.status(403), kind=kind)
    with pytest.raises(s3mountfs.AccessDenied, match=permission):
        for number, folder in enumerate(save_parts("a")):
            upload(folder, part=(number, 2))


def test_bad_options_are_refused_before_any_request(s3, cli, save, upload):
    for options, message in [
        *(({"part": part}, "A part is") for part in [(2, 2), (-1, 2), (0, 0), "0/2", 1, (0.0, 2), (0, 1, 2)]),
        ({"attempt": "a"}, "needs --part"),
        ({"part": (0, 2), "attempt": ""}, "is empty"),
        *(({"keep": keep}, "whole number") for keep in (0, -1, True, "3")),
        *(({"keep": 1, "folder": folder}, "needs a step") for folder in ("run7/final", "12345/final", "")),
    ]:
        with pytest.raises(s3mountfs.ConfigError, match=message):
            upload(OLD, **options)
    result = cli("upload", save(OLD), s3.source(), "--part", "2/2", "--endpoint-url", s3.url)
    assert (result.returncode, "from 0 to N - 1" in result.stderr, s3.log) == (2, True, [])


def test_keep_deletes_only_our_older_files_of_the_series_and_the_marker_first(
    s3, cli, save, upload, save_parts
):
    for folder in ("step-8", "step-9", "step-10", "step-900", "best-1", "seed1-step-1", "sub/step-1"):
        upload({"model.pt": b"weights"}, f"run/{folder}")
    s3.put_many({"run/step-8/notes": "added", "run/step-7/model.pt": "of another tool"})
    upload(save_parts("a")[0], "run/step-6", part=(0, 2))
    before = set(s3.objects)
    s3.clear_log()
    cli("upload", save(OLD), s3.source("run/step-11"), "--keep", 3, "--endpoint-url", s3.url, check=True)
    gone = [f"run/step-{step}/{name}" for step in (8, 9) for name in (MARKER, "model.pt")]
    assert [request.key for request in s3.requests("DELETE", before)] == gone
    assert not [key for key in s3.objects if key.startswith("run/step-9/")]


def test_keep_tells_runs_apart_by_their_other_numbers(s3, upload):
    names = ["seed1-lr=0.1-step-1", "seed2-lr=0.1-step-2", "seed2-lr=0.2-step-3", "step-4/a", "step-5/b"]
    for name in names:
        upload({"f": b""}, f"run/{name}", keep=1)
    upload({"f": b""}, "run/step-6/a", keep=1)
    assert s3.files("run").keys() == {f"{name}/f" for name in [*names[:3], "step-5/b", "step-6/a"]}


def test_keep_waits_for_the_last_part_and_spares_an_upload_under_way(s3, upload, save_parts, latest):
    for step in (1, 2):
        upload(OLD, f"run/{step}")
    with s3.inject(faults.status(403), key="run/1/more"), pytest.raises(s3mountfs.AccessDenied):
        upload(OLD | {"more": b""})
    folders = save_parts("a")
    upload(folders[0], "run/3", part=(0, 2), keep=1)
    assert latest() == "2"
    upload(folders[1], "run/3", part=(1, 2), keep=1)
    assert (latest(), s3.files("run/2"), s3.files("run/1")) == ("3", {}, OLD)


def test_the_next_upload_finishes_a_deletion_that_was_cut_off(s3, upload, latest, caplog):
    upload(OLD)
    with s3.inject(faults.status(403), kind="DELETE", when=is_data):
        upload(OLD, "run/2", keep=1)
    assert (latest(), "s3:DeleteObject" in caplog.text) == ("2", True)
    upload(OLD, "run/3", keep=1)
    assert {key.split("/")[1] for key in s3.objects} == {"3"}


def test_keep_deletes_single_files_that_we_uploaded_alone(s3, upload, save):
    upload({"epoch=0-step=1-loss=0.9.ckpt": b"named by a marker"}, "run")
    s3.put("run/epoch=0-step=2-loss=0.8.ckpt", "of another tool")
    for name in ("epoch=0-step=9-loss=0.7", "epoch=1-step=10-loss=0.75", "epoch=1-step=11-loss=0.6"):
        upload(save({f"{name}.ckpt": b"ours"}) / f"{name}.ckpt", "run//", keep=2)
    assert [name.split("-")[1] for name in s3.files("run")] == ["step=1", "step=2", "step=10", "step=11"]
