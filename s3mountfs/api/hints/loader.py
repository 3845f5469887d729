"""`prefetching`: makes a finished DataLoader announce its order.

A DataLoader's iterator takes its indices from the property `_index_sampler`, which is all that we override.
`sampler` and `batch_sampler` stay as they are, for the frameworks that inspect them or call `set_epoch`.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from s3mountfs import control
from s3mountfs.api.hints.announcer import Announcer, indices_of
from s3mountfs.api.hints.forecast import Forecast
from s3mountfs.api.hints.sample_paths import Finder, dataset_finder, given_finder
from s3mountfs.api.hints.sampler import samplers_silenced

log = logging.getLogger(__name__)
Loader = TypeVar("Loader")
_END = object()
_INNER_LOADERS = ("base_dataloader", "_dataloader", "_loader")
"""Where the wrappers of Accelerate, Lightning Fabric and XLA keep the DataLoader."""


def prefetching(loader: Loader, paths: Sequence[Any] | Callable[[Any], Any] | None = None) -> Loader:
    """Make a PyTorch DataLoader announce the files that it is about to read, and return it.

    Call it last, after Accelerate has sharded the loader. Paths are found through Subset, ConcatDataset and
    `samples`. For other datasets, `paths` is a sequence or a function that gives the path, or a tuple of
    paths, for an index into the loader's dataset. The order and the random state stay as they would be.
    """
    inner = _data_loader(loader)
    _finder(inner.dataset, paths)  # A mistake shows here, and on every machine.
    inner.__class__ = _announcing_class(getattr(inner, "_plain_class", type(inner)), paths)
    if (running := inner._iterator) is not None:  # Persistent workers have kept the plain sampler.
        running._index_sampler = inner._index_sampler
    return loader


def _data_loader(loader: Any) -> Any:
    for name in _INNER_LOADERS:
        if name in getattr(loader, "__dict__", ()):
            return _data_loader(getattr(loader, name))
    if not hasattr(type(loader), "_index_sampler"):
        raise TypeError(f"prefetching() takes a PyTorch DataLoader, not {type(loader).__name__}.")
    if any(kind.__name__ == "IterableDataset" for kind in type(loader.dataset).__mro__):
        raise TypeError("An IterableDataset has no sampler to follow. Call s3mountfs.prefetch(paths) in it.")
    if hasattr(loader, "state_dict"):  # It looks for that state in the iterator that we would replace.
        raise TypeError(
            f"prefetching() cannot wrap {type(loader).__name__}, which saves its sampler's position. "
            "Call s3mountfs.prefetch(paths) before each epoch."
        )
    return loader


def _finder(dataset: Any, paths: Any) -> Finder:
    return dataset_finder(dataset) if paths is None else given_finder(paths)


def _announcing_class(plain: Any, paths: Any) -> Any:
    """The class holds `paths`, since Lightning's Trainer shards a loader by making another of its class."""

    def index_sampler(loader: Any) -> Any:
        announcer = vars(loader).setdefault("_announcer", Announcer())
        return _IndexSampler(plain._index_sampler.fget(loader), loader, paths, announcer)

    def reduce(loader: Any, _protocol: int) -> Any:
        return _unpickle, (plain, paths), loader.__getstate__()

    members = {"_index_sampler": property(index_sampler), "__reduce_ex__": reduce, "_plain_class": plain}
    return type(plain)(plain.__name__, (plain,), members)


def _unpickle(plain: Any, paths: Any) -> Any:
    return object.__new__(_announcing_class(plain, paths))


class _IndexSampler:
    """Holds parts of the loader and not the loader, or persistent workers would outlive it in a cycle."""

    def __init__(self, sampler: Any, loader: Any, paths: Any, announcer: Announcer) -> None:
        self._sampler: Iterable[Any] = sampler
        self._paths, self._announcer = paths, announcer
        self._dataset, self._generator = loader.dataset, loader.generator
        self._batched = loader.batch_sampler is not None
        self._spread = loader.num_workers * (loader.prefetch_factor or 0) or 1

    def __len__(self) -> int:
        return len(self._sampler)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        if not control.our_mounts():
            return iter(self._sampler)
        with samplers_silenced():
            expected = None
            try:
                forecast = Forecast(self._sampler, self._dataset, self._generator)
                finder = _finder(self._dataset, self._paths)
                expected = self._announcer.ahead(forecast.draw, finder, self._batched, self._spread)
            except Exception as error:  # A hint must never stop a training job.
                _give_up(repr(error))
            return self._in_step(iter(self._sampler), expected)

    def _in_step(self, items: Iterator[Any], expected: Iterator[Any] | None) -> Iterator[Any]:
        while True:
            with samplers_silenced():
                # The forecast goes first, to start from the random state that the sampler starts from.
                foreseen = self._foresee(expected) if expected else None
                item = next(items, _END)
            if item is _END:
                return
            if foreseen is None:
                expected = None
            elif not _equal(foreseen, indices_of(item, self._batched)):
                expected = None
                if self._announcer.withdraw():
                    _give_up("a copy of the sampler gave another order; PrefetchSampler needs no copy")
            yield item

    def _foresee(self, expected: Iterator[Any]) -> list[Any] | None:
        try:
            return indices_of(next(expected, _END), self._batched)
        except Exception as error:
            _give_up(repr(error))
            return None


def _equal(foreseen: list[Any], drawn: list[Any]) -> bool:
    try:
        return foreseen == drawn
    except (ValueError, RuntimeError):  # Indices that hold arrays or tensors.
        return repr(foreseen) == repr(drawn)


def _give_up(reason: str) -> None:
    log.warning("s3mountfs cannot announce the order of this epoch: %s", reason)
