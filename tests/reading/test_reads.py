"""Reads give exactly the bytes of the object, in every way that programs ask for them."""

import errno
import fcntl
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import KiB, MiB, engines, fails_with, faults, random_bytes, run_python, wait_until
from tests.support.helpers import digest, open_uncached

engine = engines.engine

SIZES = [0, 1, 4095, 4096, 4097, MiB - 1, MiB, MiB + 1, 4 * MiB, 4 * MiB + 1, 13 * MiB + 5]
DATA = random_bytes(6 * MiB + 17)
COPIES = ["pinned", "shared", "private", "forked", "signalled", "locked", "kept", "cached"]


@pytest.fixture(scope="module")
def shared(module_s3, module_mount):
    module_s3.put_many({f"sizes/{size}": random_bytes(size, size) for size in SIZES})
    module_s3.put_many({f"slow/{number}": f"slow {number}" for number in range(64)})
    module_s3.put_many(dict.fromkeys(COPIES, DATA))
    return module_mount(prefetch="off")


@pytest.mark.parametrize("size", SIZES)
def test_a_whole_file_reads_back(shared, size):
    assert digest((shared / f"sizes/{size}").read_bytes()) == digest(random_bytes(size, size))


@pytest.mark.parametrize("chunk_size", [64 * KiB, MiB])
def test_any_range_reads_back(s3, mount, chunk_size):
    data = s3.put("file", random_bytes(40 * MiB + 123))
    mounted = mount(chunk_size=chunk_size, memory_limit="32MiB")
    edges = st.integers(0, len(data) // chunk_size).map(lambda index: index * chunk_size) | st.just(len(data))
    offsets = st.tuples(edges, st.integers(-5000, 5000)).map(lambda parts: max(sum(parts), 0))

    @settings(max_examples=60)
    @given(st.lists(st.tuples(offsets, st.integers(0, 3 * MiB)), min_size=1, max_size=4))
    def check(ranges):
        with open_uncached(mounted / "file") as file:
            for start, length in ranges:
                assert digest(os.pread(file.fileno(), length, start)) == digest(data[start : start + length])

    check()


def test_gets_are_ranged_and_pinned_to_the_etag(module_s3, shared):
    assert digest((shared / "pinned").read_bytes()) == digest(DATA)
    requests = module_s3.requests("GET", "pinned")
    assert {request.headers["if-match"] for request in requests} == {module_s3.objects["pinned"].etag}
    assert all("range" in request.headers for request in requests)


@pytest.mark.parametrize("kind", ["shared", "private"])
def test_mmap(shared, kind):
    code = """
        import mmap, sys, zlib
        with open(sys.argv[1], "rb") as file:
            access = mmap.ACCESS_READ if sys.argv[2] == "shared" else mmap.ACCESS_COPY
            mapped = mmap.mmap(file.fileno(), 0, access=access)
        print(mapped[-1], zlib.crc32(mapped))
        if sys.argv[2] == "private":
            mapped[:4] = b"mine"
    """
    assert run_python(code, shared / kind, kind) == f"{DATA[-1]} {digest(DATA).crc}"
    assert digest((shared / kind).read_bytes()) == digest(DATA)


def test_a_handle_works_after_fork(shared):
    code = """
        import os, sys, zlib
        descriptor = os.open(sys.argv[1], os.O_RDONLY)
        os.read(descriptor, 10)
        ready, release = os.pipe()
        if os.fork() == 0:
            os.read(ready, 1)
            print(zlib.crc32(os.pread(descriptor, 1 << 30, 0)))
        else:
            os.close(descriptor)
            os.write(release, b"!")
            os.wait()
    """
    assert run_python(code, shared / "forked") == str(digest(DATA).crc)


def test_signals_do_not_disturb_a_read(module_s3, shared):
    code = """
        import ctypes, os, signal, sys, zlib
        signals = []
        signal.signal(signal.SIGALRM, lambda *_: signals.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        buffer = ctypes.create_string_buffer(8 << 20)
        libc = ctypes.CDLL(None)  # Python's own read() would hide EINTR.
        count = libc.read(libc.open(sys.argv[1].encode(), os.O_RDONLY), buffer, len(buffer))
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(count, zlib.crc32(buffer[:count]), bool(signals))
    """
    with module_s3.inject(faults.delay(0.2), key="signalled"):
        assert run_python(code, shared / "signalled") == f"{len(DATA)} {digest(DATA).crc} True"


def test_flock(shared):
    with (shared / "locked").open("rb") as first, (shared / "locked").open("rb") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        with fails_with(errno.EWOULDBLOCK):
            fcntl.flock(second, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(first, fcntl.LOCK_UN)
        fcntl.flock(second, fcntl.LOCK_SH | fcntl.LOCK_NB)


@pytest.mark.parametrize(
    "write",
    [
        lambda root: (root / "new").write_bytes(b""),
        lambda root: (root / "kept").open("r+b"),
        lambda root: os.truncate(root / "kept", 0),
        lambda root: (root / "kept").unlink(),
        lambda root: (root / "kept").rename(root / "moved"),
        lambda root: (root / "kept").chmod(0o777),
        lambda root: os.utime(root / "kept"),
        lambda root: (root / "link").symlink_to("kept"),
        lambda root: (root / "folder").mkdir(),
        lambda root: (root / "slow").rmdir(),
    ],
    ids=["create", "open", "truncate", "unlink", "rename", "chmod", "utime", "symlink", "mkdir", "rmdir"],
)
def test_writes_get_erofs(shared, write):
    with fails_with(errno.EROFS):
        write(shared.path)


def test_only_the_kernel_driver_keeps_the_page_cache_across_opens(shared, engine):
    (shared / "kept").read_bytes()
    with (shared / "kept").open("rb") as file:
        code = """
            import ctypes, mmap, sys
            with open(sys.argv[1], "rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            resident = ctypes.create_string_buffer(-(-len(mapped) // mmap.PAGESIZE))
            address = ctypes.byref(ctypes.c_char.from_buffer(mapped))
            assert ctypes.CDLL(None).mincore(address, len(mapped), resident) == 0
            print(sum(page & 1 for page in resident.raw) / len(resident))
        """
        assert (float(run_python(code, file.name)) > 0.9) == (engine["driver"] == "kernel")


def test_64_slow_reads_do_not_hold_up_a_cached_one(module_s3, shared):
    (shared / "cached").read_bytes()
    keys = [f"slow/{name}" for name in os.listdir(shared / "slow")]
    release = threading.Event()
    with ThreadPoolExecutor(64) as pool, module_s3.inject(faults.stall(release), kind="GET", key=keys):
        try:
            slow = [pool.submit((shared / key).read_text) for key in keys]
            wait_until(lambda: len({request.key for request in module_s3.requests("GET", keys)}) == 64)
            with open_uncached(shared / "cached") as file:
                assert digest(file.read()) == digest(DATA)
            assert not any(read.done() for read in slow)
        finally:
            release.set()
        assert [read.result() for read in slow] == [key.replace("/", " ") for key in keys]
