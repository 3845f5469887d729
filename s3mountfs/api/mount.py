"""`s3mountfs.mount()`."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from s3mountfs.prefetch_hook.s3mountfs_prefetch.activation import FOLDER, activate, python_path


def mount(source: str, mountpoint: str | os.PathLike[str] | None = None, **options: object) -> "_Mount":
    """Mount `source` for the length of a `with` block, and give the folder.

        with s3mountfs.mount("s3://bucket/imagenet", cache_size="200G") as root:
            dataset = ImageFolder(root / "train")

    The options are the flags of `s3mountfs mount`, with underscores. Without a `mountpoint`, a
    temporary one is used. A separate process serves the mount. Processes that ask for the same mount
    share it until the last of them leaves or dies; their forked children don't count.

    Unless `prefetch="off"`, the DataLoaders of this process, and of the Pythons that it starts within the
    block, announce the files that they are about to read.

    Raises a subclass of `S3MountError` if the mount cannot be made.
    """
    return _Mount(str(source), mountpoint, options)


class _Mount(contextlib.ContextDecorator):
    """Not a generator, which would unmount when it is collected after `mount(...).__enter__()`."""

    def __init__(
        self, source: str, mountpoint: str | os.PathLike[str] | None, options: dict[str, object]
    ) -> None:
        self._source, self._mountpoint, self._options = source, mountpoint, options
        self._releases: list[Callable[[], None]] = []

    def __enter__(self) -> Path:
        # Imported late, so that `import s3mountfs` costs a DataLoader worker next to nothing.
        import dataclasses
        import logging

        from s3mountfs.client import launch
        from s3mountfs.config.settings import Settings, from_keywords

        folder = "/" if self._mountpoint is None else self._mountpoint
        settings = Settings.resolve(self._source, folder, from_keywords(self._options))
        if self._mountpoint is None:
            settings = dataclasses.replace(settings, mountpoint=launch.temporary_mountpoint(settings))
        lease = launch.acquire(settings, logging.getLogger("s3mountfs").warning)
        undo = contextlib.ExitStack()
        undo.callback(lease.release)
        if settings.prefetch != "off":
            activate()
            undo.enter_context(_activating_children)
        self._releases.append(undo.close)
        return lease.mountpoint

    def __exit__(self, *exception: object) -> None:
        self._releases.pop()()


class _ChildActivation:
    """Keeps our folder on PYTHONPATH while any block lasts, for ranks that are spawned."""

    def __init__(self) -> None:
        self._blocks = 0
        self._was_there = False

    def __enter__(self) -> None:
        if not self._blocks:
            self._was_there = FOLDER in os.environ.get("PYTHONPATH", "").split(os.pathsep)
        self._blocks += 1
        if not self._was_there:
            os.environ["PYTHONPATH"] = python_path(os.environ)

    def __exit__(self, *exception: object) -> None:
        self._blocks -= 1
        if self._blocks or self._was_there:
            return
        if rest := python_path(os.environ, is_on=False):
            os.environ["PYTHONPATH"] = rest
        else:
            os.environ.pop("PYTHONPATH", None)


_activating_children = _ChildActivation()
