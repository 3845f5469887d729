"""What the disk tier survives: damage, a wipe and a full disk."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.cache.disk import DiskCache, directory
from s3mountfs.cache.disk.records import BLOCK
from tests.support import KiB, MiB, wait_until
from tests.support.disk import DAMAGE, ENDPOINT, Opener, chunk, chunks, damage, fill, hits, small_disk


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
