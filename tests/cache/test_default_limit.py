"""A cache without a limit of its own leaves the disk to checkpoints."""

import json
from contextlib import closing

from s3mountfs.cache.disk import DiskCache, space
from tests.support import KiB, MiB, wait_until
from tests.support.disk import ENDPOINT, chunks, du, fill, hits, small_disk
from tests.support.faulty_disk import network_disk


def test_it_shrinks_as_others_fill_the_disk_and_grows_again(tmp_path):
    with small_disk(tmp_path, 16 * MiB) as disk, closing(DiskCache(disk / "cache", None, ENDPOINT)) as cache:
        data = chunks(100, 100 * KiB)
        assert fill(cache, data) > 70
        for step in range(2):  # Together, they need most of what the cache had taken.
            (disk / f"checkpoint{step}").write_bytes(bytes((7 - 3 * step) * MiB))
            wait_until(lambda: du(disk / "cache") < (16 * MiB - du(disk) + du(disk / "cache")) * 0.51)
        assert 0 < hits(cache, data) < 26
        for path in disk.glob("checkpoint*"):
            path.unlink()
        wait_until(lambda: fill(cache, data) > 70)


def test_it_is_small_on_a_network_filesystem(tmp_path, mount, cli):
    with network_disk(tmp_path) as disk:
        report = json.loads(cli("cache", "info", "--json", "--cache-dir", disk.path / "cache").stdout)
        assert report["default_limit"] <= min(1024 * MiB, report["free_bytes"] // 9)
        mounted = mount(cache_dir=disk.path / "cache")
        assert wait_until(lambda: mounted.stats()["disk_limit"]) <= 1024 * MiB
        assert "network filesystem" in mounted.output
        mounted.unmount()


def test_it_gives_half_back_when_it_meets_a_quota_and_later_mounts_remember(tmp_path):
    data = chunks(60, 100 * KiB)
    with network_disk(tmp_path, quota=4 * MiB) as disk:
        for _ in range(2):
            with closing(DiskCache(disk.path / "cache", None, ENDPOINT)) as cache:
                for each in data:
                    fill(cache, [each])
                assert du(disk.backing) <= 2.1 * MiB
                assert cache.limit > 1.5 * MiB


def test_an_idle_cache_gives_way_when_others_use_up_the_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(space, "_AUDIT_INTERVAL", 0)
    with (
        network_disk(tmp_path, quota=4 * MiB) as disk,
        closing(DiskCache(disk.path / "cache", None, ENDPOINT)) as cache,
    ):
        assert fill(cache, chunks(30, 100 * KiB)) == 30
        (disk.backing / "checkpoint").write_bytes(bytes(2 * MiB))
        wait_until(lambda: du(disk.backing / "cache") < 1.6 * MiB)
