"""The disk tier by itself: what it serves, how much room it takes, and who may use it."""

import errno
import gc
import mmap
import os
import resource
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import DiskCache, files, index
from s3mountfs.cache.disk.records import BLOCK
from s3mountfs.errors import ConfigError
from s3mountfs.model import ObjectRef, Priority
from tests.support import KiB, MiB, random_bytes
from tests.support.disk import ENDPOINT, Opener, chunk, chunks, du, fill, hits, side_file, small_disk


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
def few_descriptors() -> Iterator[None]:
    """The limit leaves room beside those that earlier tests of this process hold."""
    gc.collect()  # Or some of them might close halfway through.
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = len(os.listdir("/proc/self/fd")) + 100
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_open_segments_take_a_quarter_of_the_descriptors(
    open_cache: Opener, folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    cache, data = open_cache(8 * MiB), chunks(100, 64 * KiB)
    with few_descriptors():
        monkeypatch.setattr(resource, "getrlimit", lambda _: (128, 128))
        assert fill(cache, data) == hits(cache, data) == len(data)
    targets = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert sum(each.startswith(str(folder)) and each.endswith(".seg") for each in targets) == 32


def test_running_out_of_descriptors_loses_nothing(
    open_cache: Opener, caplog: pytest.LogCaptureFixture
) -> None:
    cache, old, new, taken = open_cache(8 * MiB), chunks(9, 64 * KiB), chunks(9, 64 * KiB, "new"), []
    fill(cache, old)
    with few_descriptors():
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
                assert cache.limit == pytest.approx(8 * MiB, abs=16 * KiB)
                fill(cache, chunks(50, 100 * KiB))


def test_manifests_and_archive_indexes_count_and_are_pruned_oldest_first(
    open_cache: Opener, folder: Path
) -> None:
    cache = open_cache(4 * MiB)
    fill(cache, chunks(50, 100 * KiB))
    cache.close()
    paths = [side_file(folder, ("manifests", "archives")[age % 2], age, 900 * KiB) for age in range(4)]
    for age, path in enumerate(paths):
        os.utime(path, (0, 1000 - age))
    open_cache(4 * MiB)
    assert du(folder) <= 4 * MiB
    assert [path.exists() for path in paths] == [True, True, False, False]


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
