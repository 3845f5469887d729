"""Extended attributes, and the times of folders."""

import errno
import os
import shutil
import subprocess
import threading

import pytest

import s3mountfs
from tests.archives.samples import make_tar
from tests.support import engines, fails_with, faults, read_tree, wait_until
from tests.support.processes import hear, python, running, tell

engine = engines.engine
FILES = {"a/é #1": b"one", "a/empty": b"", "pack.tar": make_tar({"member": b"inside"})}


@pytest.fixture(scope="module")
def mounted(module_s3, module_mount):
    module_s3.put_many({f"files/{name}": data for name, data in FILES.items()})
    return module_mount(archives=True, prefetch="off")


@pytest.fixture(scope="module")
def brief(module_mount):
    return module_mount(metadata_ttl=0.5, prefetch="off")


def attributes_of(path):
    return {name: os.getxattr(path, name).decode() for name in os.listxattr(path)}


def test_files_tell_what_object_they_are(module_s3, mounted):
    def expected(prefix, key):
        return {
            f"{prefix}.etag": module_s3.objects[key].etag.strip('"'),
            f"{prefix}.uri": f"s3://bucket/{key}",
        }

    assert attributes_of(mounted / "files/a/é #1") == expected("user.s3", "files/a/é #1")
    assert attributes_of(mounted / "files/pack/member") == expected("user.s3.archive", "files/pack.tar")
    assert attributes_of(mounted / "files") == attributes_of(mounted.path) == {}
    for path, name in [
        ("files/a/empty", "user.other"),
        ("files/a/empty", "user.s3.version_id"),
        ("files", "user.s3.etag"),
    ]:
        with fails_with(errno.ENODATA):
            os.getxattr(mounted / path, name)
    with fails_with(errno.EROFS):
        os.setxattr(mounted / "files/a/empty", "user.s3.etag", b"another")


def test_a_value_that_is_longer_than_the_first_buffer(module_s3, mounted):
    module_s3.put(key := "long/" + "/".join(["x" * 200] * 4))
    s3mountfs.refresh(mounted / "long")
    assert os.getxattr(mounted / key, "user.s3.uri") == f"s3://bucket/{key}".encode()


def test_an_open_file_keeps_its_etag(module_s3, brief):
    module_s3.put("replaced", "old")
    old = module_s3.objects["replaced"].etag.strip('"').encode()
    with (brief / "replaced").open("rb") as file:
        module_s3.put("replaced", "new")
        s3mountfs.refresh(brief / "replaced")
        assert os.getxattr(file.fileno(), "user.s3.etag") == old
    wait_until(lambda: os.getxattr(brief / "replaced", "user.s3.etag") != old)


@pytest.mark.parametrize(
    "command",
    [
        'cp -a "$0/." "$1"',
        'rsync -aXA "$0/" "$1"',
        'tar -C "$0" --xattrs --acls -c . | tar -C "$1" --xattrs -x',
    ],
    ids=["cp", "rsync", "tar"],
)
def test_copying_with_attributes_is_silent_and_sends_no_head(module_s3, mounted, tmp_path, command):
    if not shutil.which(command.split()[0]):
        pytest.skip("it is not installed")
    expected = read_tree(mounted / "files")
    module_s3.clear_log()
    result = subprocess.run(
        ["sh", "-c", command, mounted / "files", tmp_path], capture_output=True, check=False
    )
    assert (result.returncode, result.stderr, module_s3.count("HEAD")) == (0, b"", 0)
    assert read_tree(tmp_path) == expected


def test_a_module_that_was_uploaded_later_imports(module_s3, brief):
    module_s3.put("code/first.py")
    code = """
        import sys, time
        sys.path.insert(0, sys.argv[1])
        import first
        print("ready")
        input()
        for _ in range(200):
            try:
                import second
                break
            except ModuleNotFoundError:
                time.sleep(0.05)
        print("second" in sys.modules)
    """
    with running(*python(code), brief / "code") as process:
        assert hear(process) == "ready"
        module_s3.put("code/second.py")
        tell(process)
        assert hear(process) == "True"


def test_mtime_moves_only_with_the_names_and_ctime_never(module_s3, brief):
    module_s3.put("watched/a")
    folder = brief / "watched"
    before = folder.stat()
    os.listdir(folder)
    module_s3.put("watched/a", "the same name")
    module_s3.clear_log()

    def has_been_checked_twice():
        assert folder.stat().st_mtime == before.st_mtime
        return sum(each.query["max-keys"] == "1000" for each in module_s3.requests("LIST", "watched/")) >= 2

    wait_until(has_been_checked_twice)
    module_s3.put("watched/b")
    wait_until(lambda: folder.stat().st_mtime > before.st_mtime)
    assert folder.stat().st_ctime == before.st_ctime


def test_refreshing_a_new_file_moves_its_folder_at_once(module_s3, mounted):
    module_s3.put("refreshed/a")
    s3mountfs.refresh(mounted / "refreshed")
    for folder, key in [(mounted / "refreshed", "refreshed/new/b"), (mounted.path, "new")]:
        os.listdir(folder)
        before = folder.stat().st_mtime
        module_s3.put(key)
        s3mountfs.refresh(mounted / key)
        assert folder.stat().st_mtime > before


def test_a_long_listing_is_not_repeated_for_a_stat(module_s3, brief):
    module_s3.put_many({f"large/{number}": "" for number in range(1001)})
    before = (brief / "large").stat().st_mtime
    os.listdir(brief / "large")
    module_s3.clear_log()
    wait_until(lambda: (brief / "large").stat().st_mtime > before)
    assert not any("continuation-token" in each.query for each in module_s3.log)


def test_a_stat_does_not_wait_for_a_listing_that_hangs(module_s3, mounted):
    os.listdir(mounted.path)
    before, released = mounted.path.stat().st_mtime, threading.Event()
    module_s3.put("behind the stall")
    with module_s3.inject(faults.stall(released), kind="LIST") as rule:
        try:
            s3mountfs.refresh(mounted.path)
            assert mounted.path.stat().st_mtime == before
            assert rule.hits
        finally:
            released.set()
    wait_until(lambda: mounted.path.stat().st_mtime > before)
