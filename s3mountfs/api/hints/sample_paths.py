"""Finds the files of a dataset's samples without loading any. Goes by attributes, so torch is not needed."""

import os
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

AnyPath = str | bytes | os.PathLike[str]
Finder = Callable[[Any], Any]
"""From an index to a path, or to a tuple or list with paths among its items."""


def paths_in(sample: Any) -> list[AnyPath]:
    items = sample if isinstance(sample, tuple | list) else (sample,)
    return [item for item in items if isinstance(item, str | bytes | os.PathLike)]


def given_finder(paths: Any) -> Finder:
    """For what a user passes as `paths`: a dataset, a function, or anything else that can be indexed."""
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError("`paths` must give the path of each sample, and cannot be one path.")
    if hasattr(paths, "samples") or any(kind.__name__ == "Dataset" for kind in type(paths).__mro__):
        return dataset_finder(paths)
    finder: Finder = paths if callable(paths) else paths.__getitem__
    return finder


def dataset_finder(dataset: Any) -> Finder:
    if hasattr(dataset, "dataset") and hasattr(dataset, "indices"):  # Subset
        whole, indices = dataset_finder(dataset.dataset), dataset.indices
        return lambda index: whole(indices[index])
    if hasattr(dataset, "datasets") and hasattr(dataset, "cumulative_sizes"):
        return _concatenated(list(map(dataset_finder, dataset.datasets)), [0, *dataset.cumulative_sizes])
    samples: Any = dataset if type(dataset) in (list, tuple) else getattr(dataset, "samples", None)
    if not _holds_paths(samples):
        raise TypeError(
            f"Cannot tell which files {type(dataset).__name__} reads, as it has no `samples` with paths. "
            "Pass paths=, a sequence of the samples' paths or a function from an index to its path."
        )
    finder: Finder = samples if callable(samples) else samples.__getitem__
    return finder


def _holds_paths(samples: Any) -> bool:
    if isinstance(samples, list | tuple) or hasattr(samples, "dtype"):
        return not len(samples) or any(map(paths_in, samples))
    return callable(samples) or hasattr(samples, "__getitem__")


def _concatenated(parts: list[Finder], starts: list[int]) -> Finder:
    def find(index: int) -> Any:
        position = index + starts[-1] if index < 0 else index
        part = bisect_right(starts, position) - 1
        return parts[part](position - starts[part])

    return find
