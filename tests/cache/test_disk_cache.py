"""The disk cache through real mounts, and the `cache` command."""

import json
import random
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from subprocess import CompletedProcess

import pytest

from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.disk.directory import CHUNKS, count_chunks
from s3mountfs.model import ObjectRef
from tests.support import FaultyS3, KiB, MiB, Mount, Sandbox, random_bytes, wait_until
from tests.support.disk import DAMAGE, damage, du, fetches, side_file, small_disk
from tests.support.helpers import Digest, digest, open_uncached

Mounter = Callable[..., Mount]
Cli = Callable[..., CompletedProcess[str]]
Files = dict[str, Digest]


def put(s3: FaultyS3, folder: str, count: int, size: int) -> Files:
    names = (f"{folder}/{number:04}" for number in range(count))
    return {name: digest(s3.put(name, random_bytes(size, name))) for name in names}


def gets_to_read(s3: FaultyS3, mount: Mount, files: Files, order: Iterable[str] | None = None) -> int:
    """Read and check the files, past the kernel's cache, and count the GETs that this took."""
    before = len(fetches(s3))
    for name in order or files:
        with open_uncached(mount / name) as file:
            assert digest(file.read()) == files[name], name
    return len(fetches(s3)) - before


def wait_for_chunks(cache_dir: Path, count: int) -> None:
    wait_until(lambda: count_chunks(cache_dir) >= count)


@pytest.mark.parametrize("stop", [Mount.unmount, Mount.kill])
def test_a_remount_fetches_nothing_again(
    s3: FaultyS3, mount: Mounter, sandbox: Sandbox, stop: Callable[[Mount], None]
) -> None:
    files = put(s3, "small", 30, 10_000) | put(s3, "large", 1, 9 * MiB + 1)
    first = mount()
    gets_to_read(s3, first, files)
    if stop is Mount.kill:
        wait_for_chunks(sandbox.cache_dir, 40)
    stop(first)
    assert gets_to_read(s3, mount(), files) == 0
    assert {path.stat().st_mode & 0o077 for path in (sandbox.cache_dir, *sandbox.cache_dir.rglob("*"))} == {0}


def test_another_version_bucket_or_endpoint_is_not_served(s3: FaultyS3, mount: Mounter) -> None:
    s3.put("same", "first")
    s3.put("changed", "old")
    first = mount()
    assert [(first / name).read_text() for name in ("same", "changed")] == ["first", "old"]
    first.unmount()

    s3.put("changed", "new")
    assert (mount() / "changed").read_text() == "new"
    etag = s3.objects["same"].etag
    with FaultyS3() as other_store:
        for server, bucket in ((s3, s3.add_bucket("other")), (other_store, other_store)):
            bucket.put("same", "other")
            bucket.objects["same"] = bucket.objects["same"]._replace(etag=etag)
            assert (mount(server=server, source=bucket.source()) / "same").read_text() == "other"


def test_mounts_share_their_chunks_and_one_limit(s3: FaultyS3, mount: Mounter, sandbox: Sandbox) -> None:
    mounts = [mount(cache_size="4MiB") for _ in range(3)]
    shared = put(s3, "shared", 10, 100 * KiB)
    gets_to_read(s3, mounts[0], shared)
    wait_for_chunks(sandbox.cache_dir, 10)
    assert gets_to_read(s3, mounts[1], shared) == 0

    own = [put(s3, "tiny", 500, 100), put(s3, "medium", 60, 100 * KiB), put(s3, "large", 1, 12 * MiB)]
    with ThreadPoolExecutor() as pool:
        reads = [pool.submit(gets_to_read, s3, *each) for each in zip(mounts, own, strict=True)]
        while not all(read.done() for read in reads):
            assert du(sandbox.cache_dir) <= 4 * MiB
    for read, each in zip(reads, mounts, strict=True):
        read.result()
        each.unmount()
    assert 3 * MiB < du(sandbox.cache_dir) <= 4 * MiB

    mount(cache_size="1MiB")
    assert du(sandbox.cache_dir) <= MiB


def test_damage_under_a_live_mount_is_never_served(s3: FaultyS3, mount: Mounter, sandbox: Sandbox) -> None:
    cases = list(product(DAMAGE, ("*.seg", "index", "ledger")))
    folders = [put(s3, f"case{number}", 3, 200 * KiB) for number in range(len(cases))]
    # What a mount fetched itself is in its memory, so another one fills the cache.
    writer, reader = mount(prefetch="off"), mount(prefetch="off")
    for (harm, pattern), files in zip(cases, folders, strict=True):
        gets_to_read(s3, writer, files)
        first, *rest = files
        with closing(DiskCache(sandbox.cache_dir, None, s3.url)) as observer:
            wait_until(partial(observer.knows, ObjectRef(s3.name, rest[-1])))
        gets_to_read(s3, reader, files, [first])  # Opens the files that are about to be damaged.
        for path in (sandbox.cache_dir / CHUNKS).glob(pattern):
            damage(path, harm)
        gets_to_read(s3, reader, files, rest)
    assert "damaged data" in reader.log
    assert "Traceback" not in writer.log + reader.log


@pytest.mark.parametrize("pattern", ["*.seg", "*"])
def test_a_damaged_cache_is_filled_again(
    s3: FaultyS3, mount: Mounter, sandbox: Sandbox, pattern: str
) -> None:
    files = put(s3, "data", 12, 300 * KiB)
    first = mount(cache_size="32MiB")
    gets_to_read(s3, first, files)
    first.unmount()
    for number, path in enumerate(sorted((sandbox.cache_dir / CHUNKS).glob(pattern))):
        damage(path, DAMAGE[number % len(DAMAGE)])
    second = mount()
    assert gets_to_read(s3, second, files) > 0
    second.unmount()
    assert gets_to_read(s3, mount(), files) == 0


@pytest.mark.parametrize("shuffled", [False, True])
def test_half_a_dataset_keeps_hitting_until_another_is_read(
    s3: FaultyS3, mount: Mounter, shuffled: bool
) -> None:
    old, new, choose = put(s3, "old", 160, 100 * KiB), put(s3, "new", 60, 100 * KiB), random.Random(0)

    def epoch(files: Files) -> float:
        """A mount for each epoch, so that only the disk can serve a repeat."""
        fresh = mount(cache_size=80 * 100 * KiB)
        gets = gets_to_read(s3, fresh, files, choose.sample(list(files), len(files)) if shuffled else None)
        fresh.unmount()
        return 1 - gets / len(files)

    assert min([epoch(old) for _ in range(3)][1:]) >= 0.4
    assert [epoch(new) for _ in range(3)][-1] >= 0.8


def test_size_0_keeps_no_data_on_the_disk(s3: FaultyS3, mount: Mounter, sandbox: Sandbox) -> None:
    files, uncached = put(s3, "data", 3, 100 * KiB), mount(cache_size=0)
    gets_to_read(s3, uncached, files)
    uncached.unmount()
    assert not any(path.is_file() for path in sandbox.cache_dir.rglob("*"))


def test_a_full_disk_costs_one_warning_and_no_read(s3: FaultyS3, mount: Mounter, tmp_path: Path) -> None:
    early, late = put(s3, "early", 5, 100 * KiB), put(s3, "late", 3, 5 * MiB)
    with small_disk(tmp_path, 2 * MiB) as disk:
        first = mount(cache_dir=disk / "cache", cache_size="1GiB", workers=4)
        gets_to_read(s3, first, early)
        wait_for_chunks(disk / "cache", 5)
        gets_to_read(s3, first, late)
        first.unmount()
        assert first.log.count("No space left on device") == 1
        second = mount(cache_dir=disk / "cache", cache_size="1GiB")
        assert gets_to_read(s3, second, early) == 0
        gets_to_read(s3, second, late)
        second.unmount()


def test_a_cache_on_a_mount_is_refused(s3: FaultyS3, mount: Mounter, cli: Cli, tmp_path: Path) -> None:
    for cache_dir in (tmp_path / "cache", mount() / "cache"):
        result = cli("mount", s3.source(), tmp_path, "--endpoint-url", s3.url, "--cache-dir", cache_dir)
        assert result.returncode != 0
        assert "--cache-dir" in result.stderr
        assert "Traceback" not in result.stderr


def test_info_and_clear_under_a_live_mount(s3: FaultyS3, mount: Mounter, sandbox: Sandbox, cli: Cli) -> None:
    def cache(*arguments: str) -> str:
        return cli("cache", *arguments, "--cache-dir", sandbox.cache_dir, check=True).stdout

    files, live = put(s3, "data", 10, 100 * KiB), mount()
    gets_to_read(s3, live, files)
    wait_for_chunks(sandbox.cache_dir, 10)
    ours = [side_file(sandbox.cache_dir, folder, 0) for folder in ("manifests", "archives")]
    foreign = [sandbox.cache_dir / name for name in ("notes", "manifests/train.csv", f"{CHUNKS}/my.seg")]
    for path in foreign:
        path.write_text("text")

    report = json.loads(cache("info", "--json"))
    assert [report[part]["count"] for part in ("chunks", "manifests", "archives")] == [10, 1, 1]
    assert 1000 * KiB < report["bytes"] <= du(sandbox.cache_dir)
    assert str(sandbox.cache_dir) in cache("info")
    assert "Freed 1" in cache("clear")
    assert count_chunks(sandbox.cache_dir) == 0
    assert [path for path in ours + foreign if path.exists()] == foreign

    later = put(s3, "later", 10, 100 * KiB)
    gets_to_read(s3, live, files | later)
    live.unmount()
    assert gets_to_read(s3, mount(), later) == 0


def test_a_mount_outlives_its_cache_directory(s3: FaultyS3, mount: Mounter, sandbox: Sandbox) -> None:
    before, after, live = put(s3, "before", 5, 100 * KiB), put(s3, "after", 5, 100 * KiB), mount()
    gets_to_read(s3, live, before)
    wait_for_chunks(sandbox.cache_dir, 5)
    shutil.rmtree(sandbox.cache_dir, ignore_errors=True)
    gets_to_read(s3, live, before | after)
    live.unmount()
    assert gets_to_read(s3, mount(), after) == 0


def test_the_commands_create_nothing_and_explain_a_wrong_path(cli: Cli, tmp_path: Path) -> None:
    absent = {"S3MOUNTFS_CACHE_DIR": str(tmp_path / "absent")}
    assert json.loads(cli("cache", "info", "--json", env=absent, check=True).stdout)["bytes"] == 0
    assert "Nothing is cached" in cli("cache", "clear", env=absent, check=True).stdout
    assert not (tmp_path / "absent").exists()
    (tmp_path / "file").touch()
    result = cli("cache", "clear", "--cache-dir", tmp_path / "file")
    assert (result.returncode, "is not a directory" in result.stderr) == (2, True)
