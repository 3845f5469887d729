"""Fixtures for the disk cache."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from s3mountfs.cache.disk import DiskCache
from tests.support import MiB
from tests.support.disk import ENDPOINT, Opener


@pytest.fixture(scope="module")
def shortcuts() -> dict[str, bool]:
    """These tests are about the disk, so the cache lies on one."""
    return {"preloaded": True}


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
