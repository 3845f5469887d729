"""The bucket as it is: prefixes are folders. This answers from the known names, and has them renewed."""

import logging
import math
import time
from collections.abc import Sequence
from functools import partial

from cachetools import TTLCache

from s3mountfs.errors import StoreError, Unavailable
from s3mountfs.escaping import MARK
from s3mountfs.locks import BriefLock
from s3mountfs.model import (
    DEMAND,
    FOLDER,
    Entry,
    Fact,
    File,
    Folder,
    Listing,
    ObjectRef,
    Priority,
    RequestContext,
    Version,
    join,
    new_tuple,
    split,
)
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.known import Clock, KeyPrefix, KnownNames
from s3mountfs.namespace.live.finder import SHORTEST_TTL_FOR_PAGING, Finder
from s3mountfs.namespace.live.flat import FlatListings
from s3mountfs.namespace.live.folders import Folders
from s3mountfs.namespace.live.paging import Paging
from s3mountfs.namespace.live.relisting import Relister
from s3mountfs.store.retry import REMEMBERED_SECONDS
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)


class LiveNamespace(Namespace):
    def __init__(
        self,
        store: Store,
        bucket: str,
        prefix: str,
        ttl: float,
        *,
        can_list: bool = True,
        has_listed: bool = False,
        lists_ahead: bool = False,
        clock: Clock = time.monotonic,
    ) -> None:
        """`has_listed` says that LIST is known to work, so that a later denial cannot pass for absence.

        `lists_ahead` allows listings that no reader has asked for.
        """
        self.known, self._clock, self._paging = KnownNames(ttl, clock), clock, Paging()
        self._store, self._bucket, self._prefix = store, bucket, prefix
        self._folders = Folders(store, bucket, prefix, self.known, can_list, has_listed)
        lists_ahead = lists_ahead and ttl >= SHORTEST_TTL_FOR_PAGING
        self._flat = (
            FlatListings(self._folders) if lists_ahead and not self._folders.order.only_folders else None
        )
        self._finder = Finder(self._folders, self._flat, self._paging)
        self._relister = Relister(self._folders, self._flat)
        self._relisting_age = ttl / 2 if lists_ahead else ttl
        self._failed: TTLCache[str, str] = TTLCache(4096, REMEMBERED_SECONDS, clock)
        self._failed_lock = BriefLock()

    @property
    def can_list(self) -> bool:
        return self._folders.can_list

    @can_list.setter
    def can_list(self, value: bool) -> None:
        self._folders.can_list = value

    def lookup(self, path: str, context: RequestContext = DEMAND, to_read: bool = False) -> Entry:
        if not path:
            return FOLDER
        known = self.known.fact(path)
        if known is None:
            fact = self._find_unless_failed(path, context)
        elif self._clock() - known[1] < self._relisting_age or self._relister.note_lookup(path, known[1]):
            fact = known[0]
            self._paging.hits += isinstance(fact, Version)
        else:
            fact = self._store.runtime.renewals.renew(
                partial(self._finder.find, path, context), known[0], context
            )
        return fact if isinstance(fact, Folder) else File(self._folders.ref(path, context), fact)

    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        return self.known.listing(path) or self._folders.list(path, context)

    def peek(self, path: str, by_reader: bool = False) -> File | None:
        known = self.known.fact(path)
        if known is None or isinstance(fact := known[0], Folder):
            return None
        if self._clock() - known[1] < self._relisting_age or self._relister.note_lookup(path, known[1]):
            key = self._folders.known_key(path) if MARK in path else self._prefix + path
            if key is not None:
                if by_reader:
                    self._paging.hits += 1
                return new_tuple(File, (new_tuple(ObjectRef, (self._bucket, key)), fact, None))
        return None

    def peek_list(self, path: str, even_expired: bool = False) -> Listing | None:
        return self.known.listing(path, even_expired)

    def last_seen(self, path: str) -> tuple[Fact, float] | None:
        return self.known.fact(path) if path else (FOLDER, math.inf)

    def forget(self, path: str) -> None:
        for part in (self.known, self._folders, self._finder, self._flat):
            if part:
                part.forget(path)

    def changed(self, path: str) -> Sequence[str]:
        folder = split(path)[0]
        names = self.known.forget_files_in(folder)
        self.forget(path)
        return [join(folder, name) for name in names]

    def list_ahead(self, siblings: Sequence[str], context: RequestContext) -> None:
        groups = self._flat.group(siblings) if self._flat and len(siblings) > 1 else {}
        grouped = {path for group in groups.values() for path in group}
        for prefix, paths in [*groups.items(), *((None, [path]) for path in siblings if path not in grouped)]:
            self._store.runtime.tasks.start(partial(self._list_group, prefix, paths, context), context)

    def _list_group(self, prefix: KeyPrefix | None, paths: Sequence[str], context: RequestContext) -> None:
        if all(map(self.known.listing, paths)):
            return None
        try:
            if prefix and self._flat and not self._flat.learn(prefix, context).is_complete:
                return self.list_ahead(paths, context)  # With longer prefixes.
            for path in paths:
                self.list(path, context)
        except StoreError as error:
            log.debug("not listing %s ahead: %s", paths[0], error)

    def _find_unless_failed(self, path: str, context: RequestContext) -> Fact:
        """The kernel lets lookups of one name through in turn. They must not each wait out a deadline."""
        with self._failed_lock:
            if failure := self._failed.get(path):
                raise Unavailable(failure)
        try:
            return self._finder.find(path, context)
        except Unavailable as error:
            if context.priority is Priority.DEMAND:
                with self._failed_lock:
                    self._failed[path] = str(error)
            raise
