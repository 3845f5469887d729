"""A manifest, its objects or its parsed form may be stale, missing or damaged."""

import errno
import os
import sqlite3
from contextlib import ExitStack, closing
from functools import partial

import pytest

import s3mountfs
from tests.manifests.samples import jsonl, put_named
from tests.support import fails_with, faults, random_bytes, read_tree


def catalogs(sandbox):
    return sorted((sandbox.cache_dir / "manifests").iterdir())


def test_a_stale_size_never_cuts_or_pads_a_file(s3, mount, tmp_path):
    tree = {f"said-{size}": s3.put(f"said-{size}", random_bytes(5000, size)) for size in (0, 10, 9000)}
    (tmp_path / "ls.txt").write_text("".join(f"2025-06-01 12:00:00 {name[5:]:>10} {name}\n" for name in tree))
    s3.deny_list = True
    mounted = mount(manifest=tmp_path / "ls.txt")
    assert {(mounted / name).stat().st_size for name in tree} == {5000}
    assert read_tree(mounted.path) == tree


@pytest.mark.parametrize(("deny_list", "number"), [(False, errno.ENOENT), (True, errno.EACCES)])
def test_a_listed_object_that_is_missing_fails_alone_and_is_logged(s3, mount, deny_list, number):
    s3.put("here.jpg", "x")
    s3.deny_list = deny_list
    mounted = mount(manifest="{here,gone}.jpg", allow_missing=True)
    assert sorted(os.listdir(mounted.path)) == ["gone.jpg", "here.jpg"]
    with fails_with(number):
        (mounted / "gone.jpg").read_bytes()
    assert "s3://bucket/gone.jpg" in mounted.log
    assert (mounted / "here.jpg").read_text() == "x"


def test_a_replaced_object_is_seen_after_refresh(s3, mount, cli):
    s3.put_many({"d/a.bin": "old", "d/b.bin": ""})
    s3.deny_list = True
    mounted = mount(manifest="d/{a,b}.bin", metadata_ttl="indefinite")
    assert (mounted / "d/a.bin").read_text() == "old"
    s3.put("d/a.bin", "longer and new")
    cli("refresh", mounted / "d", check=True)
    assert (mounted / "d/a.bin").read_text() == "longer and new"


def test_cached_files_outlast_an_outage_and_others_do_not_look_missing(s3, mount):
    put_named(s3, "", ["a.bin", "b.bin"])
    s3.deny_list = True
    mounted = mount(manifest="{a,b}.bin", metadata_ttl=0, retry_deadline=0.5)
    assert (mounted / "a.bin").read_text() == "a.bin"
    with s3.inject(faults.status(500)):
        assert (mounted / "a.bin").read_text() == "a.bin"
        with fails_with(errno.EIO):
            (mounted / "b.bin").stat()


def test_a_subset_gets_no_warning_and_the_rest_opens_by_name(s3, mount):
    named = put_named(s3, "", [f"{folder}/{number}" for folder in "ab" for number in range(6)])
    s3.put("b/unnamed", "b")
    mounted = mount(manifest="{a,b}/{0..5}")
    assert read_tree(mounted.path) == named
    assert (mounted / "b/unnamed").read_text() == "b"
    mounted.settle()
    assert "warning" not in (mounted.output + mounted.log).lower()


def test_a_broken_manifest_is_refused_before_mounting(s3, cli, tmp_path):
    s3.put("rows.jsonl", jsonl({"file_name": "a"}, {"file_name": "../../etc/passwd"}))
    result = cli(
        "mount", s3.source(), tmp_path, "--endpoint-url", s3.url, "--manifest", s3.source("rows.jsonl")
    )
    assert result.returncode == 1
    assert "s3://bucket/rows.jsonl, line 2: '../../etc/passwd' leads out of the source" in result.stderr
    assert "Traceback" not in result.stderr
    assert not os.path.ismount(tmp_path)


def test_the_parsed_form_is_reused_until_a_manifest_changes(s3, mount, sandbox):
    put_named(s3, "", ["rgb/s/x.jpg", "rgb/s/x.png"])
    s3.put("all_filenames.json", '{"s": ["x"]}')
    s3.put("metadata.json", '{"rgb": "jpg"}')
    s3.deny_list = True
    mount().unmount()
    (catalog,) = catalogs(sandbox)
    inode = catalog.stat().st_ino
    assert os.listdir(mount() / "rgb/s") == ["x.jpg"]
    assert catalog.stat().st_ino == inode
    s3.put("metadata.json", '{"rgb": "png"}')
    assert os.listdir(mount() / "rgb/s") == ["x.png"]


@pytest.mark.parametrize("is_local", [True, False])
def test_a_job_does_not_join_a_mount_of_what_its_manifest_held_before(s3, cli, tmp_path, is_local):
    put_named(s3, "d/", ["a.jpg", "b.jpg"])
    location = tmp_path / "split.txt" if is_local else s3.source("split.txt")
    write = location.write_text if is_local else partial(s3.put, "split.txt")
    write("a.jpg")
    (folder := tmp_path / "data").mkdir()
    arguments = s3.source("d"), folder, "--endpoint-url", s3.url, "--manifest", location
    cli("mount", *arguments, check=True)
    write("a.jpg")
    assert cli("run", *arguments, "--", "ls", folder, check=True).stdout == "a.jpg\n"
    write("b.jpg")
    assert f"with what {location} held before it changed" in cli("run", *arguments, "--", "ls", folder).stderr


def test_a_rewritten_manifest_gets_a_temporary_mount_of_its_own(s3, sandbox, tmp_path):
    put_named(s3, "", ["a.jpg", "b.jpg"])
    split = tmp_path / "split.txt"
    with ExitStack() as jobs:
        for name in ("a.jpg", "b.jpg"):
            split.write_text(name)
            root = jobs.enter_context(s3mountfs.mount(s3.source(), endpoint_url=s3.url, manifest=split))
            assert os.listdir(root) == [name]


def test_damage_to_the_parsed_form_never_shortens_a_listing(s3, mount, sandbox):
    pattern, names = "f/{00000..19999}", [f"{number:05}" for number in range(20_000)]
    running = mount(manifest=pattern, allow_missing=True)
    (catalog,) = catalogs(sandbox)
    with closing(sqlite3.connect(catalog)) as database, database:
        database.execute("UPDATE blocks SET data = zeroblob(length(data)) WHERE number % 7 = 3")
    os.truncate(catalog, catalog.stat().st_size // 2)
    assert os.listdir(mount(manifest=pattern, allow_missing=True) / "f") == names
    assert os.listdir(running / "f") == names
