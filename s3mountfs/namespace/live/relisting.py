"""Lists the folders in use again shortly before they expire, so that readers don't wait.

A folder is in use if it is looked into during the second half of its lifetime. The kernel keeps an entry for
a quarter of that lifetime, so it cannot hide a reader for so long. A folder is listed the way it was learned,
alone or with its stem, and only if it has had a lookup for each page: otherwise waiting costs less.
"""

import logging
from collections.abc import Callable
from functools import partial

from s3mountfs.errors import StoreError
from s3mountfs.model import Priority, RequestContext
from s3mountfs.namespace.known import KnownNames, Stem
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)
_EARLY_SHARE = 0.1
_SECONDS_PER_PAGE = 0.2
_FEWEST_NAMES = 3
"""Of a folder that is known only in part."""


class Relister:
    def __init__(
        self,
        store: Store,
        known: KnownNames,
        ttl: float,
        list_again: Callable[[str | Stem, RequestContext], object],
    ) -> None:
        self._store, self._known, self._ttl, self._list_again = store, known, ttl, list_again
        self._lookups: dict[str, int] = {}
        """Of the folders whose renewal is planned or under way. A count that a race loses does no harm."""
        self._running: set[str | Stem] = set()

    def note_lookup(self, path: str, since: float) -> None:
        """`path` was learned at `since`, over half a lifetime ago. Any thread may call; it never waits."""
        folder = path.rpartition("/")[0]
        count = self._lookups[folder] = self._lookups.get(folder, 0) + 1
        if count == 1:
            self._store.loop.call_soon_threadsafe(self._plan, folder, since)

    def _plan(self, path: str, since: float) -> None:
        folder = self._known.peek_folder(path)
        lead = _EARLY_SHARE * self._ttl + _SECONDS_PER_PAGE * (folder.pages if folder else 0)
        delay = since + self._ttl - lead - self._known.clock()
        self._store.loop.call_later(max(delay, 0), self._start, path, since)

    def _start(self, path: str, since: float) -> None:
        folder, left = self._known.peek_folder(path), since + self._ttl - self._known.clock()
        if folder and folder.listed_at <= since and (folder.listing or len(folder.records) >= _FEWEST_NAMES):
            if self._lookups.get(path, 0) < folder.pages:
                if left > 0:  # The lookups may yet come.
                    self._store.loop.call_later(_EARLY_SHARE * self._ttl / 4, self._start, path, since)
                    return
            elif (unit := folder.stem or path) not in self._running:
                self._running.add(unit)
                context = RequestContext(Priority.AHEAD)
                self._store.tasks.start(partial(self._renew, unit, context), context)
        # Until the old names have expired, so that a listing that fails is not tried over and over.
        self._store.loop.call_later(max(left, 0), self._lookups.pop, path, None)

    def _renew(self, unit: str | Stem, context: RequestContext) -> None:
        try:
            self._list_again(unit, context)
        except StoreError as error:
            log.debug("not renewing %r ahead: %s", unit, error)
        finally:
            self._running.discard(unit)
