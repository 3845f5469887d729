"""What a full disk tier keeps and lets go, over simulated epochs."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import pytest

from s3mountfs.cache.chunk import ChunkWrite
from s3mountfs.cache.disk import DiskCache, admission
from s3mountfs.cache.disk.extent import Extent
from s3mountfs.cache.disk.writer import CacheWriter
from s3mountfs.model import Priority
from tests.support import KiB, MiB
from tests.support.disk import ENDPOINT, chunk, fill, hits

LIMIT = 4 * MiB
SHAPES = {"tiny files": (4 * KiB, 1), "large files": (64 * KiB, 1), "shards": (16 * KiB, 16)}
Dataset = list[list[ChunkWrite]]


@pytest.fixture
def cache(tmp_path: Path) -> Iterator[DiskCache]:
    with closing(DiskCache(tmp_path, LIMIT, ENDPOINT)) as cache:
        yield cache


@pytest.fixture
def pass_time(monkeypatch: pytest.MonkeyPatch) -> Callable[[float], None]:
    def advance(seconds: float) -> None:
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    return advance


def dataset(name: str, caches: float, shape: str = "large files") -> Dataset:
    size, parts = SHAPES[shape]
    count = int(caches * LIMIT / size / parts)
    return [[chunk(f"{name}{number}", size, part) for part in range(parts)] for number in range(count)]


def flat(data: Dataset, **changes: object) -> list[ChunkWrite]:
    return [part._replace(**changes) for parts in data for part in parts]


def epochs(cache: DiskCache, data: Dataset, count: int, shuffled: bool = False) -> list[float]:
    """Read through the cache as a mount does, and return each epoch's share of hits."""
    choose, rates = random.Random(0), []
    for _ in range(count):
        order = flat(choose.sample(data, len(data)) if shuffled else data)
        found = 0
        for part in order:
            if hits(cache, [part]):
                found += 1
            else:
                cache.write([part])
        rates.append(found / len(order))
    return rates


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_epochs_keep_hitting_until_a_new_dataset_takes_over(
    cache: DiskCache, shape: str, shuffled: bool
) -> None:
    assert min(epochs(cache, dataset("old", 2, shape), 4, shuffled)[1:]) >= 0.4
    *_, third, fourth = epochs(cache, dataset("new", 0.8, shape), 4, shuffled)
    assert third >= 0.6
    assert fourth >= 0.9


@pytest.mark.parametrize("shuffled", [False, True])
def test_segments_that_grow_side_by_side_keep_hitting_and_give_way(
    cache: DiskCache, monkeypatch: pytest.MonkeyPatch, shuffled: bool
) -> None:
    take, choose = CacheWriter._take_segment, random.Random(0)

    def take_among_busy_writers(*arguments: object) -> Extent:
        busy = [take(*arguments) for _ in range(choose.randrange(1, 17))]
        return busy[-1]

    monkeypatch.setattr(CacheWriter, "_take_segment", take_among_busy_writers)
    assert min(epochs(cache, dataset("old", 2, "tiny files"), 3, shuffled)[1:]) >= 0.4
    *_, third, fourth = epochs(cache, dataset("new", 0.8, "tiny files"), 4, shuffled)
    assert third >= 0.6
    assert fourth >= 0.9


def test_a_dataset_that_is_still_read_keeps_its_place(cache: DiskCache) -> None:
    kept, dropped, new = dataset("kept", 0.5), dataset("dropped", 0.5), dataset("new", 0.4)
    epochs(cache, kept + dropped, 1)
    for _ in range(4):
        (kept_rate,), (new_rate,) = epochs(cache, kept, 1), epochs(cache, new, 1)
        assert kept_rate == 1
    assert new_rate == 1


def test_one_pass_over_other_data_displaces_nothing(cache: DiskCache) -> None:
    data = dataset("train", 0.9)
    epochs(cache, data, 1)
    epochs(cache, dataset("copied", 3), 1)
    assert epochs(cache, data, 1) == [1]


def test_readers_in_step_do_not_pass_for_several_epochs(cache: DiskCache) -> None:
    data = dataset("train", 2)
    in_step = [parts for parts in data for _ in range(3)]
    epochs(cache, in_step, 1)
    assert epochs(cache, data, 1)[0] >= 0.4


def test_the_evidence_outlasts_a_restart(tmp_path: Path) -> None:
    for name, caches in [("old", 1), ("new", 0.8), ("new", 0.8), ("new", 0.8)]:
        with closing(DiskCache(tmp_path, LIMIT, ENDPOINT)) as cache:
            rates = epochs(cache, dataset(name, caches), 1)
    assert rates[0] >= 0.8


def test_a_long_epoch_does_not_pass_for_idleness(
    cache: DiskCache, pass_time: Callable[[float], None]
) -> None:
    data = dataset("train", 2)
    epochs(cache, data, 1)
    for _ in range(2):
        found = 0.0
        for start in range(0, len(data), 8):
            pass_time(admission.IDLE)
            found += epochs(cache, data[start : start + 8], 1)[0] * 8
        assert found / len(data) >= 0.4


def test_guesses_take_free_and_idle_room_only(cache: DiskCache, pass_time: Callable[[float], None]) -> None:
    busy, idle = flat(dataset("busy", 0.5)), flat(dataset("idle", 0.5))
    guesses = flat(dataset("guess", 1), priority=Priority.BULK)
    assert cache.room() > 0.9 * LIMIT
    stored = fill(cache, busy + idle)
    assert cache.room() < 0.05 * LIMIT
    assert [fill(cache, guesses) for _ in range(4)] == [0] * 4
    assert hits(cache, busy + idle) == stored

    pass_time(admission.IDLE + 1)
    hits(cache, busy)
    cache.write([])
    assert 0.4 * LIMIT < cache.room() < 0.5 * LIMIT
    assert fill(cache, guesses) == stored - len(busy)
    assert hits(cache, busy) == len(busy)


def test_reads_in_another_process_protect_their_data(
    cache: DiskCache, tmp_path: Path, pass_time: Callable[[float], None]
) -> None:
    data = flat(dataset("train", 1))
    stored = fill(cache, data)
    pass_time(admission.IDLE + 1)
    with closing(DiskCache(tmp_path, LIMIT, ENDPOINT)) as other:
        assert hits(other, data) == stored
    assert fill(cache, flat(dataset("guess", 1), priority=Priority.BULK)) == 0


def test_insisting_displaces_the_least_recently_read_at_once(cache: DiskCache) -> None:
    recent, stale = flat(dataset("recent", 0.4)), flat(dataset("stale", 0.6))
    warmed = flat(dataset("warmed", 0.5), priority=Priority.BULK, force_admit=True)
    fill(cache, recent + stale)
    hits(cache, recent)
    assert fill(cache, warmed) == len(warmed)
    assert hits(cache, recent + warmed) == len(recent + warmed)
