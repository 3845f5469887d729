import os
import shutil
from pathlib import Path

import pytest

import s3mountfs
from tests.support.writable import WritableS3


@pytest.fixture
def s3():
    with WritableS3() as server:
        yield server


@pytest.fixture
def save(tmp_path):
    """`save(files)` makes a local folder hold just these."""

    def save(files: dict[str, bytes], mtime: int | None = None, name: str = "out") -> Path:
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        for path, data in files.items():
            (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
            os.utime(file, mtime and (mtime, mtime))
        return tmp_path / name

    return save


@pytest.fixture
def upload(s3, save):
    """Uploads a local folder, or files that it saves first."""

    def upload(
        files: dict[str, bytes] | Path, folder: str = "run/1", mtime: int | None = None, **options
    ) -> str:
        local = save(files, mtime) if isinstance(files, dict) else files
        return s3mountfs.upload(local, s3.source(folder), endpoint_url=s3.url, **options)

    return upload


@pytest.fixture
def latest(s3):
    """The name of the latest checkpoint below run/, found without a mount."""

    def latest(**options) -> str | None:
        uri = s3mountfs.latest_checkpoint(s3.source("run"), endpoint_url=s3.url, **options)
        return uri and uri.removeprefix(s3.source("run") + "/")

    return latest
