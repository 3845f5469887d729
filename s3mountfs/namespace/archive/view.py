"""A view that shows each tar and zip of another view as a folder too."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from cachetools import LRUCache

from s3mountfs.archives.formats.zip_member import ZipMember
from s3mountfs.archives.index import Index
from s3mountfs.archives.index_cache import PARALLEL_GUESSES, Library
from s3mountfs.archives.names import is_zip_name
from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.errors import AccessDenied, NotFound, ObjectChanged, S3MountError
from s3mountfs.model import (
    DEMAND,
    FOLDER,
    Entry,
    File,
    Folder,
    Listing,
    ObjectRef,
    RequestContext,
    Version,
    join,
)
from s3mountfs.namespace.archive.folders import MAX_LISTED_NAMES, Doors, Place
from s3mountfs.namespace.base import Namespace
from s3mountfs.store.store import Store

T = TypeVar("T")


class ArchiveNamespace(Namespace):
    """With `root`, the view is that one archive of `inner` and nothing else.

    With `through_names`, a path may also lead through the archive's own name, as in `images.zip/a.jpg`.
    """

    def __init__(
        self,
        inner: Namespace,
        cache: BlockingCache,
        store: Store,
        state_dir: Path | None,
        *,
        root: str | None = None,
        encoding: str | None = None,
        through_names: bool = False,
    ) -> None:
        self._inner = inner
        self._cache = cache
        self._tasks = store.tasks
        self._root = root
        self._doors = Doors(inner, through_names)
        self._library = Library(cache, store, state_dir, encoding)
        self._lock = threading.Lock()
        self._listings: LRUCache[tuple[File, str], Listing] = LRUCache(
            MAX_LISTED_NAMES, getsizeof=lambda listing: min(len(listing.names) + 10, MAX_LISTED_NAMES // 2)
        )

    def lookup(self, path: str, context: RequestContext = DEMAND) -> Entry:
        if self._root is None:
            self._doors.review(path, context)
        return self._route(path, context, self._inner.lookup, self._lookup_inside)

    def resolve(self, path: str, context: RequestContext = DEMAND) -> Entry:
        return self._route(path, context, self._inner.resolve, self._resolve_inside)

    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        return self._route(path, context, self._list_outside, self._list_inside)

    def peek(self, path: str) -> File | None:
        place = self._recall(path)
        if place is None:
            return self._inner.peek(path)
        opened = self._peek_archive(place)
        entry = opened and _entry(*opened, place.member)
        return entry if isinstance(entry, File) and not _needs_check(entry) else None

    def peek_list(self, path: str) -> Listing | None:
        place = self._recall(path)
        if place is None:
            real = self._inner.peek_list(path)
            return self._doors.extend(path, real) if real and real.names else None
        opened = self._peek_archive(place)
        return opened and self._listing(*opened, place.member)

    def last_list(self, path: str) -> Listing | None:
        return self.peek_list(path) or (None if self._recall(path) else self._inner.last_list(path))

    def forget(self, path: str) -> None:
        place = self._recall(path)
        if place:
            self._inner.forget(place.archive)
        if self._root is None:
            self._inner.forget(path)
            self._doors.drop_below(path)

    def lookup_known(self, path: str) -> File | None:
        return self.peek(path) if self._recall(path) else self._inner.lookup_known(path)

    def undiscovered(self, path: str) -> ObjectRef | None:
        return None if self._recall(path) else self._inner.undiscovered(path)

    def discovered(self, path: str, version: Version, since: float) -> None:
        self._inner.discovered(path, version, since)

    def note_read(self) -> None:
        self._inner.note_read()

    def changed(self, path: str) -> None:
        place = self._recall(path)
        self._inner.changed(place.archive if place else path)

    def following(self, path: str, count: int) -> Sequence[str]:
        return () if self._recall(path) else self._inner.following(path, count)

    def list_ahead(self, siblings: Sequence[str], context: RequestContext) -> None:
        places = {path: self._place(path) for path in siblings}
        if outside := [path for path, place in places.items() if place is None]:
            self._inner.list_ahead(outside, context)
        inside = [place for place in places.values() if place and not self._peek_archive(place)]
        shared = iter(inside)  # a list's iterator can serve several threads
        for _ in inside[1:PARALLEL_GUESSES]:
            self._tasks.submit(lambda: self._index_all(shared, context), context)
        self._index_all(shared, context)

    def is_inside(self, path: str) -> bool:
        """Whether the path leads through an archive that is in use. Takes no request."""
        return self._recall(path) is not None

    def _index_all(self, places: Iterator[Place], context: RequestContext) -> None:
        for place in places:
            if context.is_cancelled:
                return
            with suppress(S3MountError):  # a reader who gets there meets the failure for itself
                self._open_archive(place, context)

    def _recall(self, path: str) -> Place | None:
        return self._doors.recall(path) if self._root is None else Place(self._root, path)

    def _place(self, path: str) -> Place | None:
        return self._recall(path) or self._doors.listed(path)

    def _route(
        self,
        path: str,
        context: RequestContext,
        outside: Callable[[str, RequestContext], T],
        inside: Callable[[Place, RequestContext], T],
    ) -> T:
        place = self._place(path)
        if place is None:
            try:
                return outside(path, context)
            except (NotFound, AccessDenied):
                place = self._doors.search(path, context)
                if place is None:
                    raise
        try:
            return inside(place, context)
        except ObjectChanged:
            self._inner.changed(place.archive)
            return inside(place, context)

    def _list_outside(self, path: str, context: RequestContext) -> Listing:
        real = self._inner.list(path, context)
        if not real.names:
            self._inner.lookup(path, context)  # to S3, a door that we have forgotten is an empty prefix
        return self._doors.extend(path, real)

    def _list_inside(self, place: Place, context: RequestContext) -> Listing:
        listing = self._listing(*self._open_archive(place, context), place.member)
        if listing is None:
            raise NotFound(f"{join(place.archive, place.member)} is not a folder")
        return listing

    def _lookup_inside(self, place: Place, context: RequestContext) -> Entry:
        if not place.member:
            return FOLDER
        entry = _entry(*self._open_archive(place, context), place.member)
        if entry is None:
            raise NotFound(f"{place.archive} has no member {place.member}")
        return entry

    def _resolve_inside(self, place: Place, context: RequestContext) -> Entry:
        entry = self._lookup_inside(place, context)
        if isinstance(entry, File) and entry.derived and _needs_check(entry):
            ref, version = entry.ref, entry.version
            entry.derived.open(lambda start, stop: self._cache.read(ref, version, start, stop))(0, 0)
        return entry

    def _open_archive(self, place: Place, context: RequestContext) -> tuple[File, Index]:
        archive = self._inner.peek(place.archive) or self._inner.resolve(place.archive, context)
        if not isinstance(archive, File):
            raise NotFound(f"{place.archive} is a folder, not an archive")
        return archive, self._library.get(archive, is_zip_name(place.archive), context)

    def _peek_archive(self, place: Place) -> tuple[File, Index] | None:
        archive = self._inner.peek(place.archive)
        index = archive and self._library.peek(archive)
        return (archive, index) if archive and index else None

    def _listing(self, archive: File, index: Index, folder: str) -> Listing | None:
        with self._lock:
            listing = self._listings.get((archive, folder))
        if listing is None and (listing := index.list(folder)):
            with self._lock:
                self._listings[archive, folder] = listing
        return listing


def _entry(archive: File, index: Index, member: str) -> Entry | None:
    found = index.lookup(member)
    return found if found is None or isinstance(found, Folder) else File(archive.ref, archive.version, found)


def _needs_check(file: File) -> bool:
    return isinstance(file.derived, ZipMember) and file.derived.doubtfully_empty
