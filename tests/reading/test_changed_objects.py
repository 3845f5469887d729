"""An object may be replaced or deleted at any time. A handle sees one version, whole, or an error."""

import errno
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from tests.support import KiB, MiB, engines, fails_with, faults, random_bytes, wait_until
from tests.support.helpers import digest, eventually, open_uncached
from tests.support.processes import hear, python, running, tell

engine = engines.engine

OLD = random_bytes(12 * MiB, "old")
NEW = {
    "same size": random_bytes(len(OLD), "new"),
    "longer": random_bytes(len(OLD) + 5000, "new"),
    "shorter": random_bytes(100 * KiB, "new"),
    "empty": b"",
}
MTIME = 1_600_000_000
"""Every version has the same time, as it would after two writes within a second."""
replacements = pytest.mark.parametrize("new", NEW.values(), ids=NEW)


@pytest.fixture(scope="module")
def shared(module_s3, module_mount):
    module_s3.put_many({f"{number}/": "" for number in range(100)})
    return module_mount(metadata_ttl="indefinite", prefetch="off", retry_deadline=5)


@pytest.fixture(scope="module")
def keys():
    return (f"{number}/file" for number in itertools.count())


@pytest.fixture
def key(module_s3, shared, keys):
    module_s3.put(key := next(keys), OLD, mtime=MTIME)
    yield key
    module_s3.heal()


def read_until_stale(file):
    """What the handle gives before it fails, which it must do rather than end."""
    pieces = []
    with fails_with(errno.ESTALE):
        while piece := file.read(256 * KiB):
            pieces.append(piece)
    return b"".join(pieces)


@replacements
@pytest.mark.parametrize("store", ["strict", "ignoring If-Match"])
def test_a_handle_never_sees_two_versions_or_an_early_end(module_s3, shared, key, new, store):
    if store != "strict":
        module_s3.inject(faults.ignore_if_match)
    with (shared / key).open("rb", buffering=0) as file:
        seen = file.read(100)
        shared.settle()
        module_s3.put(key, new, mtime=MTIME)
        seen += read_until_stale(file)
        assert OLD.startswith(seen)
        assert os.fstat(file.fileno()).st_size == len(OLD)
    assert digest((shared / key).read_bytes()) == digest(new)
    assert key in shared.log


@replacements
def test_a_change_between_stat_and_open_gives_the_whole_new_object_or_estale(module_s3, shared, key, new):
    assert (shared / key).stat().st_size == len(OLD)
    module_s3.put(key, new, mtime=MTIME)
    try:
        found = (shared / key).read_bytes()
    except OSError as error:
        assert error.errno == errno.ESTALE
        found = (shared / key).read_bytes()
    assert digest(found) == digest(new)
    assert (shared / key).stat().st_size == len(new)


@replacements
def test_while_an_old_handle_lives_a_new_open_gets_the_new_version(module_s3, shared, key, new, engine):
    with (shared / key).open("rb", buffering=0) as old_handle:
        old_handle.read(100)
        shared.settle()
        module_s3.put(key, new, mtime=MTIME)
        read_until_stale(old_handle)
        if engine["driver"] == "fusepy":  # libfuse has one inode for both.
            with fails_with(errno.ESTALE):
                (shared / key).read_bytes()
        else:
            assert digest((shared / key).read_bytes()) == digest(new)
        assert os.pread(old_handle.fileno(), 100, 0) == OLD[:100]
        assert os.fstat(old_handle.fileno()).st_size == len(OLD)
    assert digest((shared / key).read_bytes()) == digest(new)


def test_a_change_in_the_middle_of_a_broken_body_is_not_spliced_in(module_s3, shared, key):
    old, new = random_bytes(300 * KiB, "old"), random_bytes(300 * KiB, "new")
    module_s3.put(key, old)

    def cut_and_replace(request, answer):
        reply = faults.cut_body()(request, answer)
        module_s3.put(key, new)
        return reply

    module_s3.inject(cut_and_replace, kind="GET", times=1)
    module_s3.inject(faults.ignore_if_match)
    assert digest(eventually((shared / key).read_bytes, despite=[errno.ESTALE])) == digest(new)


def test_a_deleted_object_fails_its_reader_and_then_is_gone(module_s3, shared, key):
    assert os.listdir((shared / key).parent) == ["file"]
    with (shared / key).open("rb", buffering=0) as file:
        seen = file.read(100)
        shared.settle()
        module_s3.delete(key)
        assert OLD.startswith(seen + read_until_stale(file))
    with fails_with(errno.ENOENT):
        (shared / key).open("rb")
    assert os.listdir((shared / key).parent) == []


def test_after_the_ttl_cached_pages_of_the_old_version_are_not_served(s3, mount):
    cases = {name: (OLD[: 200 * KiB], new[: len(new) - len(OLD) + 200 * KiB]) for name, new in NEW.items()}
    cases |= {"shorter": (OLD[: 200 * KiB], NEW["shorter"]), "was empty": (b"", b"filled")}
    for name, (old, _) in cases.items():
        s3.put(name, old, mtime=MTIME)
    mounted = mount(metadata_ttl=0.5)
    for name, (old, new) in cases.items():
        assert digest((mounted / name).read_bytes()) == digest(old)
        s3.put(name, new, mtime=MTIME)
    time.sleep(0.7)
    for name, (_, new) in cases.items():
        assert digest((mounted / name).read_bytes()) == digest(new), name


@pytest.mark.parametrize("ttl", [0, 0.1])
def test_readers_who_race_with_a_writer_get_whole_versions(s3, mount, pool, ttl):
    """Each version is one byte repeated, and that byte tells its length. Neighbours often share a length."""

    def content(number):
        return bytes([number]) * (70_000 + number // 2 % 5 * 30_000)

    def keep_reading():
        while not stop.is_set():
            try:
                data = path.read_bytes()
            except OSError as error:
                assert error.errno == errno.ESTALE
            else:
                assert digest(data) == digest(content(data[0]))
                seen.add(data[0])
            time.sleep(random.random() / 20)  # Lets the last handle close now and then.

    s3.put("file", content(0), mtime=MTIME)
    path = mount(metadata_ttl=ttl, chunk_size="64KiB") / "file"
    seen, stop = set(), threading.Event()
    readers = [pool.submit(keep_reading) for _ in range(4)]
    try:
        for number in range(1, 61):
            s3.put("file", content(number), mtime=MTIME)
            time.sleep(0.04)
            if number % 20 == 0:  # Until now, a slow reader may have lost every race.
                wait_until(lambda number=number: number in seen)
    finally:
        stop.set()
        for reader in readers:
            reader.result(30)


def test_an_old_handle_keeps_its_version_whatever_new_opens_get(s3, mount, engine):
    s3.put("file", "old")
    path = mount(metadata_ttl=0) / "file"
    with path.open() as old_handle:
        assert old_handle.read() == "old"
        s3.put("file", "newer")
        expected = ("old", 3) if engine["driver"] == "fusepy" else ("newer", 5)
        assert [(path.read_text(), path.stat().st_size) for _ in range(3)] == [expected] * 3
        assert (os.pread(old_handle.fileno(), 9, 0), os.fstat(old_handle.fileno()).st_size) == (b"old", 3)
    assert path.read_text() == "newer"


def test_a_store_without_etags_is_checked_by_size_and_time(s3, mount):
    def without_etags(request, answer):
        reply = faults.set_header("ETag", None)(request, answer)
        return (
            replace(reply, body=reply.body.replace(b"ETag>", b"Unknown>"))
            if request.kind == "LIST"
            else reply
        )

    s3.inject(without_etags)
    s3.put("file", OLD, mtime=MTIME)
    mounted = mount()
    old = OLD
    for new, mtime in [(NEW["longer"], MTIME), (random_bytes(len(NEW["longer"]), "newer"), MTIME + 1)]:
        with (mounted / "file").open("rb", buffering=0) as file:
            seen = file.read(100)
            mounted.settle()
            s3.put("file", new, mtime=mtime)
            assert old.startswith(seen + read_until_stale(file))
        old = new
    assert digest((mounted / "file").read_bytes()) == digest(old)


def test_a_file_and_a_folder_may_trade_places(s3, mount):
    s3.put_many({"a": "file", "b/inner": "folder"})
    mounted = mount(metadata_ttl=0.5)
    assert [(mounted / key).read_text() for key in ("a", "b/inner")] == ["file", "folder"]
    s3.put_many({"a/inner": "new folder", "b": "new file"})
    s3.delete("a")
    s3.delete("b/inner")
    time.sleep(0.7)
    assert [(mounted / key).read_text() for key in ("a/inner", "b")] == ["new folder", "new file"]


def test_a_remount_does_not_serve_the_old_version_from_the_disk_cache(s3, mount):
    s3.put("file", OLD, mtime=MTIME)
    first = mount()
    (first / "file").read_bytes()
    first.unmount()
    s3.put("file", NEW["same size"], mtime=MTIME)
    assert digest((mount() / "file").read_bytes()) == digest(NEW["same size"])


MAPPER = """
import mmap, os, resource, sys, zlib
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
file = open(sys.argv[1], "rb")
mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
print(zlib.crc32(mapped[: int(sys.argv[2])]), flush=True)
input()
mapped.madvise(mmap.MADV_DONTNEED)
os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
print(zlib.crc32(mapped), os.fstat(file.fileno()).st_size)
"""


@contextmanager
def mapping(path, touched):
    """A process that has mapped the file and read its start. Given a line, it reads all of it afresh."""
    command = [sys.executable, "-c", MAPPER, path, str(touched)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert int(process.stdout.readline()) == digest(OLD[:touched]).crc
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("change", ["deleted", "folder deleted", "replaced"])
def test_a_cached_checkpoint_stays_readable_while_it_is_mapped(s3, mount, change):
    s3.put("run/step-1/model.pt", OLD)
    s3.put("run/other" if change == "folder deleted" else "run/step-1/other")
    mounted = mount(metadata_ttl=0.3)
    path = mounted / "run/step-1/model.pt"
    with mapping(path, len(OLD)) as process, path.open("rb") as handle:
        if change == "replaced":
            s3.put("run/step-1/model.pt", NEW["shorter"])
        else:
            s3.delete("run/step-1/model.pt")
        for _ in range(2):  # Whoever rotates checkpoints also looks at them.
            time.sleep(0.4)
            list(os.walk(mounted.path))
            os.path.exists(path)
        assert process.communicate("\n", timeout=60)[0].split() == [str(digest(OLD).crc), str(len(OLD))]
        assert digest(handle.read()) == digest(OLD)
    if change == "replaced":
        assert digest(path.read_bytes()) == digest(NEW["shorter"])


def test_a_mapped_reader_of_lost_bytes_gets_sigbus_and_the_log_says_why(module_s3, shared, key):
    with mapping(shared / key, 100) as process:
        shared.settle()
        module_s3.put(key, NEW["same size"])
        assert process.communicate("\n", timeout=60)[0] == ""
        assert process.returncode == -signal.SIGBUS
    assert any(key in line and "SIGBUS" in line for line in shared.log.splitlines())
    with open_uncached(shared / key) as file:
        assert digest(file.read()) == digest(NEW["same size"])


SKIPPER = """
import mmap, resource, sys, zlib
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
file = open(sys.argv[1], "rb")
mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
mapped.madvise(mmap.MADV_RANDOM)
for start in map(int, sys.argv[2:]):
    mapped[start : start + (256 << 10)]
print("loaded", flush=True)
input()
print(zlib.crc32(mapped))
"""


@pytest.mark.parametrize(
    "options", [{}, {"cache_size": 0, "read_pattern": "random"}], ids=["default", "least"]
)
def test_a_mapped_file_that_has_been_read_nearly_whole_is_completed(s3, mount, options):
    s3.put("model", OLD)
    mounted = mount(**options)
    starts = [start for start in range(0, len(OLD), 256 * KiB) if not 6.5 * MiB <= start < 8 * MiB]
    with running(*python(SKIPPER), mounted / "model", *starts[:20]) as earlier:  # The kernel keeps its pages.
        assert hear(earlier) == "loaded"
    with running(*python(SKIPPER), mounted / "model", *reversed(starts)) as process:
        assert hear(process) == "loaded"
        mounted.settle()
        s3.put("model", NEW["same size"])
        tell(process)
        assert hear(process) == str(digest(OLD).crc)
    assert s3.bytes_sent() <= len(OLD) + MiB


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_on_a_versioned_bucket_a_handle_goes_on_reading_its_version(moto, mount, change, engine):
    moto.client.put_bucket_versioning(Bucket=moto.name, VersioningConfiguration={"Status": "Enabled"})
    moto.put_many({"model": "the oldest", "model.json": "{}"})
    moto.put("model", OLD)
    mounted = mount(server=moto, prefetch="off")
    with (mounted / "model").open("rb") as file:
        seen = file.read(100)
        mounted.settle()
        moto.put("model", "new") if change == "replaced" else moto.delete("model")
        assert digest(seen + file.read()) == digest(OLD)
    if change == "replaced":
        assert (mounted / "model").read_text() == "new"
    assert mounted.stats()["errors"] == 0
