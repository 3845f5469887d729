"""Policy: notices files that are read in a known order, and names the next ones."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from s3mountfs.model import MIB, Listing, join, split

T = TypeVar("T")
Order = Callable[[str, int], Sequence[str]]
"""Gives up to so many of the files that follow a path."""

_WIDEST = 256
_WINDOW_BYTES = 64 * MIB
_REMEMBERED = 4096
_NAME_AGAIN_AFTER = 30.0
"""By the next epoch, a file may have left the cache."""
_LAST_NUMBER = re.compile(r"(\d{1,18})(?=\D*(?:\.\w+)?$)")


class _Run(NamedTuple):
    order: Order
    length: int


class Runs:
    def __init__(self, orders: Sequence[Order]) -> None:
        self._orders = orders
        self._expected: dict[str, _Run] = {}
        self._predicted: dict[str, float] = {}
        """When each may be named again."""

    def was_predicted(self, path: str) -> bool:
        return path in self._predicted

    def observe(self, path: str, cost: int, now: float, being_read: Collection[str] = ()) -> list[str]:
        """Note a file's first read. `cost` is what fetching one like it takes. Returns the files to fetch."""
        run = self._expected.pop(path, None)
        length, successor = run.length + 1 if run else 1, None
        for order in reversed(self._orders) if run is None else (run.order,):
            for successor in order(path, 1):
                _remember(self._expected, successor, _Run(order, length))
        # Workers that take shards in turn open them in any order.
        if successor is not None and successor in being_read:
            return self.observe(successor, cost, now, {*being_read} - {successor})
        # Two or three small files can be neighbours by chance.
        beyond = length - (3 if cost >= MIB else 4)
        if run is None or beyond < 0:
            return []
        window = min(4 << min(beyond, 8), 2 * length, _WIDEST, max(2, _WINDOW_BYTES // max(cost, 1)))
        if beyond > 8 and length % max(1, window // 16):
            return []
        upcoming = [later for later in run.order(path, window) if self._predicted.get(later, now) <= now]
        for later in upcoming:
            _remember(self._predicted, later, now + _NAME_AGAIN_AFTER)
        return upcoming


def _remember(table: dict[str, T], key: str, value: T) -> None:
    table[key] = value
    if len(table) > _REMEMBERED:
        for old in list(islice(table, _REMEMBERED // 2)):
            del table[old]


def numbered(path: str, count: int) -> list[str]:
    """Shards by their numbers, for loaders that never list. These may not exist, so only a few are named."""
    folder, name = split(path)
    match = _LAST_NUMBER.search(name)
    if match is None:
        return []
    head, tail, digits = name[: match.start()], name[match.end() :], match[1]
    if head.endswith("-of-") and (earlier := _LAST_NUMBER.search(head)):  # train-00003-of-00128.parquet
        head, tail, digits = name[: earlier.start()], name[earlier.end() :], earlier[1]
    numbers = range(int(digits) + 1, int(digits) + 1 + min(count, 8))
    return [join(folder, f"{head}{number:0{len(digits)}}{tail}") for number in numbers]


def in_listings(known_listing: Callable[[str], Listing | None]) -> Order:
    """Sorted by name, going on into the next folder as far as listings are known."""

    def files_after(path: str) -> Iterator[str]:
        folder, name = split(path)
        if (listing := known_listing(folder)) is None:
            return
        yield from _names_after(folder, listing, name, folders=False)
        parent, own_name = split(folder)
        if folder and (siblings := known_listing(parent)):
            for sibling in _names_after(parent, siblings, own_name, folders=True):
                if (listing := known_listing(sibling)) is None:
                    return
                yield from _names_after(sibling, listing, "", folders=False)

    return lambda path, count: list(islice(files_after(path), count))


def _names_after(folder: str, listing: Listing, name: str, folders: bool) -> Iterator[str]:
    first = bisect_right(listing.names, name)
    for index in range(first, min(first + 4 * _WIDEST, len(listing.names))):
        if ((later := listing.names[index]) in listing.folders) == folders:
            yield join(folder, later)
