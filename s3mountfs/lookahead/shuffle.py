"""Policy: notices a dataset that is read in no order, and works out where it lies."""

from collections import defaultdict
from typing import NamedTuple

from s3mountfs.model import MIB, is_below, join, split

EVIDENCE = 36
"""Distinct files that nothing predicted, before anything is concluded."""
LARGEST_FILLED_FILE = 2 * MIB
"""Beyond this the round trip hardly counts, and a reader may want only a part."""
_MOST_BRANCHES = 4
_STRAY_SHARE = 0.1


class Subtree(NamedTuple):
    folder: str
    deep: bool
    """With its subfolders."""

    def holds(self, path: str) -> bool:
        return is_below(path, self.folder) if self.deep else split(path)[0] == self.folder


class Dataset(NamedTuple):
    subtrees: list[Subtree]
    suffixes: frozenset[str] | None
    """The kinds of file that are read, or None for any."""
    bytes_read: int

    def wants(self, path: str) -> bool:
        return self.suffixes is None or _suffix(path) in self.suffixes

    def holds(self, path: str) -> bool:
        return any(subtree.holds(path) for subtree in self.subtrees) and self.wants(path)


class Shuffle:
    def __init__(self) -> None:
        self._sample: dict[str, int] = {}

    def observe(self, path: str, bytes_read: int) -> Dataset | None:
        self._sample[path] = bytes_read
        if len(self._sample) < EVIDENCE:
            return None
        sample, self._sample = self._sample, {}
        subtrees = _locate("", list(sample))
        inside = [path for path in sample if any(subtree.holds(path) for subtree in subtrees)]
        suffixes = frozenset(map(_suffix, inside))
        # Names with dots in them can look like endless kinds of file.
        return Dataset(
            subtrees, suffixes if len(suffixes) <= 8 else None, sum(map(sample.__getitem__, inside))
        )


def _locate(folder: str, paths: list[str]) -> list[Subtree]:
    """Descend while a few branches hold nearly all reads. Reads spread over many mean the whole folder."""
    branches: defaultdict[str, list[str]] = defaultdict(list)
    for path in paths:
        name, slash, _ = path[len(folder) + bool(folder) :].partition("/")
        branches[name if slash else ""].append(path)
    busy = {name: below for name, below in branches.items() if len(below) > max(2, len(paths) * _STRAY_SHARE)}
    if len(busy) > _MOST_BRANCHES or sum(map(len, busy.values())) < len(paths) * (1 - _STRAY_SHARE):
        return [Subtree(folder, deep=True)]
    subtrees = []
    for name, below in busy.items():
        subtrees += _locate(join(folder, name), below) if name else [Subtree(folder, deep=False)]
    return subtrees


def _suffix(path: str) -> str:
    _, dot, suffix = path.rpartition(".")
    return suffix.lower() if dot and "/" not in suffix else ""
