"""The bucket as it is: prefixes are folders, and names are learned in bulk wherever that pays.

A name that is not known is asked for in the cheapest way that its neighbours suggest: from the probe page
that proved its folder, from a flat listing of many tiny folders, from a page of its own folder, or alone by
a probe, which is a HEAD and a short LIST. Only a listing that has reached its end says that a name is absent.
A part of one says that no folder takes a file's name only if the store has proved its order.
An escaped name is always learned from the whole listing of its folder.
"""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice

from cachetools import LRUCache, TTLCache

from s3mountfs.errors import AccessDenied, NotFound, StoreError, Unavailable
from s3mountfs.escaping import MARK, unescape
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
    are_related,
    is_hadoop_marker,
    is_valid_name,
    join,
    new_tuple,
    split,
)
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.known import Clock, KnownNames, Stem, is_folder
from s3mountfs.namespace.live.flat import FlatListings
from s3mountfs.namespace.live.folder_builder import FolderBuilder
from s3mountfs.namespace.live.paging import Paging
from s3mountfs.namespace.live.relisting import Relister
from s3mountfs.store.concurrency.shared_calls import SharedCalls
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.listing.order import is_directory_bucket
from s3mountfs.store.listing.page import Page
from s3mountfs.store.scheduler import REMEMBERED_SECONDS
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)
_PROBES_BEFORE_PAGING = 2
_SHORTEST_TTL_FOR_PAGING = 0.5
_PAGES_LISTED_AGAIN = 3
_SHARED_PAGES = 3
_ATTEMPTS_BESIDE_REFRESHES = 8
_PROBE_PAGE_KEYS = 100
PROBE_PAGE_SECONDS = 0.25
"""Long enough for the lookups of one path. A name that nobody has asked for should not go stale."""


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
        self.can_list, self.clock = can_list, clock
        self._has_listed = has_listed
        self._store, self._bucket, self._prefix, self._ttl = store, bucket, prefix, ttl
        self._order = store.order(bucket)
        self._known, self._paging = KnownNames(ttl, clock), Paging()
        self._listings: SharedCalls[str, Listing] = SharedCalls(store.tasks)
        self._pages: SharedCalls[str, None] = SharedCalls(store.tasks)
        self._awaiting_pages: list[tuple[str, str]] = []
        """The folder and name of each guess that waits for a shared page."""
        self._lists_ahead = lists_ahead and ttl >= _SHORTEST_TTL_FOR_PAGING
        self._lists_flat = self._lists_ahead and not is_directory_bucket(bucket)
        self._flat = FlatListings(store, bucket, self._prefix_of, self._known, ttl)
        self._relister = Relister(store, self._known, ttl, self._list_again)
        self._relisting_age = ttl / 2 if self._lists_ahead else ttl
        self._probe_pages: LRUCache[str, tuple[dict[str, bytes], float]] = LRUCache(64)
        """The names that came with the proof that a folder exists, and since when."""
        self._probe_pages_lock = BriefLock()
        self._failed: TTLCache[str, str] = TTLCache(4096, REMEMBERED_SECONDS, clock)
        self._failed_lock = BriefLock()

    def lookup(self, path: str, context: RequestContext = DEMAND) -> Entry:
        if not path:
            return FOLDER
        known = self._known.fact(path)
        if known is None:
            fact = self._ask_unless_failed(path, context)
        elif self.clock() - known[1] < self._relisting_age or self._note_late_use(path, known[1]):
            fact = known[0]
            self._paging.hits += isinstance(fact, Version)
        else:
            fact = self._store.renewals.renew(partial(self._ask, path, context), known[0], context)
        return fact if isinstance(fact, Folder) else File(self._ref(path, context), fact)

    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        return self.peek_list(path) or self._listings.call(path, partial(self._list, path), context)

    def peek(self, path: str) -> File | None:
        known = self._known.fact(path)
        if known is None or isinstance(fact := known[0], Folder):
            return None
        if self.clock() - known[1] < self._relisting_age or self._note_late_use(path, known[1]):
            key = self._known_key(path) if MARK in path else self._prefix + path
            if key is not None:
                return new_tuple(File, (new_tuple(ObjectRef, (self._bucket, key)), fact, None))
        return None

    def lookup_known(self, path: str) -> File | None:
        self._paging.hits += (file := self.peek(path)) is not None
        return file

    def peek_list(self, path: str) -> Listing | None:
        return self._known.listing(path, self.clock() - self._ttl)

    def last_list(self, path: str) -> Listing | None:
        folder = self._known.peek_folder(path)
        return folder.listing if folder else None

    def last_seen(self, path: str) -> tuple[Fact, float] | None:
        return self._known.fact(path) if path else (FOLDER, math.inf)

    def forget(self, path: str) -> None:
        self._known.forget(path)
        self._listings.detach(partial(are_related, path))
        self._pages.detach(partial(are_related, path))
        self._flat.forget(path)

    def changed(self, path: str) -> Sequence[str]:
        folder = split(path)[0]
        names = self._known.forget_files_in(folder)
        self.forget(path)
        return [join(folder, name) for name in names]

    def list_ahead(self, siblings: Sequence[str], context: RequestContext) -> None:
        names = [split(path)[1] for path in siblings]
        parent = split(siblings[0])[0] if siblings else ""
        listing = self.last_list(parent) if len(names) > 1 and self._lists_flat else None
        groups = self._flat.group(parent, listing, names) if listing else {}
        grouped = {name for group in groups.values() for name in group}
        jobs = [*groups.items(), *((None, [name]) for name in names if name not in grouped)]
        for stem, group in jobs:
            paths = [join(parent, name) for name in group]
            self._store.tasks.start(partial(self._list_group, stem, paths, context), context)

    def _list_group(self, stem: Stem | None, paths: Sequence[str], context: RequestContext) -> None:
        if all(map(self.peek_list, paths)):
            return
        try:
            if stem and not self._flat.learn(stem, context).is_complete:
                self.list_ahead(paths, context)  # With longer stems.
            else:
                super().list_ahead(paths, context)
        except StoreError as error:
            log.debug("not listing %s ahead: %s", paths[0], error)

    def _note_late_use(self, path: str, since: float) -> bool:
        """Whether what was learned at `since` is still fresh."""
        if self.clock() - since >= self._ttl:
            return False
        self._relister.note_lookup(path, since)
        return True

    def _list_again(self, unit: str | Stem, context: RequestContext) -> None:
        if isinstance(unit, Stem):
            self._flat.learn(unit, context)
        elif self.last_list(unit):
            self._listings.call(unit, partial(self._list, unit), context)
        elif self.can_list and not (folder := self._known.folder(unit)).is_mostly_unknown:
            since, prefix = self.clock(), self._prefix_of(unit, context)
            builder = FolderBuilder(prefix, since)
            for page in islice(self._store.pages(self._bucket, prefix, context=context), 2 * folder.pages):
                builder.add_page(page)
                if page.last:
                    self._commit(unit, builder, since)
                    return
            folder.is_mostly_unknown = True

    def _ref(self, path: str, context: RequestContext) -> ObjectRef:
        key = self._known_key(path) if MARK in path else self._prefix + path
        if key is None:  # A name on the way was cut short, and only a listing tells the rest.
            while (part := self._part_behind(path)) is None:
                self._ask_about_escaped(path, context)
            key = self._prefix_of(split(path)[0], context) + part
        return ObjectRef(self._bucket, key)

    def _known_key(self, path: str) -> str | None:
        paths = list(accumulate(path.split("/"), join))
        parts = [part for part in map(self._part_behind, paths) if part is not None]
        return self._prefix + "/".join(parts) if len(parts) == len(paths) else None

    def _part_behind(self, path: str) -> str | None:
        part = unescape(split(path)[1])
        return self._known.part_behind(path) if part is None else part

    def _prefix_of(self, folder: str, context: RequestContext) -> str:
        return f"{self._ref(folder, context).key}/" if folder else self._prefix

    def _recall(self, path: str) -> Fact | None:
        """Answer from what is known and fresh, absence included."""
        if self._known.is_absent(path):
            raise self._not_found(path)
        return self._known.fresh_fact(path)

    def _not_found(self, path: str) -> NotFound:
        return NotFound(f"{self._store.uri(ObjectRef(self._bucket, self._prefix + path))} does not exist")

    def _ask_unless_failed(self, path: str, context: RequestContext) -> Fact:
        """The kernel lets lookups of one name through in turn. A new way of asking has a new deadline."""
        with self._failed_lock:
            if failure := self._failed.get(path):
                raise Unavailable(failure)
        try:
            return self._ask(path, context)
        except Unavailable as error:
            if context.priority is Priority.DEMAND:
                with self._failed_lock:
                    self._failed[path] = str(error)
            raise

    def _ask(self, path: str, context: RequestContext) -> Fact:
        parent, name = split(path)
        if name.startswith(MARK):
            return self._recall(path) or self._ask_about_escaped(path, context)
        if not is_valid_name(name) or not _is_key(self._prefix_of(parent, context) + name):
            raise self._not_found(path)
        if fact := self._recall(path) or self._from_probe_page(path):
            return fact
        self._paging.note_miss(self._known.dropped, self.clock())
        if not self._paging.pays(self.clock()):
            return self._head_alone(path, context) or self._probe(path, context)
        try:
            fact = self._ask_in_bulk(path, context)
        except AccessDenied as denial:
            self._note_denial(denial)
        return fact or self._probe(path, context)

    def _ask_about_escaped(self, path: str, context: RequestContext) -> Fact:
        parent, name = split(path)
        for _ in range(_ATTEMPTS_BESIDE_REFRESHES):
            if not self._listings.call(parent, partial(self._list, parent), context).has(name):
                raise self._not_found(path)
            if known := self._known.fact(path):
                return known[0]
        raise Unavailable(f"{name} keeps being refreshed while it is looked up")

    def _head_alone(self, path: str, context: RequestContext) -> Version | None:
        """Takes an object with content and an extension for a file, and asks for no folder of its name."""
        if "." in split(path)[1][1:]:
            with suppress(NotFound, AccessDenied):
                since, version = self.clock(), self._store.head(self._ref(path, context), context)
                if version.size:
                    self._known.learn_one(path, version, since)
                    return version
        return None

    def _ask_in_bulk(self, path: str, context: RequestContext) -> Fact | None:
        parent, name = split(path)
        is_flat = self._lists_flat and self.can_list and self._flat.learn_around(path, context)
        if is_flat and (fact := self._recall(path)):
            return fact
        if not self._worth_paging(parent, name):
            return None
        folder = self._known.folder(parent)
        if folder.listing and name in folder.records and folder.pages <= _PAGES_LISTED_AGAIN:
            self.list(parent, context)  # Pages around single names would overlap.
        elif not folder.large:
            self._pages.call(parent, partial(self._learn_page, parent, ""), context)
        fact = self._recall(path)
        if fact is None and folder.large and not self._order.is_refuted:
            return self._page_from(path, context)
        return fact

    def _from_probe_page(self, path: str) -> Fact | None:
        parent, name = split(path)
        with self._probe_pages_lock:
            records, since = self._probe_pages.get(parent, ({}, 0.0))
        if name not in records or self.clock() - since >= min(self._ttl, PROBE_PAGE_SECONDS):
            return None
        self._known.learn_some(parent, {name: records[name]}, since)
        return self._known.fresh_fact(path)

    def _page_from(self, path: str, context: RequestContext) -> Fact | None:
        parent, name = split(path)
        has_own_page = False

        def learn_from(first: str, context: RequestContext) -> None:
            nonlocal has_own_page
            has_own_page = first == name
            self._learn_page(parent, self._prefix_of(parent, context) + first[:-1], context)

        def learn_for_all(context: RequestContext) -> None:
            awaited = (each for folder, each in self._awaiting_pages.copy() if folder == parent)
            unknown = (each for each in awaited if not self._known.fresh_fact(join(parent, each)))
            learn_from(min(unknown, default=name), context)

        # Guesses come by the hundred and are mostly neighbours, so a page from the lowest may answer all.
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

    def _worth_paging(self, parent: str, name: str) -> bool:
        """Whether this miss is one of many, so that a page of its neighbours will save requests."""
        if not self.can_list or self._ttl < _SHORTEST_TTL_FOR_PAGING:
            return False
        folder, now = self._known.folder(parent), self.clock()
        folder.misses = folder.misses + 1 if now - folder.missed_at < self._ttl else 1
        folder.missed_at = now
        if name in folder.records:
            return len(folder.records) > _PROBES_BEFORE_PAGING
        if folder.large and self.peek_list(parent):
            return False
        return folder.misses > _PROBES_BEFORE_PAGING

    def _probe(self, path: str, context: RequestContext) -> Fact:
        """Ask about one name, as a file and as a folder at once."""
        since, ref = self.clock(), self._ref(path, context)
        head = self._store.tasks.submit(partial(self._store.head, ref, context), DEMAND)
        denial, may_list = None, False
        try:
            # S3 admits that a key is missing only to those who may list, so LIST is then worth another try.
            may_list = self.can_list or isinstance(head.exception(), NotFound)
            found_folder = may_list and self._has_keys_below(path, context)
        except AccessDenied as error:
            self._note_denial(error)
            found_folder, denial = False, error
        try:
            if (
                may_list
                and not (found_folder or denial)
                and self._is_absent(ref.key, head.exception(), context)
            ):
                raise self._not_found(path)
            fact = FOLDER if found_folder else head.result()
            if not isinstance(fact, Folder) and is_hadoop_marker(path, fact.size):
                raise self._not_found(path)
        except NotFound:
            if denial and self.can_list:
                raise denial from None
            self._known.learn_absence(path, since)
            raise
        self._known.learn_one(path, fact, since)
        return fact

    def _is_absent(self, key: str, failure: BaseException | None, context: RequestContext) -> bool:
        """Where LIST is limited to a prefix, Ceph denies the HEAD of a missing key. A LIST can still tell."""
        if not isinstance(failure, AccessDenied) or isinstance(failure, BadCredentials):
            return False
        prefix = key.rpartition("/")[0] + "/" * ("/" in key) if is_directory_bucket(self._bucket) else key
        for page in islice(self._store.pages(self._bucket, prefix, context=context), _SHARED_PAGES):
            if any(found == key for found, _ in page.objects):
                return False
            if page.last or (page.highest > key and self._is_in_order(page, prefix, context)):
                return True
        return False

    def _has_keys_below(self, path: str, context: RequestContext) -> bool:
        since, prefix = self.clock(), self._prefix_of(path, context)
        pages = self._store.pages(self._bucket, prefix, page_size=_PROBE_PAGE_KEYS, context=context)
        page = next((page for page in pages if page.objects or page.prefixes), None)
        self.can_list = self._has_listed = True
        if page is not None:
            records = self._settled(page, prefix, since, context, is_whole=page.last)
            with self._probe_pages_lock:
                self._probe_pages[path] = records, since
        return page is not None

    def _note_denial(self, denial: AccessDenied) -> None:
        if isinstance(denial, BadCredentials):
            raise denial
        # A policy may also deny just some prefixes.
        self.can_list = self._has_listed

    def _list(self, path: str, context: RequestContext) -> Listing:
        since, prefix = self.clock(), self._prefix_of(path, context)
        builder = FolderBuilder(prefix, since)
        try:
            for page in self._store.pages(self._bucket, prefix, context=context):
                builder.add_page(page)
        except AccessDenied as denial:
            self._note_denial(denial)
            raise AccessDenied(
                f"{denial} To list without that permission, mount with a --manifest."
            ) from None
        self.can_list = self._has_listed = True
        return self._commit(path, builder, since)

    def _commit(self, path: str, builder: FolderBuilder, since: float) -> Listing:
        listing = builder.listing()
        self._known.learn_listing(path, builder.records, listing, since)
        return listing

    def _learn_page(self, path: str, start_after: str, context: RequestContext) -> None:
        since, prefix = self.clock(), self._prefix_of(path, context)
        page = next(self._store.pages(self._bucket, prefix, start_after=start_after, context=context))
        self._has_listed = True
        if page.last and not start_after:
            builder = FolderBuilder(prefix, since)
            builder.add_page(page)
            self._commit(path, builder, since)
        else:
            self._known.folder(path).large = True
            self._known.learn_some(path, self._settled(page, prefix, since, context), since)

    def _settled(
        self, page: Page, prefix: str, since: float, context: RequestContext, *, is_whole: bool = False
    ) -> dict[str, bytes]:
        """The names on one page of a listing that no other page can hide."""
        builder = FolderBuilder(prefix, since)
        builder.add_page(page)
        if is_whole:
            return builder.records
        if self._is_in_order(page, prefix, context):
            return builder.records if page.last else builder.settled_records(page.highest)
        return {name: record for name, record in builder.records.items() if is_folder(record)}

    def _is_in_order(self, page: Page, prefix: str, context: RequestContext) -> bool:
        pages = partial(self._store.pages, self._bucket, prefix, page_size=2, context=context)
        return self._order.holds(page, lambda after: pages(start_after=after))


def _is_key(text: str) -> bool:
    try:
        return len(text.encode()) <= 1024
    except UnicodeEncodeError:
        return False
