"""A view that shows each tar and zip of another view as a folder too.

A path goes to the inner view unless it is known to lead into an archive. Only if the inner view lacks it is
an archive searched for along the way, so real names always win, and cost no more than without this view.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from cachetools import LRUCache

from s3mountfs.archives.formats.zip_member import ZipMember
from s3mountfs.archives.index import Index
from s3mountfs.archives.index_cache import PARALLEL_PREFETCHES, IndexCache
from s3mountfs.archives.names import is_zip_name
from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.errors import AccessDenied, NotFound, ObjectChanged, S3MountError
from s3mountfs.model import (
    DEMAND,
    FOLDER,
    Entry,
    Fact,
    File,
    Folder,
    Listing,
    RequestContext,
    join,
)
from s3mountfs.namespace.archive.folders import MAX_LISTED_NAMES, ArchiveFolders, ArchivePath
from s3mountfs.namespace.base import Discovery, Namespace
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
        indexes: IndexCache,
        *,
        root: str | None = None,
        through_names: bool = False,
    ) -> None:
        self.inner = inner
        self._cache = cache
        self._tasks = store.runtime.tasks
        self._root = root
        self._folders = ArchiveFolders(inner, through_names)
        self._indexes = indexes
        self._lock = threading.Lock()
        self._listings: LRUCache[tuple[File, str], Listing] = LRUCache(
            MAX_LISTED_NAMES, getsizeof=lambda listing: min(len(listing.names) + 10, MAX_LISTED_NAMES // 2)
        )

    def lookup(self, path: str, context: RequestContext = DEMAND, to_read: bool = False) -> Entry:
        if self._root is None and not to_read:
            self._folders.revalidate(path, context)
        outside, inside = (partial(way, to_read=to_read) for way in (self.inner.lookup, self._lookup_inside))
        return self._route(path, context, outside, inside)

    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        return self._route(path, context, self._list_outside, self._list_inside)

    def peek(self, path: str, by_reader: bool = False) -> File | None:
        target = self._recall(path)
        if target is None:
            return self.inner.peek(path, by_reader)
        opened = self._peek_archive(target)
        entry = opened and _entry(*opened, target.member)
        return entry if isinstance(entry, File) and not _needs_check(entry) else None

    def peek_list(self, path: str, even_expired: bool = False) -> Listing | None:
        target = self._recall(path)
        if target is None:
            if (real := self.inner.peek_list(path)) and real.names:
                return self._folders.extend(path, real)
            return self.inner.peek_list(path, even_expired) if even_expired else None
        opened = self._peek_archive(target)
        return opened and self._listing(*opened, target.member)

    def forget(self, path: str) -> None:
        target = self._recall(path)
        if target:
            self.inner.forget(target.archive)
        if self._root is None:
            self.inner.forget(path)
            self._folders.drop_below(path)

    def discovery(self, path: str) -> Discovery | None:
        return None if self._recall(path) else self.inner.discovery(path)

    def note_read(self) -> None:
        self.inner.note_read()

    def last_seen(self, path: str) -> tuple[Fact, float] | None:
        target = self._recall(path)
        return self.inner.last_seen(target.archive if target else path)

    def changed(self, path: str) -> Sequence[str]:
        target = self._recall(path)
        siblings = self.inner.changed(target.archive if target else path)
        return [*siblings, *self._folders.standing_for(set(siblings))]

    def following(self, path: str, count: int) -> Sequence[str]:
        return () if self._recall(path) else self.inner.following(path, count)

    def list_ahead(self, siblings: Sequence[str], context: RequestContext) -> None:
        targets = {path: self._locate(path) for path in siblings}
        if outside := [path for path, target in targets.items() if target is None]:
            self.inner.list_ahead(outside, context)
        inside = [target for target in targets.values() if target and not self._peek_archive(target)]
        shared = iter(inside)  # a list's iterator can serve several threads
        for _ in inside[1:PARALLEL_PREFETCHES]:
            self._tasks.submit(lambda: self._index_all(shared, context), context)
        self._index_all(shared, context)

    def is_inside(self, path: str) -> bool:
        """Whether the path leads through an archive that is in use. Takes no request."""
        return self._recall(path) is not None

    def _index_all(self, targets: Iterator[ArchivePath], context: RequestContext) -> None:
        for target in targets:
            if context.is_cancelled:
                return
            with suppress(S3MountError):  # a reader who gets there meets the failure for itself
                self._open_archive(target, context)

    def _recall(self, path: str) -> ArchivePath | None:
        return self._folders.recall(path) if self._root is None else ArchivePath(self._root, path)

    def _locate(self, path: str) -> ArchivePath | None:
        return self._recall(path) or self._folders.listed(path)

    def _route(
        self,
        path: str,
        context: RequestContext,
        outside: Callable[[str, RequestContext], T],
        inside: Callable[[ArchivePath, RequestContext], T],
    ) -> T:
        target = self._locate(path)
        if target is None:
            try:
                return outside(path, context)
            except (NotFound, AccessDenied):
                target = self._folders.search(path, context)
                if target is None:
                    raise
        try:
            return inside(target, context)
        except ObjectChanged:
            self.inner.changed(target.archive)
            return inside(target, context)

    def _list_outside(self, path: str, context: RequestContext) -> Listing:
        real = self.inner.list(path, context)
        if not real.names:
            self.inner.lookup(path, context)  # To S3, an archive folder is an empty prefix.
        return self._folders.extend(path, real)

    def _list_inside(self, target: ArchivePath, context: RequestContext) -> Listing:
        listing = self._listing(*self._open_archive(target, context), target.member)
        if listing is None:
            raise NotFound(f"{join(target.archive, target.member)} is not a folder")
        return listing

    def _lookup_inside(self, target: ArchivePath, context: RequestContext, to_read: bool) -> Entry:
        if not target.member:
            return FOLDER
        entry = _entry(*self._open_archive(target, context), target.member)
        if entry is None:
            raise NotFound(f"{target.archive} has no member {target.member}")
        if to_read and isinstance(entry, File) and entry.derived and _needs_check(entry):
            ref, version = entry.ref, entry.version
            entry.derived.open(lambda start, stop: self._cache.read(ref, version, start, stop))(0, 0)
        return entry

    def _open_archive(self, target: ArchivePath, context: RequestContext) -> tuple[File, Index]:
        archive = self.inner.peek(target.archive) or self.inner.lookup(target.archive, context, True)
        if not isinstance(archive, File):
            raise NotFound(f"{target.archive} is a folder, not an archive")
        return archive, self._indexes.get(archive, is_zip_name(target.archive), context)

    def _peek_archive(self, target: ArchivePath) -> tuple[File, Index] | None:
        archive = self.inner.peek(target.archive)
        index = archive and self._indexes.peek(archive)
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
