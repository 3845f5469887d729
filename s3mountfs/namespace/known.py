"""What the store has said about names, and for how long that holds. Bounded in size; does no I/O.

Every answer is dated by the time at which its request began, as it may be that old. So a slow reply cannot
overwrite a later listing, nor bring back what `forget` has dropped since. An answer that has expired is kept,
as it can stand in while the store is down. Absence expires sooner, since jobs wait for files to appear.
"""

import math
import struct
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cachetools import LRUCache

from s3mountfs.escaping import MARK
from s3mountfs.locks import BriefLock
from s3mountfs.model import FOLDER, Fact, Folder, Listing, Version, are_related, is_below, new_tuple, split

Clock = Callable[[], float]
ABSENCE_TTL = 4.0
NAME_LIMIT = 1_500_000
_ROOM_BESIDE_A_HUGE_FOLDER = 150_000
"""A listing has to be in memory whole, so one that is past the limit raises it while it is kept."""
_FEWEST_DROPPED = 10_000
_PAGE = 1000
_FOLDER_WEIGHT = 4
"""A folder's bookkeeping costs as much as this many names."""
_MOST_FORGETS_KEPT = 256
_NEVER = float("-inf")
_RECORD = struct.Struct("dqq?")
"""Time learned, size (-1 for a folder), mtime and cold. A tuple takes twice the memory.

The ETag follows and, for an escaped name, a NUL and the part of the key that the name stands for.
"""


class KeyPrefix(NamedTuple):
    """The names in a folder that start with some text, and all below them."""

    folder: str
    text: str


@dataclass(slots=True)
class KnownFolder:
    records: dict[str, bytes] = field(default_factory=dict)
    listing: Listing | None = None
    listed_at: float = _NEVER
    large: bool = False
    """It does not fit on one page."""
    is_mostly_unknown: bool = False
    """Listing it whole took far more pages than the known names fill, and was given up."""
    misses: int = 0
    missed_at: float = _NEVER
    prefix: KeyPrefix | None = None
    """The flat listing that it came from."""

    @property
    def pages(self) -> int:
        """How many the known names fill."""
        return len(self.records) // _PAGE + 1


class KnownNames:
    """Every `since` is the time at which a request began, by `clock`."""

    def __init__(self, ttl: float = math.inf, clock: Clock = time.monotonic) -> None:
        self.ttl, self.clock = ttl, clock
        self._lock = BriefLock()
        self._folders: OrderedDict[str, KnownFolder] = OrderedDict()
        self.dropped = 0
        """How often names have had to go for lack of room."""
        self._weight = 0
        self._limit = NAME_LIMIT
        self._huge: str | None = None
        """The folder that has raised the limit."""
        self._absent: LRUCache[str, float] = LRUCache(65_536)
        self._forgets: deque[tuple[float, str, bool]] = deque(maxlen=_MOST_FORGETS_KEPT)
        """The latest ones: when, what, and whether all above and below it is affected too."""

    def fact(self, path: str) -> tuple[Fact, float] | None:
        """What the path was, and when."""
        parent, _, name = path.rpartition("/")
        folder = self._folders.get(parent)
        record = folder and folder.records.get(name)
        if not record:
            return None
        since, size, mtime, cold = _RECORD.unpack_from(record)
        if size < 0:
            return FOLDER, since
        if MARK in name:
            return version_in(record), since
        return new_tuple(Version, (size, record[_RECORD.size :].decode(), mtime, cold, "")), since

    def part_behind(self, path: str) -> str | None:
        """The part of a key that the last name of a path stands for, if that name is escaped and known."""
        parent, name = split(path)
        record = (folder := self._folders.get(parent)) and folder.records.get(name)
        return record[_RECORD.size :].partition(b"\0")[2].decode(errors="surrogateescape") if record else None

    def fresh_fact(self, path: str) -> Fact | None:
        known = self.fact(path)
        return known[0] if known and self.clock() - known[1] < self.ttl else None

    def is_absent(self, path: str) -> bool:
        """Whether the path was seen to be missing, and so recently that asking again is needless."""
        return self.clock() - self.absent_since(path) < min(self.ttl, ABSENCE_TTL)

    def absent_since(self, path: str) -> float:
        """When the path was last seen to be missing, unless it is known to exist."""
        parent, name = split(path)
        with self._lock:
            folder = self._folders.get(parent)
            if folder and name in folder.records:
                return _NEVER
            return max(self._absent.get(path, _NEVER), folder.listed_at if folder else _NEVER)

    def listing(self, path: str, even_expired: bool = False) -> Listing | None:
        folder = self._folders.get(path)
        if folder and (even_expired or self.clock() - folder.listed_at < self.ttl):
            return folder.listing
        return None

    def peek_folder(self, path: str) -> KnownFolder | None:
        return self._folders.get(path)

    def folder(self, path: str) -> KnownFolder:
        with self._lock:
            folder = self._touch(path)
            self._trim()
            return folder

    def learn_listing(
        self,
        path: str,
        records: dict[str, bytes],
        listing: Listing,
        since: float,
        prefix: KeyPrefix | None = None,
    ) -> None:
        with self._lock:
            folder = self._touch(path)
            if since > folder.listed_at and not self._is_outdated(path, since):
                self._weight += len(records) - len(folder.records)
                folder.records, folder.listing, folder.listed_at = records, listing, since
                folder.large, folder.prefix = len(records) >= _PAGE, prefix
                if (needed := len(records) + _ROOM_BESIDE_A_HUGE_FOLDER) > self._limit or path == self._huge:
                    self._huge, self._limit = path, max(needed, NAME_LIMIT)
                self._trim()

    def learn_some(self, path: str, records: Mapping[str, bytes], since: float) -> None:
        with self._lock:
            folder = self._touch(path)
            if since <= folder.listed_at or self._is_outdated(path, since):
                return
            if folder.listing and any(
                name not in folder.records or is_folder(record) != (name in folder.listing.folders)
                for name, record in records.items()
            ):
                _unlist(folder)
            self._weight -= len(folder.records)
            folder.records.update(records)
            self._weight += len(folder.records)
            self._trim()

    def learn_one(self, path: str, fact: Fact, since: float) -> None:
        parent, name = split(path)
        self.learn_some(parent, {name: record_of(fact, since)}, since)

    def learn_absence(self, path: str, since: float) -> None:
        with self._lock:
            if not self._is_outdated(split(path)[0], since):
                self._absent[path] = since
                self._drop_record(path, unlist=False)

    def forget(self, path: str) -> None:
        with self._lock:
            self._forgets.append((self.clock(), path, True))
            self._absent.clear()
            for below in [known for known in self._folders if is_below(known, path)]:
                self._drop_folder(below)
            self._drop_record(path, unlist=True)
            # A new path can bring new folders above it.
            while path := split(path)[0]:
                if self.fact(path) is None:
                    self._drop_record(path, unlist=True)

    def forget_files_in(self, path: str) -> list[str]:
        """Drop one folder's listing and files, and nothing below it. Gives the names of those files."""
        with self._lock:
            self._forgets.append((self.clock(), path, False))
            self._absent.clear()
            if (folder := self._folders.get(path)) is None:
                return []
            _unlist(folder)
            records = folder.records
            folder.records = {name: record for name, record in records.items() if is_folder(record)}
            self._weight -= len(records) - len(folder.records)
            return [name for name in records if name not in folder.records]

    def _is_outdated(self, path: str, since: float) -> bool:
        """Whether an answer about the names in a folder began before they were forgotten."""
        for at, forgotten, is_deep in reversed(self._forgets):
            if at < since:
                return False
            if are_related(path, forgotten) if is_deep else path == forgotten:
                return True
        return len(self._forgets) == _MOST_FORGETS_KEPT

    def _drop_record(self, path: str, unlist: bool) -> None:
        parent, name = split(path)
        if folder := self._folders.get(parent):
            dropped = folder.records.pop(name, None) is not None
            self._weight -= dropped
            if dropped or unlist:
                _unlist(folder)

    def _touch(self, path: str) -> KnownFolder:
        if path not in self._folders:
            self._folders[path] = KnownFolder()
            self._weight += _FOLDER_WEIGHT
        self._folders.move_to_end(path)
        return self._folders[path]

    def _drop_folder(self, path: str) -> None:
        self._weight -= len(self._folders.pop(path).records) + _FOLDER_WEIGHT
        if path == self._huge:
            self._huge, self._limit = None, NAME_LIMIT

    def _trim(self) -> None:
        """Drop what was learned first. A large folder goes a part at a time."""
        while self._weight > self._limit:
            self.dropped += 1
            path, folder = next(iter(self._folders.items()))
            count = max(self._weight - self._limit, _FEWEST_DROPPED)
            if count >= len(folder.records):
                self._drop_folder(path)
                continue
            _unlist(folder)
            for name in list(islice(folder.records, count)):
                del folder.records[name]
            self._weight -= count


def record_of(fact: Fact, since: float) -> bytes:
    if isinstance(fact, Folder):
        return _RECORD.pack(since, -1, 0, False)
    size, etag, mtime, is_cold, _ = fact
    return _RECORD.pack(since, size, mtime, is_cold) + etag.encode()


def with_part(record: bytes, part: str) -> bytes:
    return record + b"\0" + part.encode(errors="surrogateescape")


def version_in(record: bytes) -> Version:
    _, size, mtime, is_cold = _RECORD.unpack_from(record)
    return Version(size, record[_RECORD.size :].partition(b"\0")[0].decode(), mtime, is_cold)


def is_folder(record: bytes) -> bool:
    return bool(_RECORD.unpack_from(record)[1] < 0)


def _unlist(folder: KnownFolder) -> None:
    folder.listing, folder.listed_at = None, _NEVER
