"""An open gets the store's current version, unless it is one of an epoch."""

import errno
import io
import os
import random
import tarfile
import time

import pytest

from s3mountfs.fs.epochs import BURST, FEW_SUBFOLDERS, LONG_PAUSE, PAUSE, STEADY, Epochs
from tests.support import MiB, engines, fails_with, faults, random_bytes, read_tree, wait_until
from tests.support.helpers import digest
from tests.support.limits import no_new_tasks
from tests.support.processes import children_of, replace_children

engine = engines.engine
kernel_only = pytest.mark.parametrize("engine", [{"driver": "kernel"}], ids=["kernel"])
STALE_AFTER = 2.05


def tar_of(data):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        (member := tarfile.TarInfo("member")).size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def test_after_a_pause_every_kind_of_mount_gives_the_new_versions(s3, mount, tmp_path):
    def store(version):
        files = {f"run/step-{n % 8}/shard{n}": f"{version} {n}".encode() for n in range(40)}
        s3.put_many(files := files | {"latest": version.encode()})
        s3.put("model.tar", tar_of(version.encode()))
        return files

    old = store("old")
    (tmp_path / "list.txt").write_text("\n".join([*old, "gone"]))
    s3.put("gone", "soon")
    mounts = [mount(archives=True), mount(manifest=tmp_path / "list.txt")]
    for mounted in mounts:
        assert all((mounted / key).read_bytes() == old[key] for key in list(old)[::2])
        assert (mounted / "gone").read_bytes() == b"soon"
    assert (mounts[0] / "model/member").read_bytes() == b"old"
    new = store("newer")
    s3.delete("gone")
    time.sleep(STALE_AFTER)
    assert (mounts[0] / "model/member").read_bytes() == b"newer"
    for mounted in mounts:
        assert {key: (mounted / key).read_bytes() for key in new} == new
        with fails_with(errno.ENOENT):
            (mounted / "gone").read_bytes()
        assert mounted.stats()["errors"] == 0


@kernel_only
def test_an_epoch_costs_a_request_a_second_and_leaves_other_opens_their_checks(s3, mount):
    images = [f"train/{n % 20}/{n}.jpg" for n in range(400)]
    s3.put_many(dict.fromkeys([*images, "ckpt/small", "latest"], "old"))
    s3.put("train/0/large", random_bytes(8 * MiB, "old"))
    read_tree((mounted := mount()).path)
    mounted.settle()
    for key in images:
        (mounted / key).read_bytes()
    s3.put_many({"ckpt/small": "new", "latest": "new"})
    large = s3.put("train/0/large", random_bytes(8 * MiB, "new"))
    s3.clear_log()
    began, chance = time.monotonic(), random.Random(0)
    while time.monotonic() - began < STALE_AFTER:
        (mounted / chance.choice(images)).read_bytes()
    assert s3.count() <= time.monotonic() - began + 1
    assert [(mounted / key).read_text() for key in ("ckpt/small", "latest")] == ["new", "new"]
    assert digest((mounted / "train/0/large").read_bytes()) == digest(large)


@kernel_only
def test_an_epoch_notices_that_its_dataset_was_replaced(s3, mount):
    keys = [f"train/{n}.jpg" for n in range(200)]
    s3.put_many(dict.fromkeys(keys, "old"))
    read_tree((mounted := mount()).path)
    s3.put_many(dict.fromkeys(keys, "new"))
    wait_until(lambda: set(read_tree(mounted.path).values()) == {b"new"}, timeout=15, every=0)


def test_a_noticed_change_expires_its_folder_and_nothing_below_it(s3, mount):
    s3.put_many({"unread": "old", "cached": "old", "removed": "old", "train/a": "old"})
    mounted = mount(metadata_ttl="indefinite", prefetch="off")
    assert len(os.listdir(mounted.path)) == 4
    assert [(mounted / key).read_text() for key in ("cached", "train/a")] == ["old", "old"]
    assert os.listdir(mounted / "train") == ["a"]
    s3.put_many({"unread": "newer", "cached": "newer", "added": "newer"})
    s3.delete("removed")
    with fails_with(errno.ESTALE):
        (mounted / "unread").read_text()
    s3.clear_log()
    assert read_tree(mounted.path) == dict.fromkeys(("unread", "cached", "added"), b"newer") | {
        "train/a": b"old"
    }
    assert not [request for request in s3.log if request.key.startswith("train/a")]


@kernel_only
def test_a_change_to_one_archive_expires_the_members_of_those_beside_it(s3, mount):
    s3.put_many({f"{n}.tar": tar_of(b"old") for n in range(4)} | {"unread": "old"})
    mounted = mount(archives=True, metadata_ttl="indefinite", prefetch="off")
    assert len(os.listdir(mounted.path)) == 9
    assert {(mounted / f"{n}/member").read_text() for n in range(4)} == {"old"}
    s3.put_many({f"{n}.tar": tar_of(b"new") for n in range(4)} | {"unread": "new"})
    with fails_with(errno.ESTALE):
        (mounted / "unread").read_text()
    assert {(mounted / f"{n}/member").read_text() for n in range(4)} == {"new"}


@pytest.mark.slow
@kernel_only
def test_changes_that_are_noticed_beside_slow_lookups_need_no_more_threads(s3, mount, pool):
    s3.put_many(dict.fromkeys(keys := [f"run/{n}" for n in range(8)], "old"))
    read_tree((mounted := mount(prefetch="off")).path)
    s3.put_many(dict.fromkeys(keys, "new"))
    time.sleep(STALE_AFTER)
    s3.latency = 0.1
    with no_new_tasks(children_of(mounted.path, "server")):
        readers = [pool.submit((mounted / key).read_text) for key in keys]
        absent = [pool.submit((mounted / f"run/missing{n}").exists) for n in range(20)]
        assert {each.result(60) for each in readers} == {"new"}
        assert {each.result(60) for each in absent} == {False}


@kernel_only
def test_an_index_and_an_indefinite_ttl_need_no_checks(s3, mount, cli, tmp_path):
    s3.put_many({"small": "old", "large": bytes(8 * MiB)})
    cli("index", s3.source(), "-o", tmp_path / "index", "--endpoint-url", s3.url, check=True)
    mounts = [mount(manifest=tmp_path / "index"), mount(metadata_ttl="indefinite")]
    before = [read_tree(mounted.path) for mounted in mounts]
    time.sleep(STALE_AFTER)
    s3.clear_log()
    assert [read_tree(mounted.path) for mounted in mounts] == before
    assert s3.count(["HEAD", "LIST"]) == 0


@pytest.mark.slow
def test_in_an_outage_cached_files_open_after_one_wait(s3, mount):
    s3.put_many(files := {f"run/{n}": b"old" for n in range(40)})
    read_tree((mounted := mount()).path)
    time.sleep(STALE_AFTER)
    with s3.inject(faults.stall()):
        began = time.monotonic()
        assert {key: (mounted / key).read_bytes() for key in files} == files
        assert time.monotonic() - began < 3 * 5, "that is several waits"
        s3.put("run/0", "new")
    time.sleep(STALE_AFTER)
    assert (mounted / "run/0").read_text() == "new"
    assert "versions at hand" in mounted.log


@pytest.mark.slow
@kernel_only
def test_one_dead_connection_or_a_slow_store_is_no_outage(s3, mount):
    s3.put_many({"first/file": "old", "second/file": "old"})
    mounted = mount(prefetch="off")
    assert [(mounted / key).read_text() for key in ("first/file", "second/file")] == ["old", "old"]
    s3.put_many({"first/file": "new", "second/file": "new"})
    time.sleep(STALE_AFTER)
    s3.inject(faults.stall(), kind="HEAD", times=1)
    assert (mounted / "first/file").read_text() == "new"
    s3.inject(faults.delay(4), kind="HEAD")
    assert (mounted / "second/file").read_text() == "new"


@pytest.mark.slow
@kernel_only
def test_a_new_server_does_not_fall_back_on_what_was_refreshed(s3, mount, cli):
    s3.put("file", "old")
    mounted = mount(metadata_ttl="indefinite")
    assert (mounted / "file").read_text() == "old"
    replace_children(mounted.path, "server")
    s3.put("file", "new")
    cli("refresh", mounted.path, check=True)
    s3.inject(faults.delay(4), kind=["HEAD", "LIST"], times=2)
    assert (mounted / "file").read_text() == "new"


def checks_among(opens, epochs=None):
    epochs = epochs or Epochs()
    return sum(not epochs.note_open(path, now) for now, path in opens)


LAYOUTS = {
    "flat": (lambda n: f"{n}.jpg", BURST),
    "two classes": (lambda n: f"train/{n % 2}/{n}.jpg", 2 * BURST),
    "1,000 classes": (lambda n: f"train/{n % 1000}/{n}.jpg", BURST),
    "classes at the root": (lambda n: f"{n % 20}/{n}.jpg", BURST),
    "class by class": (lambda n: f"train/{n // 1300}/{n}.jpg", (FEW_SUBFOLDERS + 2) * BURST),
    "clips of frames": (lambda n: f"clips/{n // 10}/{n}.jpg", 2 * BURST),
    "a narrow tree": (lambda n: f"array/{'/'.join(f'{n % 512:09b}')}/{n}", 4 * STEADY),
}


@pytest.mark.parametrize(("path_of", "most"), LAYOUTS.values(), ids=LAYOUTS)
def test_an_epoch_is_recognised_in_any_layout(path_of, most):
    assert BURST <= checks_among((n / 1000, path_of(n)) for n in range(30_000)) <= most


@pytest.mark.parametrize("batch", [8, 32, 256])
def test_a_loader_that_pauses_between_batches_is_recognised_too(batch):
    opens = [(n // batch * 3 + n % batch / 1000, f"train/{n % 100}/{n}.jpg") for n in range(200 * batch)]
    epochs = Epochs()
    assert checks_among(opens, epochs) <= STEADY
    assert (
        checks_among([(opens[-1][0] + LONG_PAUSE, f"train/{n}/0.jpg") for n in range(BURST)], epochs) == BURST
    )


@pytest.mark.parametrize(
    "folders", [[f"train/{n}" for n in range(50)], ["images", "masks", "depth", "labels"]]
)
@pytest.mark.parametrize("every", [1, 3])
def test_a_resume_is_checked_whatever_else_is_being_read(folders, every):
    epochs = Epochs()
    for second in range(0, 1000, every):
        paths = (f"data/{folders[n % len(folders)]}/{second}-{n}" for n in range(200))
        checks_among(((second + n / 400, path) for n, path in enumerate(paths)), epochs)
        assert checks_among([(second + 0.5, "data/latest")], epochs) == 1
        if second % 60 == 0:
            resume = [(second + 0.5, f"data/run/step-{second}/{n % 4}/{n}") for n in range(48)]
            assert checks_among(resume, epochs) == len(resume)


def test_polling_one_file_does_not_keep_an_epoch_going():
    epochs = Epochs()
    checks_among(((0, f"run/{n}") for n in range(1000)), epochs)
    assert checks_among(((n / 10, "run/latest") for n in range(100)), epochs) == 100 - 10 * PAUSE
