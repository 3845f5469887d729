"""Lists the folders below one prefix into the known names, and turns paths into keys.

Only a listing that has reached its end says that a name is absent. A part of one says that no folder takes a
file's name only if the store has proved its order. Escaped names come only from whole listings.
"""

from functools import partial
from itertools import accumulate, islice

from s3mountfs.errors import AccessDenied, NotFound, Unavailable
from s3mountfs.escaping import MARK, unescape
from s3mountfs.model import Fact, Listing, ObjectRef, RequestContext, are_related, join, split
from s3mountfs.namespace.known import KnownNames, is_folder
from s3mountfs.namespace.live.folder_builder import FolderBuilder
from s3mountfs.store.backend import Page
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.runtime.shared_calls import SharedCalls
from s3mountfs.store.store import Store

_ATTEMPTS_BESIDE_REFRESHES = 8


class Folders:
    def __init__(
        self, store: Store, bucket: str, prefix: str, known: KnownNames, can_list: bool, has_listed: bool
    ) -> None:
        self.store, self.bucket, self.known = store, bucket, known
        self.pages, self.order = partial(store.pages, bucket), store.order(bucket)
        self.can_list, self._has_listed, self._prefix = can_list, has_listed, prefix
        self._calls: SharedCalls[str, Listing] = SharedCalls(store.runtime.tasks)

    # Keys

    def ref(self, path: str, context: RequestContext) -> ObjectRef:
        key = self.known_key(path) if MARK in path else self._prefix + path
        if key is None:  # A name on the way was cut short, and only a listing tells the rest.
            while (part := self._part_behind(path)) is None:
                self.find_escaped(path, context)
            key = self.prefix_of(split(path)[0], context) + part
        return ObjectRef(self.bucket, key)

    def prefix_of(self, folder: str, context: RequestContext) -> str:
        return f"{self.ref(folder, context).key}/" if folder else self._prefix

    def known_key(self, path: str) -> str | None:
        paths = list(accumulate(path.split("/"), join))
        parts = [part for part in map(self._part_behind, paths) if part is not None]
        return self._prefix + "/".join(parts) if len(parts) == len(paths) else None

    def find_escaped(self, path: str, context: RequestContext) -> Fact:
        parent, name = split(path)
        for _ in range(_ATTEMPTS_BESIDE_REFRESHES):
            if not self.list(parent, context).has(name):
                raise self.not_found(path)
            if known := self.known.fact(path):
                return known[0]
        raise Unavailable(f"{name} keeps being refreshed while it is looked up")

    def not_found(self, path: str) -> NotFound:
        return NotFound(f"{self.store.uri(ObjectRef(self.bucket, self._prefix + path))} does not exist")

    def _part_behind(self, path: str) -> str | None:
        part = unescape(split(path)[1])
        return self.known.part_behind(path) if part is None else part

    # Listings

    def list(self, path: str, context: RequestContext) -> Listing:
        """Asks the store, or joins a listing that is under way."""
        return self._calls.call(path, partial(self._list, path), context)

    def list_if_short(self, path: str, most_pages: int, context: RequestContext) -> bool:
        builder = self._builder(path, context)
        for page in islice(self.pages(builder.prefix, context=context), most_pages):
            builder.add_page(page)
            if page.last:
                builder.commit(self.known, path)
                return True
        return False

    def learn_page(self, path: str, start_after: str, context: RequestContext) -> None:
        """`start_after` is a key, or empty for the first page."""
        builder = self._builder(path, context)
        page = next(self.pages(builder.prefix, start_after=start_after, context=context))
        self._has_listed = True
        builder.add_page(page)
        if page.last and not start_after:
            builder.commit(self.known, path)
        else:
            self.known.folder(path).large = True
            self.known.learn_some(path, self._settled(builder, page, context), builder.since)

    def first_names(self, path: str, count: int, context: RequestContext) -> dict[str, bytes] | None:
        """The records of some, which are not learned. None if nothing lies below the path."""
        builder = self._builder(path, context)
        pages = self.pages(builder.prefix, page_size=count, context=context)
        page = next((page for page in pages if page.objects or page.prefixes), None)
        self.can_list = self._has_listed = True
        if page is None:
            return None
        builder.add_page(page)
        return builder.records if page.last else self._settled(builder, page, context)

    def is_in_order(self, page: Page, prefix: str, context: RequestContext) -> bool:
        pages = partial(self.pages, prefix, page_size=2, context=context)
        return self.order.holds(page, lambda after: pages(start_after=after))

    def note_denial(self, denial: AccessDenied) -> None:
        if isinstance(denial, BadCredentials):
            raise denial
        self.can_list = self._has_listed  # If LIST has worked before, only some prefixes are denied.

    def forget(self, path: str) -> None:
        self._calls.detach(partial(are_related, path))

    def _builder(self, path: str, context: RequestContext) -> FolderBuilder:
        since = self.known.clock()
        return FolderBuilder(self.prefix_of(path, context), since)

    def _list(self, path: str, context: RequestContext) -> Listing:
        builder = self._builder(path, context)
        try:
            for page in self.pages(builder.prefix, context=context):
                builder.add_page(page)
        except AccessDenied as denial:
            self.note_denial(denial)
            raise AccessDenied(
                f"{denial} To list without that permission, mount with a --manifest."
            ) from None
        self.can_list = self._has_listed = True
        return builder.commit(self.known, path)

    def _settled(self, builder: FolderBuilder, page: Page, context: RequestContext) -> dict[str, bytes]:
        """The names on one page of a longer listing that no other page can hide."""
        if self.is_in_order(page, builder.prefix, context):
            return builder.records if page.last else builder.settled_records(page.highest)
        return {name: record for name, record in builder.records.items() if is_folder(record)}
