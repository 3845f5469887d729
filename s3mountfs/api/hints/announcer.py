"""Sends a mount the list of files that this process is about to read.

A mount keeps one list for each owner, and fetches a window of it ahead of the readers. An epoch may be too
long to send at once, so it goes in blocks, each sent while half of the one before is still to be read.
"""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from s3mountfs import control
from s3mountfs.api.hints.sample_paths import AnyPath, Finder, paths_in
from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel

log = logging.getLogger(__name__)
T = TypeVar("T")
_ends: dict[tuple[control.MountInfo, str], int] = {}
_BLOCK = 65_536
"""Indices that are drawn and announced at a time, so that an endless sampler works too."""


def prefetch(paths: Iterable[AnyPath]) -> None:
    """Announce that this process will read `paths` in this order, in place of what it announced before.

    The mount keeps a window of them fetched ahead of the readers. Paths elsewhere are ignored.
    """
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError("prefetch() takes a list of paths, not one path")
    if control.our_mounts():
        for mount, inside in control.paths_by_mount(paths).items():
            if mount is not None:
                _hint(mount, str(os.getpid()), inside)


class Announcer:
    """One sampler's list of coming files on each mount, continued block by block and epoch by epoch."""

    def __init__(self) -> None:
        self._mounts: set[control.MountInfo] = set()
        """Those whose list the next block continues."""
        self._in_epoch = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Announcer, ()  # A copy is another owner, and has announced nothing.

    def ahead(
        self, draw: Callable[[int], list[T]], finder: Finder, batched: bool = False, spread: int = 0
    ) -> Iterator[T]:
        """Yield one epoch's indices or batches, each at least half a block after it was announced.

        `draw(n)` gives the next n. `spread` is how many of them are being read at once, or 0 if unknown.
        """
        if self._in_epoch:  # The last one was cut short, so nobody will read its tail.
            self._mounts.clear()
        self._in_epoch = True
        first = draw(1)
        size = max(2, _BLOCK // max(1, len(indices_of(first[0], batched)))) if first else 1
        block = first + draw(size - 1)
        self._announce(block, finder, batched, spread)
        while block:
            half = len(block) // 2
            yield from block[:half]
            following = draw(size) if len(block) == size else []
            self._announce(following, finder, batched, spread)
            yield from block[half:]
            block = following
        self._in_epoch = False

    def withdraw(self) -> bool:
        """Take back what was announced, and return whether there was anything."""
        mounts, self._mounts = self._mounts, set()
        for mount in mounts:
            _hint(mount, self._owner, [])
        return bool(mounts)

    @property
    def _owner(self) -> str:
        return f"{os.getpid()}:{id(self)}"

    def _announce(self, block: list[T], finder: Finder, batched: bool, spread: int) -> None:
        batches = [indices_of(item, batched) for item in block]
        paths = (path for batch in batches for index in batch for path in paths_in(finder(index)))
        for mount, inside in control.paths_by_mount(paths).items():
            if mount is not None:
                lead = math.ceil(spread * max(map(len, batches)) * len(inside) / sum(map(len, batches)))
                _hint(mount, self._owner, inside, append=mount in self._mounts, lead=lead)
                self._mounts.add(mount)


def indices_of(item: Any, batched: bool) -> list[Any]:
    """What a sampler yielded, as a list. A tuple is one index, unless batches are known to come."""
    if hasattr(item, "tolist"):  # A tensor or an array.
        item = item.tolist()
    return list(item) if isinstance(item, Sequence if batched else list) else [item]


def _hint(
    mount: control.MountInfo, owner: str, paths: list[str], append: bool = False, lead: int = 0
) -> None:
    try:
        start = _ends.get((mount, owner), 0) if append else 0
        _ends[mount, owner] = start + len(paths)
        inside = [path[len(mount.root) :].lstrip("/") for path in paths]
        channel.announce(mount.mountpoint, owner, start, inside, lead)
    except (channel.ChannelError, OSError) as error:  # A hint must never stop a training job.
        log.warning("s3mountfs could not announce the coming files: %s", error)
