"""The bucket as it is: prefixes are folders, and names are learned in bulk wherever that pays."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import islice

from cachetools import LRUCache

from s3mountfs.errors import AccessDenied, NotFound
from s3mountfs.locks import BriefLock
from s3mountfs.model import (
    DEMAND,
    FOLDER,
    Entry,
    File,
    Folder,
    Listing,
    ObjectRef,
    Priority,
    RequestContext,
    is_hadoop_marker,
    is_valid_name,
    join,
    split,
)
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.known import Fact, KnownNames, record_of
from s3mountfs.namespace.names import FolderBuilder
from s3mountfs.namespace.renewal import Renewals
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.listing import Page
from s3mountfs.store.shared_calls import SharedCalls
from s3mountfs.store.store import Store

ABSENCE_TTL = 4.0
_PROBES_BEFORE_PAGING = 2
_SHORTEST_TTL_FOR_PAGING = 0.5
_SWEEP_PAGES = 4
_SHARED_PAGES = 3
_GLIMPSE_KEYS = 100
GLIMPSE_SECONDS = 0.25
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
    ) -> None:
        """`has_listed` says that LIST is known to work, so that a later denial cannot pass for absence."""
        self.can_list = can_list
        self._has_listed = has_listed
        self._store, self._bucket, self._prefix, self._ttl = store, bucket, prefix, ttl
        self._sorted = not bucket.endswith("--x-s3")  # Directory buckets list in no order.
        self._known = KnownNames()
        self._listings: SharedCalls[Listing] = SharedCalls(store.tasks)
        self._pages: SharedCalls[None] = SharedCalls(store.tasks)
        self._renewals = Renewals(store)
        self._glimpses: LRUCache[str, tuple[dict[str, bytes], float]] = LRUCache(64)
        """The names that came with the proof that a folder exists, and since when."""
        self._glimpses_lock = BriefLock()

    def lookup(self, path: str, context: RequestContext = DEMAND) -> Entry:
        if not path:
            return FOLDER
        known = self._known.fact(path)
        if known is None:
            fact = self._ask(path, context)
        elif time.monotonic() - known[1] < self._ttl:
            fact = known[0]
        elif context.priority is Priority.DEMAND:
            fact = self._renewals.renew(partial(self._ask, path, context), known[0])
        else:
            fact = self._ask(path, context)
        return fact if isinstance(fact, Folder) else File(self._ref(path), fact)

    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        return self.peek_list(path) or self._listings.call(path, partial(self._list, path), context)

    def peek(self, path: str) -> File | None:
        fact = self._fresh_fact(path)
        return None if fact is None or isinstance(fact, Folder) else File(self._ref(path), fact)

    def peek_list(self, path: str) -> Listing | None:
        return self._known.listing(path, time.monotonic() - self._ttl)

    def forget(self, path: str) -> None:
        self._known.forget(path)

    def list_ahead(self, siblings: Sequence[str], context: RequestContext) -> None:
        unlisted = [path for path in siblings if self.peek_list(path) is None]
        if len(unlisted) > 1 and self._sorted:
            self._sweep(unlisted, context)
        super().list_ahead(unlisted, context)

    def _ref(self, path: str) -> ObjectRef:
        return ObjectRef(self._bucket, self._prefix + path)

    def _prefix_of(self, folder: str) -> str:
        return f"{self._prefix}{folder}/" if folder else self._prefix

    def _fresh_fact(self, path: str) -> Fact | None:
        known = self._known.fact(path)
        return known[0] if known and time.monotonic() - known[1] < self._ttl else None

    def _recall(self, path: str) -> Fact | None:
        """Answer from what is known and fresh, absence included."""
        absent_for = time.monotonic() - self._known.absent_since(path)
        if absent_for < min(self._ttl, ABSENCE_TTL):
            raise self._not_found(path)
        return self._fresh_fact(path)

    def _not_found(self, path: str) -> NotFound:
        return NotFound(f"{self._ref(path)} does not exist")

    def _ask(self, path: str, context: RequestContext) -> Fact:
        parent, name = split(path)
        if not is_valid_name(name) or not _is_key(self._prefix + path):
            raise self._not_found(path)
        fact = self._recall(path) or self._glimpsed(path)
        if fact is None and self._worth_paging(parent, name):
            folder = self._known.folder(parent)
            try:
                if not folder.large:
                    self._pages.call(parent, partial(self._learn_page, parent, ""), context)
                    fact = self._recall(path)
                if fact is None and folder.large and self._sorted:
                    fact = self._page_from(path, context)
            except AccessDenied as denial:
                self._note_denial(denial)
        return fact or self._probe(path, context)

    def _glimpsed(self, path: str) -> Fact | None:
        parent, name = split(path)
        with self._glimpses_lock:
            records, since = self._glimpses.get(parent, ({}, 0.0))
        if name not in records or time.monotonic() - since >= min(self._ttl, GLIMPSE_SECONDS):
            return None
        self._known.learn_some(parent, {name: records[name]}, since)
        return self._fresh_fact(path)

    def _page_from(self, path: str, context: RequestContext) -> Fact | None:
        parent, name = split(path)
        has_own_page = False

        def learn(context: RequestContext) -> None:
            nonlocal has_own_page
            has_own_page = True
            self._learn_page(parent, self._prefix_of(parent) + name[:-1], context)

        # Guesses come by the hundred and are mostly neighbours, so one page tends to answer them all.
        for _ in range(0 if context.priority is Priority.DEMAND else _SHARED_PAGES):
            self._pages.call(parent, learn, context)
            if (fact := self._recall(path)) or has_own_page:
                return fact
        learn(context)
        return self._recall(path)

    def _worth_paging(self, parent: str, name: str) -> bool:
        """Whether this miss is one of many, so that a page of its neighbours will save requests."""
        if not self.can_list or self._ttl < _SHORTEST_TTL_FOR_PAGING:
            return False
        folder, now = self._known.folder(parent), time.monotonic()
        folder.misses = folder.misses + 1 if now - folder.missed_at < self._ttl else 1
        folder.missed_at = now
        if name in folder.records:
            return len(folder.records) > _PROBES_BEFORE_PAGING
        if folder.large and self.peek_list(parent):
            return False
        return folder.misses > _PROBES_BEFORE_PAGING

    def _probe(self, path: str, context: RequestContext) -> Fact:
        """Ask about one name, as a file and as a folder at once."""
        since = time.monotonic()
        head = self._store.tasks.submit(partial(self._store.head, self._ref(path), context), DEMAND)
        denial = None
        try:
            # S3 admits that a key is missing only to those who may list, so LIST is then worth another try.
            may_list = self.can_list or isinstance(head.exception(), NotFound)
            found_folder = may_list and self._has_keys_below(path, context)
        except AccessDenied as error:
            self._note_denial(error)
            found_folder, denial = False, error
        try:
            fact = FOLDER if found_folder else head.result()
            if not isinstance(fact, Folder) and is_hadoop_marker(path, fact.size):
                raise self._not_found(path)
        except NotFound:
            if denial and self.can_list:
                raise denial from None
            self._known.learn_absence(path, since)
            raise
        parent, name = split(path)
        self._known.learn_some(parent, {name: record_of(fact, since)}, since)
        return fact

    def _has_keys_below(self, path: str, context: RequestContext) -> bool:
        since, prefix = time.monotonic(), self._prefix_of(path)
        pages = self._store.pages(self._bucket, prefix, page_size=_GLIMPSE_KEYS, context=context)
        page = next((page for page in pages if page.objects or page.prefixes), None)
        self.can_list = self._has_listed = True
        if page is not None:
            records = self._settled(page, prefix, since)
            with self._glimpses_lock:
                self._glimpses[path] = records, since
        return page is not None

    def _note_denial(self, denial: AccessDenied) -> None:
        if isinstance(denial, BadCredentials):
            raise denial
        # A policy may also deny just some prefixes.
        self.can_list = self._has_listed

    def _list(self, path: str, context: RequestContext) -> Listing:
        since, prefix = time.monotonic(), self._prefix_of(path)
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
        since, prefix = time.monotonic(), self._prefix_of(path)
        page = next(self._store.pages(self._bucket, prefix, start_after=start_after, context=context))
        self._has_listed = True
        if page.last and not start_after:
            builder = FolderBuilder(prefix, since)
            builder.add_page(page)
            self._commit(path, builder, since)
        else:
            self._known.folder(path).large = True
            self._known.learn_some(path, self._settled(page, prefix, since), since)

    def _settled(self, page: Page, prefix: str, since: float) -> dict[str, bytes]:
        """The names on one page of a listing that no other page can hide."""
        if not self._is_ordered(page):
            return {}
        builder = FolderBuilder(prefix, since)
        builder.add_page(page)
        return builder.records if page.last else builder.settled_records(page.highest)

    def _is_ordered(self, page: Page) -> bool:
        keys = [key for key, _ in page.objects]
        return self._sorted and keys == sorted(keys) and page.prefixes == sorted(page.prefixes)

    def _sweep(self, siblings: Sequence[str], context: RequestContext) -> None:
        """Learn many tiny folders, and all below them, from a few pages of one flat listing."""
        since, parent = time.monotonic(), split(siblings[0])[0]
        prefixes = sorted(map(self._prefix_of, siblings))
        builders = {path: FolderBuilder(self._prefix_of(path), since) for path in siblings}
        base, reached, finished = self._prefix_of(parent), "", False
        pages = self._store.pages(
            self._bucket, base, recursive=True, start_after=prefixes[0][:-1], context=context
        )
        for page in islice(pages, _SWEEP_PAGES):
            if not self._is_ordered(page) or (page.objects and page.objects[0][0] < reached):
                return
            for key, version in page.objects:
                *folders, name = key[len(base) :].split("/")
                if folders and (path := join(parent, folders[0])) in builders:
                    for folder in folders[1:]:
                        if not builders[path].add_folder(folder):
                            break
                        path = f"{path}/{folder}"
                        if path not in builders:
                            builders[path] = FolderBuilder(self._prefix_of(path), since)
                    else:
                        builders[path].add_file(name, version)
            reached, finished = page.highest or reached, page.last
            if _has_passed(reached, prefixes[-1]):
                break
        for path, builder in builders.items():
            if builder.records and (finished or _has_passed(reached, self._prefix_of(path))):
                self._commit(path, builder, since)


def _has_passed(key: str, prefix: str) -> bool:
    return key > prefix and not key.startswith(prefix)


def _is_key(text: str) -> bool:
    try:
        return len(text.encode()) <= 1024
    except UnicodeEncodeError:
        return False
