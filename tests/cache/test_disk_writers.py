"""Many writers on one cache directory, some of which are slow or killed."""

import multiprocessing
import os
import random
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from s3mountfs.cache.chunk import ChunkWrite
from s3mountfs.cache.disk import DiskCache, directory, files
from s3mountfs.cache.disk.direct import DirectWriter
from tests.support import KiB, MiB, wait_until
from tests.support.disk import ENDPOINT, Opener, chunks, du, fill, hits


@contextmanager
def paused_writes(caches: list[DiskCache], batches: list[list[ChunkWrite]]) -> Iterator[list[list[bool]]]:
    """Hold each cache's write between reserving and writing. Gives the results, once the block has ended."""
    arrived, resume, results, write = threading.Semaphore(0), threading.Event(), [], DirectWriter.write

    def pause(*arguments: object) -> None:
        if threading.current_thread() is not threading.main_thread():
            arrived.release()
            resume.wait()
        write(*arguments)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(caches)) as pool:
        patch.setattr(DirectWriter, "write", pause)
        writes = pool.map(DiskCache.write, caches, batches)
        try:
            assert all(arrived.acquire(timeout=30) for _ in caches)
            yield results
        finally:
            resume.set()
        results += writes


@pytest.mark.parametrize(("limit", "size"), [(256 * KiB, 5000), (4 * MiB, 9000), (64 * MiB, 300_000)])
def test_sixteen_writers_write_at_once_and_fill_the_cache_as_one_does(
    open_cache: Opener, folder: Path, tmp_path: Path, limit: int, size: int
) -> None:
    caches, data = [open_cache(limit) for _ in range(16)], chunks(limit // size + 16, size)
    with paused_writes(caches, [[each] for each in data[:16]]) as results:
        assert len(list(folder.rglob("*.seg"))) == 16
        assert hits(caches[0], data) == 0
    assert results == [[True]] * 16
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: [caches[n].write([each]) for each in data[16 + n :: 16]], range(16)))
    assert du(folder) <= limit
    with closing(DiskCache(tmp_path / "alone", limit, ENDPOINT)) as alone:
        assert hits(caches[0], data) >= (0.75 if limit < MiB else 0.95) * fill(alone, data)


def test_writers_that_take_turns_share_a_segment(open_cache: Opener, folder: Path) -> None:
    assert [fill(open_cache(), [each]) for each in chunks(5, 1000)] == [1] * 5
    assert len(list(folder.rglob("*.seg"))) == 1


def test_a_chunk_that_another_writer_has_reserved_is_not_stored_twice(open_cache: Opener) -> None:
    first, second, data = open_cache(), open_cache(), chunks(1, MiB)
    with paused_writes([first], [data]):
        assert second.write(data) == [True]
    assert hits(second, data) == fill(second, data) == 1
    assert second.used() < 2 * MiB


def test_a_segment_may_be_evicted_while_it_is_written(open_cache: Opener, folder: Path) -> None:
    slow, other, data = open_cache(MiB), open_cache(MiB), chunks(1, 300 * KiB)
    with paused_writes([slow], [data]) as results:
        fill(other, [each._replace(force_admit=True) for each in chunks(20, 100 * KiB, "new")])
    assert (results, hits(slow, data)) == ([[False]], 0)
    assert du(folder) <= MiB


def die_while_writing(folder: Path) -> None:
    DirectWriter.write = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
    fill(DiskCache(folder, 64 * MiB, ENDPOINT), chunks(3, 100 * KiB))


def test_a_writer_that_is_killed_after_reserving_leaves_only_a_gap(
    open_cache: Opener, folder: Path, caplog: pytest.LogCaptureFixture
) -> None:
    cache, data = open_cache(), chunks(3, 100 * KiB)
    writer = multiprocessing.get_context("spawn").Process(target=die_while_writing, args=(folder,))
    writer.start()
    writer.join()
    assert (writer.exitcode, hits(cache, data)) == (-signal.SIGKILL, 0)
    assert fill(cache, data) == hits(cache, data) == 3
    assert 600 * KiB < cache.used() < 700 * KiB
    assert (len(list(folder.rglob("*.seg"))), caplog.text) == (1, "")


def churn(folder: Path, seed: int) -> None:
    cache, data, choose = DiskCache(folder, 2 * MiB, ENDPOINT), chunks(600, 9000), random.Random(seed)
    for _ in range(150):
        cache.write([each._replace(force_admit=True) for each in choose.sample(data, 8)])
        hits(cache, choose.sample(data, 20))


def test_many_processes_share_one_limit_and_survive_kills(open_cache: Opener, folder: Path) -> None:
    cache, context = open_cache(2 * MiB), multiprocessing.get_context("spawn")
    workers = [context.Process(target=churn, args=(folder, seed), daemon=True) for seed in range(4)]
    for worker in workers:
        worker.start()
    wait_until(lambda: du(folder) > MiB)
    workers[0].kill()
    lock = files.OpenFile(folder / directory.CHUNKS, os.O_DIRECTORY)
    while any(worker.is_alive() for worker in workers):
        with lock.locked():  # Otherwise du may count both a segment and its successor.
            assert du(folder) <= 2 * MiB
        workers[-1].join(0.01)
    assert [worker.exitcode for worker in workers[1:]] == [0, 0, 0]
    assert hits(cache, chunks(600, 9000)) > 150


def test_a_stopped_process_holds_up_neither_reads_nor_the_writer_for_long(
    open_cache: Opener, folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(files, "_LOCK_TIMEOUT", 0.05)
    cache, old, new = open_cache(), chunks(3, 100), chunks(3, 100, "new")
    fill(cache, old)
    with files.OpenFile(folder / directory.CHUNKS, os.O_DIRECTORY).locked():
        assert (fill(cache, new), hits(cache, old)) == (0, 3)
    wait_until(lambda: fill(cache, new) == 3)
