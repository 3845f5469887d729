"""The second suite runs on MinIO, which checks signatures. Run it with `pytest tests/real`."""

from collections.abc import Iterator
from pathlib import Path

import pytest
import trustme

from tests.support import Service
from tests.support.services import run_minio


@pytest.fixture(scope="session")
def minio_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with run_minio(tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture
def minio(minio_url: str) -> Service:
    """An empty bucket, for `mount(server=minio)`."""
    return Service(minio_url)


@pytest.fixture(scope="module")
def module_minio(minio_url: str) -> Service:
    return Service(minio_url)


@pytest.fixture(scope="session")
def _minio_https_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[str, Path]]:
    folder = tmp_path_factory.mktemp("minio-https")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    with run_minio(folder, authority) as url:
        yield url, folder / "ca.pem"


@pytest.fixture
def minio_https(_minio_https_server: tuple[str, Path]) -> Service:
    """An empty bucket behind a private CA, whose certificate is in the file `ca_bundle`."""
    return Service(*_minio_https_server)


@pytest.fixture(scope="module")
def shortcuts() -> dict[str, bool]:
    """None: mounts start as users start them, and cache on a disk."""
    return {}
