"""Learns many tiny folders from one flat listing, which has no delimiter and so shows all levels at once.

A flat listing covers a key prefix: every name in a folder that starts with some text, and all below those.
`train/clip-00` covers `train/clip-001/` and `train/clip-002/`. A listing is followed to its end or thrown
away, so nothing here depends on the order in which the store lists.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from s3mountfs.errors import AccessDenied
from s3mountfs.locks import BriefLock
from s3mountfs.model import RequestContext, is_below, join, split
from s3mountfs.namespace.known import KeyPrefix
from s3mountfs.namespace.live.folder_builder import FolderBuilder
from s3mountfs.namespace.live.folders import Folders
from s3mountfs.store.backend import Page
from s3mountfs.store.failures import Unsupported
from s3mountfs.store.runtime.shared_calls import SharedCalls

MOST_PAGES = 6
_PAGES_FOR_A_LOOKUP = 2
_WIDEST_GROUP = 5
"""A prefix may hold this many times the folders that were asked for."""
_FOLDERS_BEFORE_FLAT = 8
_FEW_KEYS = 100
"""A folder with fewer is tiny. A prefix with fewer still fits a page or two when it loses a character."""
_LONGER_THAN_ANY_NAME = 256
_LAST_CHARACTER = "\U0010ffff"


class _Count(NamedTuple):
    keys: int
    folders: int
    """Those directly in the prefix's folder."""
    is_complete: bool


@dataclass(slots=True)
class _Parent:
    """A folder in whose subfolders lookups have missed."""

    subfolders: set[str] = field(default_factory=set)
    length: int = _LONGER_THAN_ANY_NAME
    """The length of the next prefix to list."""
    shortest: int = 0


class FlatListings:
    def __init__(self, folders: Folders) -> None:
        self._folders, known = folders, folders.known
        self._known, self._ttl = known, known.ttl
        self._calls: SharedCalls[KeyPrefix, _Count] = SharedCalls(folders.store.runtime.tasks)
        self._lock = BriefLock()
        self._parents: TTLCache[str, _Parent] = TTLCache(1024, max(known.ttl, 60.0), known.clock)
        self._listed_at: LRUCache[KeyPrefix, float] = LRUCache(4096)
        self._too_large: LRUCache[KeyPrefix, bool] = LRUCache(4096)

    def forget(self, path: str) -> None:
        def is_outdated(prefix: KeyPrefix) -> bool:
            return is_below(prefix.folder, path) or path.startswith(join(*prefix))

        self._calls.detach(is_outdated)
        with self._lock:
            for prefix in list(filter(is_outdated, self._listed_at)):
                del self._listed_at[prefix]

    def learn(self, prefix: KeyPrefix, context: RequestContext, most_pages: int = MOST_PAGES) -> _Count:
        return self._calls.call(prefix, partial(self._learn, prefix, most_pages), context)

    def group(self, siblings: Sequence[str]) -> dict[KeyPrefix, list[str]]:
        """The prefixes that cover these folders, for a walk. One that shares none is left out."""
        groups: dict[KeyPrefix, list[str]] = {}
        if (listing := self._known.listing(parent := split(siblings[0])[0], even_expired=True)) is None:
            return groups
        for path in siblings:
            name = split(path)[1]
            for text in (name[:length] for length in range(len(name) + 1)):
                held = bisect_left(listing.names, text + _LAST_CHARACTER) - bisect_left(listing.names, text)
                if held < 2:
                    break
                if held <= _WIDEST_GROUP * len(siblings) and KeyPrefix(parent, text) not in self._too_large:
                    groups.setdefault(KeyPrefix(parent, text), []).append(path)
                    break
        return groups

    def learn_around(self, path: str, context: RequestContext) -> bool:
        """Note a lookup that has missed. If it is one of many in tiny folders, list its neighbours.

        The first prefix is one subfolder's whole name. Later ones shrink for as long as they bring few keys.
        """
        with self._lock:
            found = next(self._flat_parents(path), None)
            if found is None:
                return False
            prefix, parent = found
            listed_at = self._listed_at.get(prefix)
        if listed_at is not None and self._known.clock() - listed_at < self._ttl:
            return False
        count, length = self.learn(prefix, context, _PAGES_FOR_A_LOOKUP), len(prefix.text)
        if count.keys > _FEW_KEYS * max(count.folders, 1):
            parent.shortest = _LONGER_THAN_ANY_NAME
        elif not count.is_complete:
            parent.length = parent.shortest = max(parent.shortest, length + 1)
        elif 0 < count.keys < _FEW_KEYS:
            step = max(1, length // 4) if count.folders < 2 else 1
            parent.length = max(parent.shortest, min(parent.length, length - step))
        return count.is_complete

    def _flat_parents(self, path: str) -> Iterator[tuple[KeyPrefix, _Parent]]:
        folder, names = "", path.split("/")
        for depth, name in enumerate(names, 1):
            parent = self._parents.get(folder)
            if parent and len(parent.subfolders) >= _FOLDERS_BEFORE_FLAT:
                if len(name) >= parent.shortest:
                    yield KeyPrefix(folder, name[: parent.length]), parent
            elif depth < len(names):
                self._parents.setdefault(folder, _Parent()).subfolders.add(name)
            folder = join(folder, name)

    def _learn(self, prefix: KeyPrefix, most_pages: int, context: RequestContext) -> _Count:
        since, base = self._known.clock(), self._folders.prefix_of(prefix.folder, context)
        listing = self._folders.pages(base + prefix.text, recursive=True, context=context)
        try:
            pages = list(islice(listing, most_pages))
        except (AccessDenied, Unsupported):  # A policy or a store may allow only whole folders.
            pages = []
        keys = sum(len(page.objects) for page in pages)
        # A store that rolls keys up although it was given no delimiter has not shown them all.
        if not pages or not pages[-1].last or any(page.prefixes for page in pages):
            with self._lock:
                self._too_large[prefix] = True
            names = {key[len(base) :].partition("/")[0] for page in pages for key, _ in page.objects}
            return _Count(keys, len(names), is_complete=False)
        builders = self._build(prefix.folder, base, pages, since)
        top = builders.pop(prefix.folder)
        for path, builder in builders.items():
            builder.commit(self._known, path, prefix)
        self._known.learn_some(prefix.folder, top.records, since)
        with self._lock:
            self._listed_at[prefix] = since
        return _Count(keys, len(top.folders), is_complete=True)

    def _build(self, top: str, base: str, pages: Iterable[Page], since: float) -> dict[str, FolderBuilder]:
        builders = {top: FolderBuilder(base, since)}
        for page in pages:
            for key, version in page.objects:
                path = top
                *folders, last = key[len(base) :].split("/")
                for part in folders:
                    parent = builders[path]
                    path = join(path, parent.add_folder(part))
                    if path not in builders:
                        builders[path] = FolderBuilder(f"{parent.prefix}{part}/", since)
                builders[path].add_file(last, version)
        return builders
