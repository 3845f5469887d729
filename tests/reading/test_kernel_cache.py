"""What the kernel has been told ahead, it need not ask. So it can answer even while the mount is stopped."""

import os
import signal
from contextlib import ExitStack, contextmanager

import pytest

import s3mountfs
from tests.support import KiB, random_bytes, wait_until
from tests.support.processes import kill_all, state_of

FILES = {f"folder/{number:02}": random_bytes(50 * KiB + number, number) for number in range(20)}


@contextmanager
def stopped(mounted):
    """The supervisor stops first and goes on last, or it would replace the others."""
    pids = [process["pid"] for process in mounted.stats()["processes"]]
    kill_all(pids, signal.SIGSTOP)
    try:
        wait_until(lambda: {state_of(pid) for pid in pids} == {"T"})
        yield
    finally:
        kill_all(reversed(pids), signal.SIGCONT)


def test_a_listing_saves_the_lookups_of_its_files(s3, mount, pool):
    s3.put_many(FILES | {"unlisted/file": "data"})
    mounted = mount(prefetch="off")
    os.listdir(mounted / "folder")
    (mounted / "folder").stat()
    with stopped(mounted):
        sizes = pool.submit(lambda: [(mounted / key).stat().st_size for key in FILES])
        assert sizes.result(30) == [len(data) for data in FILES.values()]
        unlisted = pool.submit((mounted / "unlisted/file").stat)
        with pytest.raises(TimeoutError):
            unlisted.result(0.1)
    assert unlisted.result(30).st_size == 4


def test_small_files_that_were_fetched_ahead_need_no_read(s3, mount, pool):
    s3.put_many(FILES | {"other/unannounced": "data"})
    mounted = mount()
    os.listdir(mounted / "folder")
    s3mountfs.prefetch(mounted / key for key in FILES)
    mounted.settle()
    with ExitStack() as stack:
        *announced, other = (
            stack.enter_context((mounted / key).open("rb")) for key in [*FILES, "other/unannounced"]
        )
        with stopped(mounted):
            contents = pool.submit(lambda: [file.read() for file in announced])
            assert contents.result(30) == list(FILES.values())
            unannounced = pool.submit(other.read)
            with pytest.raises(TimeoutError):
                unannounced.result(0.1)
        assert unannounced.result(30) == b"data"
