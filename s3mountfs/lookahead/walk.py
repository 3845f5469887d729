"""Policy: which folders to list ahead of a program that walks the tree."""

from bisect import bisect_left
from dataclasses import dataclass, field

from cachetools import LRUCache

from s3mountfs.model import Listing, join, split

_WIDEST = 32
"""Requests ahead of the walker, in each parent."""
_TINY = 100
_NAMES_PER_SWEEP = 800


@dataclass(slots=True)
class _Siblings:
    listing: Listing
    names: list[str]
    requested: dict[str, float] = field(default_factory=dict)
    """The folders that were listed ahead, with the share of a request that each took."""
    visited: set[str] = field(default_factory=set)
    position: int = -1
    names_below: int = 0
    """How many names the visited folders and their subfolders had."""


class Walk:
    def __init__(self) -> None:
        self._parents: LRUCache[str, _Siblings] = LRUCache(256)

    def visit(self, path: str, parent_listing: Listing) -> list[list[str]]:
        """Note that `path` is being listed. Returns folders to list, in groups for one request each."""
        parent, name = split(path)
        siblings = self._parents.get(parent)
        if siblings is None or siblings.listing is not parent_listing:
            siblings = self._parents[parent] = _Siblings(parent_listing, sorted(parent_listing.folders))
        finished = len(siblings.visited)
        if name in siblings.visited:
            return []
        siblings.visited.add(name)
        siblings.requested[name] = 0
        position, previous = bisect_left(siblings.names, name), siblings.position
        siblings.position = position
        if not finished:
            return []

        mean = max(1, siblings.names_below // finished)
        group = min(_NAMES_PER_SWEEP // mean, 8 * finished) if mean <= _TINY else 1
        reach = min(4 * finished, _WIDEST) if group == 1 else group * min(finished, 6)
        if position > previous:
            upcoming = siblings.names[position + 1 : position + 1 + reach]
        else:
            upcoming = siblings.names[max(0, position - reach) : position][::-1]
        wanted = [name for name in upcoming if name not in siblings.requested]
        if len(upcoming) == reach:  # More follow, so a group that is not full can wait for them.
            del wanted[len(wanted) - len(wanted) % group :]
        siblings.requested |= dict.fromkeys(wanted, 1 / group)
        return [[join(parent, name) for name in wanted[i : i + group]] for i in range(0, len(wanted), group)]

    def share_of_a_request(self, path: str) -> float:
        """What listing `path` ahead took, or 0 if that was not done. Ask before `visit`."""
        parent, name = split(path)
        siblings = self._parents.get(parent)
        return siblings.requested.get(name, 0) if siblings else 0

    def count(self, path: str, names: int) -> None:
        """Note how many names the listing of `path` had."""
        while path:
            path = split(path)[0]
            if (siblings := self._parents.get(path)) is not None:
                siblings.names_below += names
