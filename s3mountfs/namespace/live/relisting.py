"""Lists the folders in use again shortly before they expire, so that readers don't wait.

A folder is in use if it is looked into during the second half of its lifetime. The kernel keeps an entry for
a quarter of that lifetime, so it cannot hide a reader for so long. A folder is listed the way it was learned,
alone or with its prefix, and only if it has had a lookup for each page: otherwise waiting costs less.
"""

import logging
from functools import partial

from s3mountfs.errors import StoreError
from s3mountfs.model import Priority, RequestContext
from s3mountfs.namespace.known import KeyPrefix
from s3mountfs.namespace.live.flat import FlatListings
from s3mountfs.namespace.live.folders import Folders

log = logging.getLogger(__name__)
_EARLY_SHARE = 0.1
_SECONDS_PER_PAGE = 0.2
_FEWEST_NAMES = 3
"""Of a folder that is known only in part."""


class Relister:
    def __init__(self, folders: Folders, flat: FlatListings | None) -> None:
        self._folders, self._flat = folders, flat
        self._store, self._known, self._ttl = folders.store, folders.known, folders.known.ttl
        self._lookups: dict[str, int] = {}
        """Of the folders whose renewal is planned or under way. A count that a race loses does no harm."""
        self._running: set[str | KeyPrefix] = set()

    def note_lookup(self, path: str, since: float) -> bool:
        """`path` was learned at `since`, over half a lifetime ago. False if it has expired. Never waits."""
        if self._known.clock() - since >= self._ttl:
            return False
        folder = path.rpartition("/")[0]
        count = self._lookups[folder] = self._lookups.get(folder, 0) + 1
        if count == 1:
            self._store.runtime.loop.call_soon_threadsafe(self._plan, folder, since)
        return True

    def _plan(self, path: str, since: float) -> None:
        folder = self._known.peek_folder(path)
        lead = _EARLY_SHARE * self._ttl + _SECONDS_PER_PAGE * (folder.pages if folder else 0)
        delay = since + self._ttl - lead - self._known.clock()
        self._store.runtime.loop.call_later(max(delay, 0), self._start, path, since)

    def _start(self, path: str, since: float) -> None:
        folder, left = self._known.peek_folder(path), since + self._ttl - self._known.clock()
        if folder and folder.listed_at <= since and (folder.listing or len(folder.records) >= _FEWEST_NAMES):
            if self._lookups.get(path, 0) < folder.pages:
                if left > 0:  # The lookups may yet come.
                    self._store.runtime.loop.call_later(
                        _EARLY_SHARE * self._ttl / 4, self._start, path, since
                    )
                    return
            elif (unit := folder.prefix or path) not in self._running:
                self._running.add(unit)
                context = RequestContext(Priority.AHEAD)
                self._store.runtime.tasks.start(partial(self._renew, unit, context), context)
        # Until the old names have expired, so that a listing that fails is not tried over and over.
        self._store.runtime.loop.call_later(max(left, 0), self._lookups.pop, path, None)

    def _renew(self, unit: str | KeyPrefix, context: RequestContext) -> None:
        try:
            if isinstance(unit, KeyPrefix):
                assert self._flat
                self._flat.learn(unit, context)
            elif self._known.listing(unit, even_expired=True):
                self._folders.list(unit, context)
            elif self._folders.can_list and not (folder := self._known.folder(unit)).is_mostly_unknown:
                folder.is_mostly_unknown = not self._folders.list_if_short(unit, 2 * folder.pages, context)
        except StoreError as error:
            log.debug("not renewing %r ahead: %s", unit, error)
        finally:
            self._running.discard(unit)
