"""The disk tier by itself: what it serves, how much room it takes, and what it survives."""

import errno
import mmap
import multiprocessing
import os
import random
import resource
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import DiskCache, directory, files, index
from s3mountfs.cache.disk.direct import DirectWriter
from s3mountfs.cache.disk.records import BLOCK
from s3mountfs.errors import ConfigError
from s3mountfs.model import ObjectRef, Priority
from tests.support import KiB, MiB, random_bytes, wait_until
from tests.support.disk import DAMAGE, ENDPOINT, chunk, chunks, damage, du, fill, hits, small_disk

Opener = Callable[..., DiskCache]


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    return tmp_path / "cache"


@pytest.fixture
def open_cache(folder: Path) -> Iterator[Opener]:
    caches = []

    def opener(limit: int | None = 64 * MiB, endpoint: str = ENDPOINT) -> DiskCache:
        caches.append(DiskCache(folder, limit, endpoint))
        return caches[-1]

    yield opener
    for cache in caches:
        cache.close()


def test_any_range_of_any_chunk_reads_back(open_cache: Opener) -> None:
    cache = open_cache()
    edges = st.builds(
        lambda blocks, rest: max(0, blocks * BLOCK + rest), st.integers(0, 3), st.integers(-2, 2)
    )
    offsets = edges | st.integers(0, 4 * BLOCK)

    @given(name=st.text(st.characters()), points=st.tuples(offsets, offsets, offsets))
    def check(name: str, points: tuple[int, int, int]) -> None:
        start, stop, size = sorted(points)
        data = random_bytes(size + 1, size)
        key = ChunkKey(ObjectRef("bucket", name), "etag", 0, len(data))
        assert cache.write([ChunkWrite(key, data, Priority.DEMAND)]) == [True]
        assert cache.read(key, start, stop + 1) == data[start : stop + 1]

    check()


@pytest.mark.parametrize("writable", [True, False])
def test_chunks_in_pooled_memory_are_stored_and_let_go(open_cache: Opener, writable: bool) -> None:
    sizes = [MiB, 100, 256 * KiB + 1, 5 * MiB - 7, 110_000, MiB]
    cache, data = open_cache(2048 * MiB), [chunk(f"a{n}", size) for n, size in enumerate(sizes)]
    assert fill(cache, chunks(1, 777, "odd")) == 1
    with mmap.mmap(-1, 6 * MiB * len(data)) as pool:  # It refuses to close while a view of it is left.
        batch = []
        for number, each in enumerate(data):
            pool[number * 6 * MiB : number * 6 * MiB + len(each.data)] = each.data
            view = memoryview(pool)[number * 6 * MiB :][: len(each.data)]
            batch.append(each._replace(data=view if writable else view.toreadonly()))
        assert fill(cache, batch) == len(data)
        del batch, view
    assert hits(cache, data) == len(data)
    assert cache.used() < sum(sizes) + 64 * KiB


def test_a_read_is_its_own_and_a_borrowed_one_is_its_threads(open_cache: Opener) -> None:
    cache, (first, second) = open_cache(), chunks(2, 100 * KiB)
    fill(cache, [first, second])
    own, borrowed = cache.read(first.key, 0, MiB), cache.read_borrowed(second.key, 5, MiB)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(hits, cache, [first]).result() == 1
    assert (own, borrowed) == (first.data, second.data[5:])


def test_each_piece_of_a_chunk_takes_one_read_of_the_disk(
    open_cache: Opener, monkeypatch: pytest.MonkeyPatch
) -> None:
    cache, stored, calls, preadv = open_cache(), chunk("a", MiB), [], os.preadv
    fill(cache, [stored])
    monkeypatch.setattr(os, "preadv", lambda *arguments: calls.append(1) or preadv(*arguments))
    pieces = [cache.read(stored.key, at, at + 128 * KiB) for at in range(0, MiB, 128 * KiB)]
    assert (b"".join(pieces) == stored.data, len(calls)) == (True, 8)


@contextmanager
def descriptor_limit(limit: int) -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_open_segments_take_a_quarter_of_the_descriptors(open_cache: Opener, folder: Path) -> None:
    cache, data = open_cache(8 * MiB), chunks(100, 64 * KiB)
    with descriptor_limit(128):
        assert fill(cache, data) == hits(cache, data) == len(data)
    targets = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert sum(each.startswith(str(folder)) and each.endswith(".seg") for each in targets) == 32


def test_running_out_of_descriptors_loses_nothing(
    open_cache: Opener, caplog: pytest.LogCaptureFixture
) -> None:
    cache, old, new, taken = open_cache(8 * MiB), chunks(9, 64 * KiB), chunks(9, 64 * KiB, "new"), []
    fill(cache, old)
    with descriptor_limit(128):
        with suppress(OSError):
            while True:
                taken.append(files.OpenFile(os.devnull))
        starved = hits(cache, old), fill(cache, new)
        taken.pop()
        with_one = hits(cache, old)
        taken.clear()
    assert starved == (0, 0)
    assert with_one == hits(cache, old) == fill(cache, new) == 9
    assert "damaged" not in caplog.text


@pytest.mark.parametrize("call", ["preadv", "pread", "pwritev", "peek"])
def test_running_out_of_memory_loses_nothing(
    open_cache: Opener, caplog: pytest.LogCaptureFixture, call: str
) -> None:
    def fail(*arguments: object) -> None:
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    cache, old, new = open_cache(), chunks(9, 64 * KiB), chunks(9, 64 * KiB, "new")
    fill(open_cache(), old)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files.OpenFile if call == "peek" else os, call, fail)
        hits(cache, old)
        fill(cache, new)
    assert hits(cache, old) == fill(cache, new) == hits(cache, new) == 9
    assert "damaged" not in caplog.text


def test_every_part_of_the_identity_counts(open_cache: Opener) -> None:
    cache, stored = open_cache(), chunk("a", 100)
    fill(cache, [stored])
    key = stored.key
    others = [
        key._replace(ref=ObjectRef("other", "a")),
        key._replace(ref=ObjectRef("bucket", "A")),
        key._replace(etag="other"),
        key._replace(stop=99),
        key._replace(start=100, stop=200),
    ]
    assert [(other in cache, cache.read(other, 0, 10)) for other in others] == [(False, None)] * len(others)
    assert open_cache(endpoint="http://127.0.0.1:2").read(key, 0, 10) is None
    assert cache.knows(key.ref)
    assert not cache.knows(ObjectRef("bucket", "b"))


def test_a_chunk_is_stored_once_and_only_whole(open_cache: Opener) -> None:
    cache, whole = open_cache(), chunk("a", MiB)
    assert cache.write([whole, whole, chunk("b", 100)._replace(data=b"short")]) == [True, True, False]
    assert cache.write([whole]) == [True]
    assert MiB < cache.used() < 2 * MiB


def test_caches_on_one_directory_see_each_others_chunks_as_the_index_grows(
    open_cache: Opener, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(index, "_STRIDE", 2 * files.PAGE)  # So that it is copied in several steps.
    first, second, data = open_cache(), open_cache(), chunks(4000, 50)
    for start in range(0, len(data), 200):
        fill(first, data[start : start + 100])
        fill(second, data[start + 100 : start + 200])
    assert hits(first, data) == hits(second, data) == hits(open_cache(), data) == len(data)


@pytest.mark.parametrize("size", [1, 700, 5000, 110_000, MiB])
@pytest.mark.parametrize("limit", [256 * KiB, 3 * MiB])
def test_the_limit_holds_as_du_counts_it(open_cache: Opener, folder: Path, limit: int, size: int) -> None:
    cache = open_cache(limit)
    data = [each._replace(force_admit=True) for each in chunks(min(3 * limit // size + 2, 8000), size)]
    for start in range(0, len(data), 128):
        admitted = cache.write(data[start : start + 128])
        # The file system adds blocks of its own when it likes, and the reserve is there for those.
        assert du(folder) <= cache.used() + 4 * files.PAGE <= limit
        assert hits(cache, data[start : start + 128]) == sum(admitted)
    assert (hits(cache, data) > 0) == (size < limit)


def test_a_smaller_limit_shrinks_the_cache_to_what_was_read_last(open_cache: Opener, folder: Path) -> None:
    large, data = open_cache(), chunks(100, 100 * KiB)
    fill(large, data)
    assert hits(large, data[:10]) == 10
    large.close()
    small = open_cache(3 * MiB)
    assert du(folder) <= 3 * MiB
    assert hits(small, data[:10]) == 10


def test_an_index_made_for_a_far_larger_limit_gives_way(open_cache: Opener, folder: Path) -> None:
    large, data = open_cache(), chunks(20, 30 * KiB, "new")
    fill(large, chunks(8000, 200))
    large.close()
    assert fill(open_cache(800 * KiB), data) == len(data)
    assert du(folder) <= 800 * KiB


def test_the_default_limit_is_half_of_the_room_however_much_is_cached(tmp_path: Path) -> None:
    with small_disk(tmp_path, 16 * MiB) as disk:
        for _ in range(2):
            with closing(DiskCache(disk / "cache", None, ENDPOINT)) as cache:
                assert cache.limit == 8 * MiB
                fill(cache, chunks(50, 100 * KiB))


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


def test_what_an_older_version_appends_is_counted_and_kept(open_cache: Opener, folder: Path) -> None:
    cache, data, foreign = open_cache(), chunks(2, 1000), random_bytes(200 * KiB, "foreign")
    with paused_writes([cache], [data[:1]]):
        (segment,) = folder.rglob("*.seg")
        with segment.open("ab") as file:
            file.write(foreign)
    fill(cache, data[1:])
    assert (hits(cache, data), foreign in segment.read_bytes()) == (2, True)
    assert cache.used() >= du(folder)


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


@settings(max_examples=40)
@given(
    harms=st.lists(
        st.tuples(st.sampled_from(DAMAGE), st.sampled_from(["index", "ledger", "*.seg"])), max_size=3
    ),
    live=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_damage_is_never_served_and_heals(harms: list[tuple[str, str]], live: bool, seed: int) -> None:
    data = chunks(6, 150_000) + chunks(150, 300, "tiny")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cache = DiskCache(folder, 8 * MiB, ENDPOINT)
        fill(cache, data)
        assert hits(cache, data) == len(data)
        if not live:
            cache.close()
        for harm, pattern in harms:
            for path in (folder / directory.CHUNKS).glob(pattern):
                damage(path, harm, seed)
        with closing(cache if live else DiskCache(folder, 8 * MiB, ENDPOINT)) as cache:
            for _ in range(2):  # The first write may be what notices the damage.
                hits(cache, data)
                fill(cache, data)
            assert hits(cache, data) == len(data)


def test_a_flipped_bit_spoils_only_reads_of_its_block(open_cache: Opener, folder: Path) -> None:
    cache, stored = open_cache(), chunk("a", MiB)
    fill(cache, [stored])
    (segment,) = folder.rglob("*.seg")
    content = bytearray(segment.read_bytes())
    content[content.index(stored.data) + MiB - 1] ^= 1
    segment.write_bytes(content)
    assert cache.read(stored.key, 0, MiB - BLOCK) == stored.data[:-BLOCK]
    assert cache.read(stored.key, MiB - BLOCK, MiB - BLOCK + 1) is None
    assert stored.key not in cache


def test_sound_records_in_the_wrong_place_are_not_served(open_cache: Opener, folder: Path) -> None:
    cache, data = open_cache(8 * MiB), chunks(2, 100 * KiB)
    fill(cache, data)
    first, second = folder.rglob("*.seg")
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    assert hits(cache, data) == 0


@pytest.mark.parametrize("harm", DAMAGE)
def test_a_lost_ledger_loses_no_chunk(open_cache: Opener, folder: Path, harm: str) -> None:
    cache, data = open_cache(), chunks(20, 100 * KiB)
    fill(cache, data)
    cache.close()
    damage(folder / directory.CHUNKS / "ledger", harm)
    assert hits(open_cache(), data) == len(data)


@pytest.mark.parametrize("wipe", [shutil.rmtree, directory.clear])
def test_open_caches_carry_on_after_a_wipe(
    open_cache: Opener, folder: Path, wipe: Callable[..., object]
) -> None:
    writer, reader, data = open_cache(), open_cache(), chunks(10, 100 * KiB, "new")
    fill(writer, chunks(10, 100 * KiB))
    wipe(folder)
    assert fill(writer, data) == len(data)
    wait_until(lambda: hits(reader, data) == len(data))
    assert hits(reader, chunks(10, 100 * KiB)) == 0
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_stopped_process_holds_up_neither_reads_nor_the_writer_for_long(
    open_cache: Opener, folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(files, "_LOCK_TIMEOUT", 0.05)
    cache, old, new = open_cache(), chunks(3, 100), chunks(3, 100, "new")
    fill(cache, old)
    with files.OpenFile(folder / directory.CHUNKS, os.O_DIRECTORY).locked():
        assert (fill(cache, new), hits(cache, old)) == (0, 3)
    wait_until(lambda: fill(cache, new) == 3)


def test_manifests_and_archive_indexes_count_and_are_pruned_oldest_first(
    open_cache: Opener, folder: Path
) -> None:
    cache = open_cache(4 * MiB)
    fill(cache, chunks(50, 100 * KiB))
    cache.close()
    paths = [folder / ("manifests", "archives")[age % 2] / f"{age:032x}.index" for age in range(4)]
    for age, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(900 * KiB))
        os.utime(path, (0, 1000 - age))
    open_cache(4 * MiB)
    assert du(folder) <= 4 * MiB
    assert [path.exists() for path in paths] == [True, True, False, False]


def test_a_disk_that_starts_full_is_used_once_it_has_room(
    tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    with small_disk(tmp_path, MiB) as disk:
        (disk / "ballast").write_bytes(bytes(MiB))
        with closing(DiskCache(disk / "cache", 8 * MiB, ENDPOINT)) as cache:
            data = chunks(3, 1000)
            assert (fill(cache, data), hits(cache, data), cache.room()) == (0, 0, 0)
            (disk / "ballast").unlink()
            wait_until(lambda: fill(cache, data) == 3)
    assert caplog.text.count("No space left on device") == 1


def test_a_full_disk_behaves_like_a_full_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("s3mountfs.cache.disk.cache._REST_AFTER_FAILURE", 0)
    with (
        small_disk(tmp_path, 4 * MiB) as disk,
        closing(DiskCache(disk / "cache", 16 * MiB, ENDPOINT)) as cache,
    ):
        old, new = (
            chunks(60, 100 * KiB),
            [each._replace(force_admit=True) for each in chunks(20, 100 * KiB, "new")],
        )
        fill(cache, old)
        assert hits(cache, old) >= 35
        assert fill(cache, new) == len(new)


def test_the_directory_is_made_private(open_cache: Opener, folder: Path) -> None:
    folder.mkdir()
    folder.chmod(0o777)
    fill(open_cache(), chunks(3, 100))
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.rglob("*"))} == {0}


def test_unsafe_directories_are_refused_and_left_as_they_are(folder: Path, tmp_path: Path) -> None:
    def refusal(path: Path, limit: int = MiB) -> str:
        with pytest.raises(ConfigError, match="--cache-") as caught:
            DiskCache(path, limit, ENDPOINT)
        return str(caught.value)

    folder.mkdir()
    folder.chmod(0o777)
    (folder / "thesis.txt").touch()
    assert "other users can write" in refusal(folder)
    assert (folder.stat().st_mode & 0o777, os.listdir(folder)) == (0o777, ["thesis.txt"])
    assert "a file is in the way" in refusal(folder / "thesis.txt")
    assert "not a directory" in refusal(folder / "thesis.txt" / "below")
    assert "too small" in refusal(tmp_path / "new", 100)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
        assert "belongs to another user" in refusal(folder)
