"""Datasets that stay as they were, in MinIO's versioned buckets."""

import errno
import gzip
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta, timezone

import pytest

from tests.archives.samples import make_tar, make_zip
from tests.support import MiB, fails_with, random_bytes, read_tree, wait_until
from tests.support.processes import has_ended, report_of

MEMBERS = {"in/a.txt": b"old member"}
SMALL = {f"small/{number:02}": b"old %d" % number for number in range(60)}
THEN = {
    "before versioning": b"null",
    "a b/c+%é?.txt": b"odd",
    "deleted/file": b"gone",
    "empty": b"",
    "large": random_bytes(5 * MiB),
    "pack.tar": make_tar(MEMBERS),
    "bundle.zip": make_zip(MEMBERS),
    **SMALL,
}


def set_versioning(server, status="Enabled"):
    server.client.put_bucket_versioning(Bucket=server.name, VersioningConfiguration={"Status": status})


def versions_of(server, key):
    """The newest first."""
    return server.client.list_object_versions(Bucket=server.name, Prefix=key)["Versions"]


def mark_time(server):
    """A time, by the store's clock, after all writes so far and before all later ones."""

    def tick():
        server.put("clock")
        return versions_of(server, "clock")[0]["LastModified"]

    moment = tick()
    wait_until(lambda: tick() > moment)
    return moment


@pytest.fixture(scope="module")
def past(module_minio, module_sandbox):
    """Makes d/ hold THEN, indexes it, and changes all of it. Gives that time, and the index."""
    server, index = module_minio, module_sandbox.root / "then.gz"
    server.put("d/before versioning", THEN["before versioning"])
    set_versioning(server)
    server.put_many({"d/large": "older", "d/revived/file": "older"})
    server.delete("d/revived/file")
    server.put_many({f"d/{name}": data for name, data in THEN.items() if name != "before versioning"})
    moment = mark_time(server)
    module_sandbox.cli(
        "index", server.source("d"), "--versions", "-o", index, "--endpoint-url", server.url, check=True
    )
    server.put_many({f"d/{name}": "new" for name in [*THEN, "revived/file", "added"]})
    server.delete("d/deleted/file")
    server.delete("d/pack.tar")
    return moment, index


def rows_of(index):
    return [json.loads(line) for line in gzip.decompress(index.read_bytes()).splitlines()]


def assert_shows_the_past(mounted):
    members = {f"{folder}/{name}": data for folder in ("pack", "bundle") for name, data in MEMBERS.items()}
    assert read_tree(mounted.path) == THEN | members
    assert [name for name in ("added", "revived") if (mounted / name).exists()] == []


@pytest.mark.parametrize("options", [{}, {"driver": "fusepy", "signature_version": "s3"}])
def test_an_index_with_versions_outlasts_overwrites_and_deletions(module_minio, past, mount, options):
    mounted = mount(server=module_minio, prefix="d", manifest=past[1], archives=True, **options)
    assert_shows_the_past(mounted)
    oldest_but_one = versions_of(module_minio, "d/large")[1]["VersionId"]
    assert os.getxattr(mounted / "large", "user.s3.version_id").decode() == oldest_but_one
    assert "user.s3.version_id" in os.listxattr(mounted / "large")
    assert mounted.stats()["retries"] == 0


@pytest.mark.parametrize("options", [{"prefetch": "all"}, {"signature_version": "s3"}])
def test_a_mount_as_of_a_time(module_minio, past, mount, options):
    moment = (
        past[0].astimezone(timezone(timedelta(hours=-7)))
        if "prefetch" in options
        else past[0].replace(tzinfo=None)
    )
    mounted = mount(
        server=module_minio,
        prefix="d",
        as_of=moment.isoformat(),
        archives=True,
        env={"TZ": "XXX-9"},
        **options,
    )
    assert_shows_the_past(mounted)


def test_a_deleted_archive_as_the_source(module_minio, past, mount):
    assert read_tree(mount(server=module_minio, prefix="d/pack.tar", as_of=past[0]).path) == MEMBERS


def test_a_new_server_reads_the_same_versions(module_minio, past, mount):
    mounted = mount(server=module_minio, prefix="d", as_of=past[0], archives=True, prefetch="off")
    with (mounted / "large").open("rb") as file, (mounted / "pack/in/a.txt").open("rb") as member:
        before = report_of(mounted.path)
        (server,) = (each["pid"] for each in before["processes"] if each["role"] == "server")
        os.kill(server, signal.SIGKILL)
        wait_until(lambda: has_ended(server))
        assert (file.read() == THEN["large"], member.read()) == (True, MEMBERS["in/a.txt"])
    assert_shows_the_past(mounted)
    assert report_of(mounted.path)["requests"]["list"] == before["requests"]["list"]


def test_an_index_as_of_a_time_equals_one_made_then(module_minio, past, cli, tmp_path):
    arguments = "--as-of", past[0], "-o", tmp_path / "i", "--endpoint-url", module_minio.url
    assert cli("index", module_minio.source("d"), *arguments, check=True).stderr == ""
    header, *rows = rows_of(tmp_path / "i")
    assert (header["version"], header["as_of"][:19]) == (2, past[0].isoformat()[:19])
    assert rows == rows_of(past[1])[1:]
    assert (
        "every version"
        in cli("index", "--check", tmp_path / "i", "--endpoint-url", module_minio.url, check=True).stdout
    )


def test_a_history_of_several_pages(minio, cli, tmp_path):
    set_versioning(minio)
    keys = [f"{folder}/{number:03}" for folder in "ab" for number in range(350)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(minio.put, keys))
    moment = mark_time(minio)
    for _ in range(5):
        minio.client.delete_objects(Bucket=minio.name, Delete={"Objects": [{"Key": key} for key in keys[1:]]})
    cli(
        "index",
        minio.source(),
        "--as-of",
        moment,
        "-o",
        tmp_path / "i",
        "--endpoint-url",
        minio.url,
        check=True,
    )
    assert [row[0] for row in rows_of(tmp_path / "i")[1:-1]] == [*keys, "clock"]


def test_an_expired_version_is_an_error_with_the_cure(minio, mount, cli, tmp_path):
    set_versioning(minio)
    minio.put_many({"d/kept": "kept", "d/expired": "old"})
    moment = mark_time(minio)

    def index(*arguments):
        return cli("index", *arguments, "--endpoint-url", minio.url)

    assert index(minio.source("d"), "--versions", "-o", tmp_path / "i").returncode == 0
    minio.delete("d/expired")
    minio.client.delete_object(
        Bucket=minio.name, Key="d/expired", VersionId=versions_of(minio, "d/expired")[0]["VersionId"]
    )
    mounted = mount(server=minio, prefix="d", manifest=tmp_path / "i")
    with fails_with(errno.ESTALE, errno.EIO):
        (mounted / "expired").read_bytes()
    assert "d/expired no longer exists. A lifecycle rule" in mounted.log
    checked = index("--check", tmp_path / "i")
    assert (checked.returncode, checked.stdout.splitlines()[0]) == (1, "expired  expired")
    refused = index(minio.source("d"), "--as-of", moment, "-o", tmp_path / "j")
    assert (refused.returncode, "one is d/expired" in refused.stderr) == (1, True)


def test_a_bucket_without_versioning_is_refused_with_the_cure(minio, cli, tmp_path):
    minio.put("file")
    for arguments in (
        ["index", minio.source(), "--versions", "-o", tmp_path / "i"],
        ["mount", minio.source(), tmp_path, "--as-of", "2020-01-01"],
    ):
        result = cli(*arguments, "--endpoint-url", minio.url)
        assert result.returncode == 2
        assert "has no versioning" in result.stderr
        assert "put-bucket-versioning" in result.stderr


def test_a_live_mount_asks_for_a_version_id_by_name(minio, mount):
    set_versioning(minio)
    minio.put("file", "old")
    file = mount(server=minio) / "file"
    assert os.getxattr(file, "user.s3.version_id").decode() == versions_of(minio, "file")[0]["VersionId"]
    minio.put("file", "new")
    with fails_with(errno.ESTALE):
        os.getxattr(file, "user.s3.version_id")
