"""Asks about a name that is not known, in the cheapest way that its neighbours suggest.

In order: from the page that proved its folder, from a flat listing of many tiny folders, from a page of its
own folder, or alone by a probe, which is a HEAD and a short LIST.
"""

from contextlib import suppress
from functools import partial
from itertools import islice

from cachetools import LRUCache

from s3mountfs.errors import AccessDenied, NotFound
from s3mountfs.escaping import MARK
from s3mountfs.locks import BriefLock
from s3mountfs.model import (
    DEMAND,
    FOLDER,
    Fact,
    Priority,
    RequestContext,
    Version,
    are_related,
    is_hadoop_marker,
    is_valid_name,
    join,
    split,
)
from s3mountfs.namespace.live.flat import FlatListings
from s3mountfs.namespace.live.folders import Folders
from s3mountfs.namespace.live.paging import Paging
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.runtime.shared_calls import SharedCalls
from s3mountfs.store.uris import MAX_KEY_BYTES

SHORTEST_TTL_FOR_PAGING = 0.5
PROBE_PAGE_SECONDS = 0.25
"""Long enough for the lookups of one path. A name that nobody has asked for should not go stale."""
_PROBES_BEFORE_PAGING = 2
_PAGES_LISTED_AGAIN = 3
_SHARED_PAGES = 3
_PROBE_PAGE_KEYS = 100


class Finder:
    def __init__(self, folders: Folders, flat: FlatListings | None, paging: Paging) -> None:
        self._folders, self._flat, self._paging = folders, flat, paging
        self._store, self._known, self._clock = folders.store, folders.known, folders.known.clock
        self._pages: SharedCalls[str, None] = SharedCalls(self._store.runtime.tasks)
        self._awaiting_pages: list[tuple[str, str]] = []
        """The folder and name of each speculative lookup that waits for a shared page."""
        self._probe_pages: LRUCache[str, tuple[dict[str, bytes], float]] = LRUCache(64)
        """The names that came with the proof that a folder exists, and since when."""
        self._lock = BriefLock()

    def find(self, path: str, context: RequestContext) -> Fact:
        parent, name = split(path)
        if name.startswith(MARK):
            return self._recall(path) or self._folders.find_escaped(path, context)
        if not is_valid_name(name) or not _is_key(self._folders.prefix_of(parent, context) + name):
            raise self._folders.not_found(path)
        if fact := self._recall(path) or self._from_probe_page(path):
            return fact
        self._paging.note_miss(self._known.dropped, self._clock())
        if not self._paging.pays(self._clock()):
            return self._head_alone(path, context) or self._probe(path, context)
        try:
            fact = self._find_in_bulk(path, context)
        except AccessDenied as denial:
            self._folders.note_denial(denial)
        return fact or self._probe(path, context)

    def forget(self, path: str) -> None:
        self._pages.detach(partial(are_related, path))

    def _recall(self, path: str) -> Fact | None:
        """Answer from what is known and fresh, absence included."""
        if self._known.is_absent(path):
            raise self._folders.not_found(path)
        return self._known.fresh_fact(path)

    def _from_probe_page(self, path: str) -> Fact | None:
        parent, name = split(path)
        with self._lock:
            records, since = self._probe_pages.get(parent, ({}, 0.0))
        if name not in records or self._clock() - since >= min(self._known.ttl, PROBE_PAGE_SECONDS):
            return None
        self._known.learn_some(parent, {name: records[name]}, since)
        return self._known.fresh_fact(path)

    def _head_alone(self, path: str, context: RequestContext) -> Version | None:
        """Takes an object with content and an extension for a file, and asks for no folder of its name."""
        if "." in split(path)[1][1:]:
            with suppress(NotFound, AccessDenied):
                since, version = self._clock(), self._store.head(self._folders.ref(path, context), context)
                if version.size:
                    self._known.learn_one(path, version, since)
                    return version
        return None

    def _find_in_bulk(self, path: str, context: RequestContext) -> Fact | None:
        folders, (parent, name) = self._folders, split(path)
        is_flat = self._flat and folders.can_list and self._flat.learn_around(path, context)
        if is_flat and (fact := self._recall(path)):
            return fact
        if not self._is_worth_paging(parent, name):
            return None
        folder = self._known.folder(parent)
        if folder.listing and name in folder.records and folder.pages <= _PAGES_LISTED_AGAIN:
            if not self._known.listing(parent):
                folders.list(parent, context)  # Pages around single names would overlap.
        elif not folder.large:
            self._pages.call(parent, partial(folders.learn_page, parent, ""), context)
        fact = self._recall(path)
        if fact is None and folder.large and not folders.order.is_refuted:
            return self._page_from(path, context)
        return fact

    def _is_worth_paging(self, parent: str, name: str) -> bool:
        """Whether this miss is one of many, so that a page of its neighbours will save requests."""
        if not self._folders.can_list or self._known.ttl < SHORTEST_TTL_FOR_PAGING:
            return False
        folder, now = self._known.folder(parent), self._clock()
        folder.misses = folder.misses + 1 if now - folder.missed_at < self._known.ttl else 1
        folder.missed_at = now
        if name in folder.records:
            return len(folder.records) > _PROBES_BEFORE_PAGING
        return folder.misses > _PROBES_BEFORE_PAGING and not (folder.large and self._known.listing(parent))

    def _page_from(self, path: str, context: RequestContext) -> Fact | None:
        parent, name = split(path)
        has_own_page = False

        def learn_from(first: str, context: RequestContext) -> None:
            nonlocal has_own_page
            has_own_page = first == name
            self._folders.learn_page(parent, self._folders.prefix_of(parent, context) + first[:-1], context)

        def learn_for_all(context: RequestContext) -> None:
            awaited = (each for folder, each in self._awaiting_pages.copy() if folder == parent)
            unknown = (each for each in awaited if not self._known.fresh_fact(join(parent, each)))
            learn_from(min(unknown, default=name), context)

        # Look-ahead asks about hundreds of neighbours at once, so a page from the lowest may answer all.
        if context.priority is not Priority.DEMAND:
            self._awaiting_pages.append((parent, name))
            try:
                for _ in range(_SHARED_PAGES):
                    self._pages.call(parent, learn_for_all, context)
                    if (fact := self._recall(path)) or has_own_page:
                        return fact
            finally:
                self._awaiting_pages.remove((parent, name))
        learn_from(name, context)
        return self._recall(path)

    def _probe(self, path: str, context: RequestContext) -> Fact:
        """Ask about one name, as a file and as a folder at once."""
        folders, since, ref = self._folders, self._clock(), self._folders.ref(path, context)
        head = self._store.runtime.tasks.submit(partial(self._store.head, ref, context), DEMAND)
        denial, may_list = None, False
        try:
            # S3 admits that a key is missing only to those who may list, so LIST is then worth another try.
            may_list = folders.can_list or isinstance(head.exception(), NotFound)
            is_folder = may_list and self._has_keys_below(path, context)
        except AccessDenied as error:
            folders.note_denial(error)
            is_folder, denial = False, error
        try:
            if may_list and not (is_folder or denial) and self._is_absent(ref.key, head.exception(), context):
                raise folders.not_found(path)
            fact = FOLDER if is_folder else head.result()
            if isinstance(fact, Version) and is_hadoop_marker(path, fact.size):
                raise folders.not_found(path)
        except NotFound:
            if denial and folders.can_list:
                raise denial from None
            self._known.learn_absence(path, since)
            raise
        self._known.learn_one(path, fact, since)
        return fact

    def _has_keys_below(self, path: str, context: RequestContext) -> bool:
        since, records = self._clock(), self._folders.first_names(path, _PROBE_PAGE_KEYS, context)
        if records is not None:
            with self._lock:
                self._probe_pages[path] = records, since
        return records is not None

    def _is_absent(self, key: str, failure: BaseException | None, context: RequestContext) -> bool:
        """Where LIST is limited to a prefix, Ceph denies the HEAD of a missing key. A LIST can still tell."""
        if not isinstance(failure, AccessDenied) or isinstance(failure, BadCredentials):
            return False
        prefix = key[: key.rfind("/") + 1] if self._folders.order.only_folders else key
        for page in islice(self._folders.pages(prefix, context=context), _SHARED_PAGES):
            if any(found == key for found, _ in page.objects):
                return False
            if page.last or (page.highest > key and self._folders.is_in_order(page, prefix, context)):
                return True
        return False


def _is_key(text: str) -> bool:
    try:
        return len(text.encode()) <= MAX_KEY_BYTES
    except UnicodeEncodeError:
        return False
