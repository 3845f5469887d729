"""What a user passes as `paths`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .learning import containers

Finder = Callable[[Any], list[str]]
"""From an index to the paths of its sample."""
PATH_TYPES = (str, bytes, os.PathLike)


def given_finder(paths: Any) -> Finder:
    """For a dataset with `samples`, a function, or anything else that can be indexed."""
    if isinstance(paths, PATH_TYPES):
        raise TypeError("`paths` must give the path of each sample, and cannot be one path.")
    if hasattr(paths, "samples") or any(kind.__name__ == "Dataset" for kind in type(paths).__mro__):
        _check_samples(paths)
        return lambda index: _paths_in(_sample(paths, index))
    find = paths if callable(paths) else paths.__getitem__
    return lambda index: _paths_in(find(index))


def _paths_in(sample: Any) -> list[str]:
    items = sample if isinstance(sample, (tuple, list)) else (sample,)
    return [os.fsdecode(item) for item in items if isinstance(item, PATH_TYPES)]


def _samples(dataset: Any) -> Any:
    return dataset if type(dataset) in (list, tuple) else getattr(dataset, "samples", None)


def _sample(dataset: Any, index: Any) -> Any:
    dataset, index, _ = containers.unwrap(dataset, index)
    samples = _samples(dataset)
    return samples(index) if callable(samples) else samples[index]


def _check_samples(dataset: Any) -> None:
    if containers.is_wrapper(dataset) and (hasattr(dataset, "datasets") or hasattr(dataset, "dataset")):
        for part in dataset.datasets if hasattr(dataset, "datasets") else [dataset.dataset]:
            _check_samples(part)
        return
    samples = _samples(dataset)
    if isinstance(samples, (list, tuple)) or hasattr(samples, "dtype"):
        has_paths = not len(samples) or any(map(_paths_in, samples))
    else:
        has_paths = callable(samples) or hasattr(samples, "__getitem__")
    if not has_paths:
        raise TypeError(
            f"Cannot tell which files {type(dataset).__name__} reads, as it has no `samples` with paths. "
            "Pass paths=, a sequence of the samples' paths or a function from an index to its path. "
            "prefetching(loader) needs none."
        )
