"""The last check of `doctor`: a real mount, through the same processes as any other."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from s3mountfs.client import launch
from s3mountfs.config import Settings, parse_source
from s3mountfs.config.settings import from_environment
from s3mountfs.doctor import sample_store
from s3mountfs.doctor.store import TIMEOUT_SECONDS
from s3mountfs.errors import MountError
from s3mountfs.host.mountpoint import runtime_dir
from s3mountfs.model import MIB

_SAMPLE_CACHE_SIZE = 64 * MIB


def mount_source(source: str, path: str | None, options: Mapping[str, object], cache_dir: Path) -> str:
    """Without a disk cache, whose size another mount may have chosen."""
    fixed = {"cache_dir": cache_dir, "cache_size": 0, "prefetch": "off", "shared_cache": None}
    settings = Settings.resolve(source, _mountpoint(), {**options, **fixed, "metrics_port": None})
    with _mounted(settings) as root:
        os.statvfs(root)
        if path and not {"", ".", ".."} & set(path.split("/")):
            # A manifest may leave the object out, and a folder may have its name.
            with suppress(FileNotFoundError, IsADirectoryError), (root / path).open("rb") as file:
                file.read(1)
                return f"mounted {source}, and read from {path}"
    return f"mounted {source}"


def mount_sample() -> str:
    os.environ["no_proxy"] = "*"  # For the daemon. This is the last check, so no other is affected.
    with sample_store.serving() as url, tempfile.TemporaryDirectory(dir=runtime_dir()) as cache_dir:
        settings = Settings(
            source=parse_source(sample_store.SOURCE),
            mountpoint=_mountpoint(),
            endpoint_url=url,
            no_sign_request=True,
            force_path_style=True,
            cache_dir=Path(cache_dir),
            cache_size=_SAMPLE_CACHE_SIZE,
            **from_environment(["driver", "allow_other"]),
        )
        with _mounted(settings) as root:
            if [file.read_bytes() for file in root.iterdir()] != [sample_store.CONTENT]:
                raise MountError("A sample bucket mounts, but does not show its file as it is.")
    return "mounted a sample bucket, and read from it"


def _mountpoint() -> Path:
    return runtime_dir() / f"doctor-{os.getpid()}"


@contextmanager
def _mounted(settings: Settings) -> Iterator[Path]:
    log_file = runtime_dir() / "doctor.log"
    deadline = min(settings.retry_deadline, TIMEOUT_SECONDS)
    settings = dataclasses.replace(settings, workers=1, log_file=log_file, retry_deadline=deadline)
    with launch.leases([settings], lambda _: None) as (lease,):
        try:
            yield lease.mountpoint
        except OSError as error:
            raise MountError(f"It mounts, but reading fails: {error.strerror}. See {log_file}.") from None
