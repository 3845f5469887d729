"""`s3mountfs.mount()`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def mount(source: str, mountpoint: str | os.PathLike[str] | None = None, **options: object) -> Iterator[Path]:
    """Mount `source` for the length of a `with` block, and give the folder.

        with s3mountfs.mount("s3://bucket/imagenet", cache_size="200G") as root:
            dataset = ImageFolder(root / "train")

    The options are the flags of `s3mountfs mount`, with underscores. Without a `mountpoint`, a
    temporary one is used. A separate process serves the mount. Processes that ask for the same mount
    share it until the last of them leaves or dies; their forked children don't count.

    Raises a subclass of `S3MountError` if the mount cannot be made.
    """
    # Imported late, so that `import s3mountfs` costs a DataLoader worker next to nothing.
    import dataclasses
    import logging

    from s3mountfs.client import launch
    from s3mountfs.config.settings import Settings, from_keywords

    folder = "/" if mountpoint is None else mountpoint
    settings = Settings.resolve(str(source), folder, from_keywords(options))
    if mountpoint is None:
        settings = dataclasses.replace(settings, mountpoint=launch.temporary_mountpoint(settings))
    with launch.leases([settings], logging.getLogger("s3mountfs").warning) as (lease,):
        yield lease.mountpoint
