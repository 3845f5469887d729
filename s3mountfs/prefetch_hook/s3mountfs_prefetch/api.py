"""`prefetch` and `prefetching`. Off our mounts they do nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from .activation import activate
from .announcer import Announcer
from .given_paths import PATH_TYPES, given_finder
from .mounts import Mounts
from .notices import Guard, say_once
from .sample_paths import paths_of

Loader = TypeVar("Loader")
_INNER_LOADERS = ("base_dataloader", "_dataloader", "_loader")
"""Where the wrappers of Accelerate, Lightning Fabric and XLA keep the DataLoader."""
_lists: dict[str, Announcer] = {}


def prefetch(paths: Iterable[str | bytes | os.PathLike[str]], name: str = "") -> None:
    """Announce that this process will read `paths` in this order. Paths off our mounts are ignored.

    The mount keeps a window of them fetched ahead of the readers. The list replaces the one that this process
    announced under the same `name`, so give each a name if several are read side by side.
    """
    if isinstance(paths, PATH_TYPES):
        raise TypeError("prefetch() takes a list of paths, not one path")
    if mounts := Mounts():
        names = list(map(os.fsdecode, paths))
        announcer = _lists.setdefault(name, Announcer())
        topic = "could not announce the coming files"
        with Guard(topic):
            announcer.withdraw()
            if reason := announcer.extend(mounts, names):
                say_once(topic, reason)
        if not names:
            _lists.pop(name, None)


def prefetching(loader: Loader, paths: Sequence[Any] | Callable[[Any], Any] | None = None) -> Loader:
    """Make this PyTorch DataLoader and the others of this process announce their files, and return it.

    Paths are learned from the first samples. Where that fails, `paths` is a sequence or a function that gives
    the path, or a tuple of paths, for an index into the loader's dataset.
    """
    dataset = _data_loader(loader).dataset
    if paths is not None:
        paths_of(dataset).given = given_finder(paths)
    activate()
    return loader


def _data_loader(loader: Any) -> Any:
    for name in _INNER_LOADERS:
        if name in getattr(loader, "__dict__", ()):
            return _data_loader(getattr(loader, name))
    if not hasattr(type(loader), "_index_sampler"):
        raise TypeError(f"prefetching() takes a PyTorch DataLoader, not {type(loader).__name__}.")
    if any(kind.__name__ == "IterableDataset" for kind in type(loader.dataset).__mro__):
        raise TypeError("An IterableDataset has no sampler to follow. Call s3mountfs.prefetch(paths) in it.")
    return loader
