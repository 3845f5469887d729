"""Tells a mount which files are about to be read. Off our mounts this does nothing."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, TypeVar

from s3mountfs import control
from s3mountfs.errors import S3MountError
from s3mountfs.model import join

log = logging.getLogger(__name__)
T = TypeVar("T")
AnyPath = str | bytes | os.PathLike[str]
_BLOCK = 65_536
"""Indices that are drawn and announced at a time, so that an endless sampler works too."""


def prefetch(paths: Iterable[AnyPath]) -> None:
    """Announce that this process will read `paths` in this order, in place of what it announced before.

    The mount keeps a window of them fetched ahead of the reader. Paths elsewhere are ignored.
    """
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError("prefetch() takes a list of paths, not one path")
    _announce(str(os.getpid()), paths)


class PrefetchSampler(Generic[T]):
    """Wraps a PyTorch sampler or batch sampler, and announces its order to the mount.

    `paths` gives the file of a sample: a sequence, a function of the index, or a dataset with `samples`,
    such as ImageFolder. Of a tuple or list, every path counts. `set_epoch` and the sampler's other
    attributes pass through.
    """

    def __init__(self, sampler: Iterable[T], paths: Sequence[Any] | Callable[[Any], Any] | Any) -> None:
        self.sampler = sampler
        self._paths: Any = getattr(paths, "samples", paths)

    def __iter__(self) -> Iterator[T]:
        indices = iter(self.sampler)
        return self._announced(indices) if control.our_mounts() else indices

    def __len__(self) -> int:
        return len(self.sampler)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name == "sampler" or name.startswith("__"):  # Unpickling asks before `sampler` exists.
            raise AttributeError(name)
        return getattr(self.sampler, name)

    def _announced(self, indices: Iterator[T]) -> Iterator[T]:
        block = list(islice(indices, 1))
        size = (
            max(1, _BLOCK // len(block[0])) if block and isinstance(block[0], list) and block[0] else _BLOCK
        )
        while block := block + list(islice(indices, size - len(block))):
            _announce(f"{os.getpid()}:{id(self)}", self._files(block))
            yield from block
            block = []

    def _files(self, block: list[T]) -> Iterator[AnyPath]:
        path_of = self._paths if callable(self._paths) else self._paths.__getitem__
        for item in block:
            for index in item if isinstance(item, list) else (item,):
                sample = path_of(index)
                for path in sample if isinstance(sample, tuple | list) else (sample,):
                    if isinstance(path, str | bytes | os.PathLike):
                        yield path


def _announce(owner: str, paths: Iterable[AnyPath]) -> None:
    if not control.our_mounts():
        return
    for mount, inside in paths_by_mount(paths).items():
        try:
            if mount is not None:
                list(control.call(mount, "hint", owner=owner, paths=inside))
        except S3MountError as error:  # A hint must never stop a training job.
            log.warning("s3mountfs could not announce the coming files: %s", error)


def paths_by_mount(paths: Iterable[AnyPath]) -> dict[control.MountInfo | None, list[str]]:
    """Group paths as their daemons name them. Those on none of our mounts stay as they are, under None."""
    table = control.mount_table()
    folders: dict[str, tuple[control.MountInfo, str] | None] = {}
    groups: defaultdict[control.MountInfo | None, list[str]] = defaultdict(list)
    for path in map(os.fsdecode, paths):
        folder, name = os.path.split(path)
        if folder not in folders:
            folders[folder] = control.locate(folder, table)
        if (found := folders[folder]) and name not in ("", ".", ".."):
            groups[found[0]].append(join(found[1], name))
        elif found := control.locate(path, table):  # A mountpoint itself, or a link into a mount.
            groups[found[0]].append(found[1])
        else:
            groups[None].append(path)
    return groups
