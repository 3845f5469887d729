"""Mount S3 buckets read-only for machine learning."""

from s3mountfs._version import __version__
from s3mountfs.api.checkpoints import Checkpoint, latest_checkpoint, list_checkpoints
from s3mountfs.api.mount import mount
from s3mountfs.api.upload import upload, upload_async
from s3mountfs.checkpoints.mounts import refresh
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
from s3mountfs.prefetch_hook.s3mountfs_prefetch.api import prefetch, prefetching
from s3mountfs.prefetch_hook.s3mountfs_prefetch.sampler import PrefetchSampler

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
