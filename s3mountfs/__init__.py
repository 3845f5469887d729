"""Mount S3 buckets read-only for machine learning."""

import importlib
from typing import TYPE_CHECKING

from s3mountfs._version import __version__
from s3mountfs.api.upload import upload, upload_async
from s3mountfs.errors import (
    AccessDenied,
    ArchiveError,
    CheckpointError,
    ConfigError,
    ManifestError,
    MountError,
    NotFound,
    ObjectChanged,
    S3MountError,
    StoreError,
    Unavailable,
)

if TYPE_CHECKING:
    from s3mountfs.api.checkpoints import Checkpoint, latest_checkpoint, list_checkpoints
    from s3mountfs.api.mount import mount
    from s3mountfs.checkpoints.mounts import refresh
    from s3mountfs.prefetch_hook.s3mountfs_prefetch.api import prefetch, prefetching
    from s3mountfs.prefetch_hook.s3mountfs_prefetch.sampler import PrefetchSampler

_MODULES = {
    "Checkpoint": "api.checkpoints",
    "PrefetchSampler": "prefetch_hook.s3mountfs_prefetch.sampler",
    "latest_checkpoint": "api.checkpoints",
    "list_checkpoints": "api.checkpoints",
    "mount": "api.mount",
    "prefetch": "prefetch_hook.s3mountfs_prefetch.api",
    "prefetching": "prefetch_hook.s3mountfs_prefetch.api",
    "refresh": "checkpoints.mounts",
}
"""Imported on first use, since each process of a mount runs this file and needs none of them."""

__all__ = [
    "AccessDenied",
    "ArchiveError",
    "Checkpoint",
    "CheckpointError",
    "ConfigError",
    "ManifestError",
    "MountError",
    "NotFound",
    "ObjectChanged",
    "PrefetchSampler",
    "S3MountError",
    "StoreError",
    "Unavailable",
    "__version__",
    "latest_checkpoint",
    "list_checkpoints",
    "mount",
    "prefetch",
    "prefetching",
    "refresh",
    "upload",
    "upload_async",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
