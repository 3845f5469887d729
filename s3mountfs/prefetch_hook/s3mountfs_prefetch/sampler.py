"""`PrefetchSampler`: makes a sampler announce its order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, Generic, TypeVar

from . import torch_hook
from .activation import activate
from .announcer import Announcer
from .follower import indices_of
from .given_paths import given_finder
from .mounts import Mounts
from .notices import Guard, say_once

T = TypeVar("T")
_BLOCK = 65_536
"""Indices that are drawn and announced at a time, so that an endless sampler works too."""
_TOPIC = "has stopped announcing a PrefetchSampler's files"


class PrefetchSampler(Generic[T]):
    """Wraps a sampler or batch sampler, and announces its order to the mount.

    `paths` gives the file of a sample: a sequence, a function of the index, or a dataset with `samples`,
    such as ImageFolder, also inside Subset and ConcatDataset. Of a tuple or list, every path counts.
    `set_epoch` and the sampler's other attributes pass through.

    In a PyTorch DataLoader it works as `prefetching` does. Elsewhere it draws from the sampler ahead of time.
    """

    def __init__(self, sampler: Iterable[T], paths: Sequence[Any] | Callable[[Any], Any] | Any) -> None:
        given_finder(paths)  # A mistake shows here, and on every machine.
        _refuse_saved_position(sampler)
        self.sampler = sampler
        self._paths = paths
        self._announcer = Announcer()
        self._in_epoch = False
        activate()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        activate()

    def __iter__(self) -> Iterator[T]:
        items = iter(self.sampler)
        _refuse_saved_position(items)
        return self._announced(items)

    def __len__(self) -> int:
        return len(self.sampler)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name == "sampler" or name.startswith("__"):  # Unpickling asks before `sampler` exists.
            raise AttributeError(name)
        return getattr(self.sampler, name)

    def _announced(self, items: Iterator[T]) -> Iterator[T]:
        if torch_hook.is_drawing():  # The loader knows this rank's share, and how far its workers are.
            if follower := torch_hook.current_follower():
                follower.paths.given = given_finder(self._paths)
            yield from items
        elif mounts := Mounts():
            yield from self._drawn_ahead(items, mounts)
        else:
            yield from items

    def _drawn_ahead(self, items: Iterator[T], mounts: Mounts) -> Iterator[T]:
        """Each item comes at least half a block after it was announced."""
        if self._in_epoch:  # The last one was cut short, so nobody will read its tail.
            self._announcer.withdraw()
        self._in_epoch = True
        find, guard = given_finder(self._paths), Guard(_TOPIC)

        def announce(block: list[T]) -> None:
            if not guard.has_failed:
                with guard:
                    paths = (path for item in block for i in indices_of(item, False) for path in find(i))
                    if reason := self._announcer.extend(mounts, paths):
                        say_once(_TOPIC, reason)

        first = list(islice(items, 1))
        size = max(2, _BLOCK // max(1, len(indices_of(first[0], False)))) if first else 1
        block = first + list(islice(items, size - 1))
        announce(block)
        while block:
            half = len(block) // 2
            yield from block[:half]
            following = list(islice(items, size)) if len(block) == size else []
            announce(following)
            yield from block[half:]
            block = following
        self._in_epoch = False


def _refuse_saved_position(sampler: Any) -> None:
    """A wrapper would hide that state from the loader, or move it on by drawing ahead."""
    if hasattr(sampler, "state_dict"):
        raise TypeError(
            f"PrefetchSampler cannot wrap {type(sampler).__name__}, which saves its position. "
            "Leave the sampler as it is, and call s3mountfs.prefetching(loader)."
        )
    for name in ("sampler", "batch_sampler"):
        if name in getattr(sampler, "__dict__", ()):
            _refuse_saved_position(getattr(sampler, name))
