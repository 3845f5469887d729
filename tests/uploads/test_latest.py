"""`latest_checkpoint`, `list_checkpoints` and `s3mountfs checkpoints`, by URI and through a mount."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import s3mountfs
from s3mountfs.checkpoints.latest import Search, choose
from s3mountfs.checkpoints.marker import Marker, Stored
from s3mountfs.checkpoints.survey import survey
from s3mountfs.model import Version
from tests.support import faults, read_tree
from tests.support.writable import MARKER
from tests.uploads.samples import NEW, OLD, files_in

RELEASED = Path(__file__).parents[1] / "released/checkpoints"


def chosen(names: str, **options) -> str | None:
    """The names are in the order of their saves. Those that end in a slash are uploaded folders."""
    objects, documents = {}, {}
    for second, name in enumerate(names.split()):
        if name.endswith("/"):
            saved = datetime.fromtimestamp(second, UTC)
            documents[name + MARKER] = Marker({"f": Stored(1, "e")}, saved, saved, True).encode()
        for path in [name + MARKER, name + "f"] if name.endswith("/") else [name]:
            objects[path] = Version(1, "e", second)
    best = choose(survey(objects, documents), Search("run", **options))
    return best and best.name


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("", None),
        ("step-1000/ step-900/ step-0100/", "step-1000"),
        ("step-900/ tensorboard/ logs/ logs/step-950/ eval-1/ eval-2/ export/ config.yaml", "step-900"),
        ("checkpoint-1000/ checkpoint-500/ runs/Jan01/events.out.tfevents.17", "checkpoint-1000"),
        ("step-100/ step-100/ema/ step-200/ step-100/eval/x.json", "step-200"),
        ("10/ 9/ notes/", "10"),
        ("step-10/model/ step-9/model/", "step-10/model"),
        ("model-10/ model-9/ notes/", "model-10"),
        ("2026-02-01_09-00/ 2026-01-31_23-59/", "2026-02-01_09-00"),
        ("beta/ alpha/ logs/", "alpha"),
        ("run7/b/ run7/a/", "run7/a"),
        ("epoch=10-step=1000.ckpt epoch=9-step=900.ckpt last.ckpt", "epoch=10-step=1000.ckpt"),
        ("epoch=3-val_loss=0.25.ckpt epoch=2-val_loss=0.5.ckpt", "epoch=3-val_loss=0.25.ckpt"),
        ("epoch=3-step=5.ckpt epoch=3-step=5-v1.ckpt", "epoch=3-step=5-v1.ckpt"),
        ("epoch1-step900.pt epoch2-step10.pt", "epoch2-step10.pt"),
        ("logs/version_0/step=5.ckpt logs/version_1/step=9.ckpt", "logs/version_1/step=9.ckpt"),
        ("4711/config.yaml 4711/step-2/ 4711/step-1/", "4711/step-2"),
        ("model.pt config.yaml", "model.pt"),
        ("best.pt last.pt", "last.pt"),
        ("step-1/model.pt step-2/", "step-2"),
        ("all/ all/step-2/", "all/step-2"),
    ],
)
def test_the_choice(names, expected):
    assert chosen(names) == expected


@pytest.mark.parametrize(
    ("names", "argument", "expected"),
    [
        ("step-900/ export-step-1000/", {"pattern": "step-*"}, "step-900"),
        ("run1/step-900/ run2/step-100/", {"by": "time"}, "run2/step-100"),
        ("run1/step-900/ run2/step-100/", {"by": "step"}, "run1/step-900"),
        ("model-5.pt optimizer-5.pt", {"pattern": "model-*"}, "model-5.pt"),
        ("epoch2-step10.pt epoch1-step900.pt", {"by": "step"}, "epoch1-step900.pt"),
        ("model-1/ notes/", {"by": "time"}, "notes"),
        ("tensorboard/", {"pattern": "step-*"}, None),
        ("config.yaml", {"pattern": "step-*"}, None),
        ("step-2/a/b.distcp step-10/a/b.distcp", {"unverified": "accept"}, "step-10"),
        ("step-1/ step-2/model.pt", {"unverified": "skip"}, "step-1"),
        ("step-5-rank0.pt", {"unverified": "skip"}, None),
        ("model.safetensors optimizer.pt", {"unverified": "skip"}, None),
    ],
)
def test_doubt_raises_and_names_the_argument_that_settles_it(names, argument, expected):
    with pytest.raises(s3mountfs.CheckpointError, match=f"{min(argument)}="):
        chosen(names)
    assert chosen(names, **argument) == expected


def test_a_mount_gives_the_highest_step_of_a_current_listing(s3, mount, upload, caplog, monkeypatch):
    run = mount(metadata_ttl="indefinite") / "run"
    assert s3mountfs.latest_checkpoint(run) is None
    upload(NEW, "run//step-900/")
    upload(OLD, "run/step-100")
    upload(OLD | {"evaluation.json": b"added later"}, "run/step-100")
    upload({"events": b""}, "run/tensorboard")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")  # The caller needs no credentials.
    assert s3mountfs.latest_checkpoint(str(run)) == run / "step-900"
    assert files_in(run / "step-900") == NEW

    # As from another machine, which cannot refresh this mount.
    assert not (run / "step-1000").exists()
    s3.put_many({f"run/step-1000/{name}": data for name, data in read_tree(run / "step-900").items()})
    assert files_in(s3mountfs.latest_checkpoint(run)) == NEW
    assert s3mountfs.latest_checkpoint(run) == run / "step-1000"
    assert not caplog.text
    with pytest.raises(s3mountfs.CheckpointError, match="Search the one above"):
        s3mountfs.latest_checkpoint(run / "step-100")


def test_a_checkpoint_that_was_stored_below_a_double_slash_is_found_in_a_mount(s3, mount):
    s3.put_many({f"run//{name}": data for name, data in read_tree(RELEASED).items()})
    found = s3mountfs.latest_checkpoint(mount() / "run")
    assert (found / "model.pt").read_bytes() == b"weights\n"
    assert s3mountfs.latest_checkpoint(found.parent) == found


def test_a_checkpoint_of_the_last_release_is_found_protected_and_rotated(s3, mount, upload):
    s3.put_many({f"run/{name}": data for name, data in read_tree(RELEASED).items()})
    run = mount() / "run"
    assert files_in(s3mountfs.latest_checkpoint(run)) == {"model.pt": b"weights\n", "shards/0.pt": b"shard\n"}
    with pytest.raises(s3mountfs.CheckpointError, match="--overwrite"):
        upload(NEW, "run/step-100")
    upload(NEW, "run/step-200", keep=1)
    assert os.listdir(run) == ["step-200"]


@pytest.mark.parametrize("view", ["manifest", "archives"])
def test_a_manifest_or_archives_hide_no_checkpoint(s3, mount, upload, tmp_path, view):
    files = OLD | {"checkpoint.pth.tar": b"no tar"}
    upload(files)
    (tmp_path / "list.txt").write_text("run/1/model.pt\n")
    run = mount(**{view: tmp_path / "list.txt" if view == "manifest" else True}) / "run"
    assert s3mountfs.latest_checkpoint(run) == run / "1"
    upload(files, "run/2")
    assert (s3mountfs.latest_checkpoint(run) / "checkpoint.pth.tar").read_bytes() == b"no tar"
    assert s3mountfs.latest_checkpoint(run) == run / "2"


def test_a_mount_from_an_index_goes_by_it_only_without_list(s3, cli, mount, upload, tmp_path):
    upload(OLD)
    cli("index", s3.source(), "-o", tmp_path / "index.gz", "--endpoint-url", s3.url, check=True)
    run = mount(manifest=tmp_path / "index.gz") / "run"
    with s3.inject(faults.status(403), kind="LIST"):
        assert s3mountfs.latest_checkpoint(run) == run / "1"
    upload(NEW, overwrite=True)
    with pytest.raises(s3mountfs.CheckpointError, match="--manifest off"):
        s3mountfs.latest_checkpoint(run)


def test_a_uri_gives_a_uri(s3, upload):
    assert upload(OLD, "a//run/./1") == s3.source("a/run/1") + "/"
    s3.put("b//run/step-1.ckpt", "of another tool")
    for uri, expected in [
        (s3.source("a//run") + "/", s3.source("a/run/1")),
        (f"gs://{s3.name}/a/run", f"gs://{s3.name}/a/run/1"),
        (s3.source("b//run"), s3.source("b//run/step-1.ckpt")),
        (s3.source("b"), s3.source("b//run/step-1.ckpt")),
        (s3.source("a/ru"), None),
    ]:
        assert s3mountfs.latest_checkpoint(uri, endpoint_url=s3.url) == expected


def test_steps_that_were_uploaded_as_one_folder_count(upload, latest):
    upload({"checkpoint-9/model.pt": b"old", "checkpoint-10/model.pt": b"new", "README.md": b""}, "run")
    assert latest() == "checkpoint-10"


def test_a_folder_that_disagrees_with_its_marker_is_passed_over(s3, upload, latest, caplog):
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
        assert latest() == "1"
        caplog.clear()
        damage()
        assert latest() == "0"
        assert warning in caplog.text


def test_etags_decide_and_not_times_and_damage_is_not_nothing(s3, upload, latest):
    upload({"model.pt": b"weights"})
    s3.put("run/1/model.pt", b"weights", mtime=int(time.time()) + 3600)
    assert latest() == "1"
    s3.put("run/1/model.pt", b"another", mtime=1)
    with pytest.raises(s3mountfs.CheckpointError, match="has been replaced"):
        latest()
    assert latest(unverified="skip") is None


def test_a_listing_that_keep_overtakes_is_made_again(s3, upload, latest):
    def overtake(request, answer):
        reply = answer(request)
        upload(NEW, "run/2", keep=1)
        return reply

    upload(OLD)
    s3.inject(overtake, kind="LIST", when=lambda request: "delimiter" not in request.query, times=1)
    assert latest() == "2"


def test_a_failure_is_an_error_and_not_an_older_checkpoint(s3, mount, upload, latest, tmp_path):
    run = mount(retry_deadline=0.3) / "run"
    upload(OLD, "run/0")
    upload(NEW)
    for rule in ({"kind": "GET", "key": f"run/1/{MARKER}"}, {"kind": ("LIST", "HEAD")}):
        with s3.inject(faults.status(403), **rule):
            with pytest.raises(s3mountfs.MountError, match="Cannot tell"):
                s3mountfs.latest_checkpoint(run)
            with pytest.raises(s3mountfs.AccessDenied):
                latest()
    s3.put(f"run/2/{MARKER}", b'{"version": 3}')
    for path, options, error, message in [
        (run, {}, s3mountfs.S3MountError, "newer s3mountfs"),
        (run / "1/model.pt", {}, s3mountfs.ConfigError, "not a folder"),
        (tmp_path, {}, s3mountfs.MountError, "not on an s3mountfs mount"),
        (run, {"profile": "x"}, s3mountfs.ConfigError, "own connection"),
        (run, {"by": "size"}, s3mountfs.ConfigError, "'step' or 'time'"),
    ]:
        with pytest.raises(error, match=message):
            s3mountfs.latest_checkpoint(path, **options)


def test_the_listing_shows_each_with_its_state(s3, cli, mount, upload, save):
    upload(OLD, "run/step-900", mtime=1_700_000_000)
    for number, folder in {n: save({f"shard-{n}": b"123"}, name=str(n)) for n in (0, 4)}.items():
        upload(folder, "run/step-1000", part=(number, 6))
    s3.put("run/step-5/[red]\x1b", "12")
    rows = json.loads(
        cli("checkpoints", s3.source("run"), "--json", "--endpoint-url", s3.url, check=True).stdout
    )
    assert rows[1] == {
        "path": s3.source("run/step-900"),
        "name": "step-900",
        "step": 900,
        "size": 22,
        "saved": "2023-11-14T22:13:20+00:00",
        "state": "complete",
        "parts": 1,
        "missing_parts": [],
        "problem": None,
    }
    run = mount() / "run"
    assert [
        (one.path, one.step, one.size, one.state, one.missing_parts)
        for one in s3mountfs.list_checkpoints(run)
    ] == [
        (run / "step-5", 5, 2, "unverified", []),
        (run / "step-900", 900, 22, "complete", []),
        (run / "step-1000", 1000, 6, "incomplete", [1, 2, 3, 5]),
    ]
    assert "incomplete  lacks parts 1-3, 5 of 6" in cli("checkpoints", run, check=True).stdout
