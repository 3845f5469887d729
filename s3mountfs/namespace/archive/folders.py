"""Which folders stand for archives. Nothing here reads an archive.

An archive folder, such as `shard` beside `shard.tar`, does not exist in the inner view. It is found in its
parent's listing if that is at hand, and otherwise by looking up each name that its archive could have.
"""

import logging
import threading
from collections.abc import Collection
from typing import NamedTuple

from cachetools import LRUCache

from s3mountfs.archives.names import NameTest, archive_for, folder_for, is_archive_name
from s3mountfs.errors import AccessDenied, NotFound, printable
from s3mountfs.model import FOLDER, Entry, File, Listing, RequestContext, is_below, join, split
from s3mountfs.namespace.base import Namespace

log = logging.getLogger(__name__)

MAX_FOLDERS = 100_000
MAX_LISTED_NAMES = 500_000


class ArchivePath(NamedTuple):
    """A path at or below an archive's folder."""

    archive: str
    """The archive's path in the inner view."""
    member: str
    """The rest of the path; empty for the folder itself."""


class _Extended(NamedTuple):
    real: Listing
    shown: Listing


class ArchiveFolders:
    """Remembers those in use, so that paths below them need no questions to the inner view.

    The kernel looks each of them up again from time to time, and each of those lookups decides anew.
    """

    def __init__(self, inner: Namespace, through_names: bool = False) -> None:
        self._through_names = through_names
        self._inner = inner
        self._lock = threading.Lock()
        self._archives: dict[str, str] = {}
        self._extended: LRUCache[str, _Extended] = LRUCache(
            MAX_LISTED_NAMES, getsizeof=lambda entry: min(len(entry.shown.names) + 10, MAX_LISTED_NAMES // 2)
        )

    def recall(self, path: str) -> ArchivePath | None:
        """Where `path` leads, if it passes a remembered archive folder."""
        end = len(path)
        while end > 0:
            if archive := self._archives.get(path[:end]):
                return ArchivePath(archive, path[end + 1 :])
            end = path.rfind("/", 0, end)
        return None

    def listed(self, path: str) -> ArchivePath | None:
        """Where `path` leads, if it is an archive folder whose parent's listing is at hand."""
        folder, name = split(path)
        listing = self._inner.peek_list(folder) if name else None
        archive = listing and archive_for(name, *_tests(listing))
        return self._remember(path, archive, path) if archive else None

    def search(self, path: str, context: RequestContext) -> ArchivePath | None:
        """Look for an archive folder on the way to `path`, which the inner view does not have."""
        reached = ""
        for name in path.split("/") if path else ():
            folder, reached = reached, join(reached, name)
            if target := self.listed(reached):
                return ArchivePath(target.archive, path[len(reached) + 1 :])
            real = self._real(reached, context) if reached != path else None
            if real is FOLDER:
                continue
            if real and self._through_names and is_archive_name(name):
                return self._remember(reached, name, path)
            if archive := self._probe(folder, name, context, missing=path):
                return self._remember(reached, archive, path)
        return None

    def revalidate(self, path: str, context: RequestContext) -> None:
        """Decide anew on an archive folder: a real name may have come, or the archive may have gone."""
        if path not in self._archives or self.listed(path):
            return
        if archive := self._probe(*split(path), context):
            self._remember(path, archive, path)
        else:
            self.drop_below(path)

    def standing_for(self, archives: Collection[str]) -> list[str]:
        """The remembered folders of these."""
        with self._lock:
            return [folder for folder, archive in self._archives.items() if archive in archives]

    def drop_below(self, path: str) -> None:
        with self._lock:
            self._archives = {
                folder: file for folder, file in self._archives.items() if not is_below(folder, path)
            }

    def extend(self, path: str, real: Listing) -> Listing:
        """The folder's listing with a folder beside each archive."""
        with self._lock:
            known = self._extended.get(path)
        if known and known.real is real:
            return known.shown
        exists, is_file = _tests(real)
        added = set()
        for name in filter(is_archive_name, real.names):
            if name in real.folders:
                continue
            if folder := folder_for(name, exists, is_file):
                added.add(folder)
            else:
                log.warning("%s is not shown as a folder: no name is free", printable(join(path, name)))
        shown = Listing(sorted([*real.names, *added]), added.union(real.folders)) if added else real
        with self._lock:
            self._extended[path] = _Extended(real, shown)
        return shown

    def _remember(self, folder: str, archive_name: str, path: str) -> ArchivePath:
        archive = join(split(folder)[0], archive_name)
        with self._lock:
            self._archives[folder] = archive
            if len(self._archives) > MAX_FOLDERS:
                del self._archives[next(iter(self._archives))]
        return ArchivePath(archive, path[len(folder) + 1 :])

    def _probe(
        self, folder: str, name: str, context: RequestContext, missing: str | None = None
    ) -> str | None:
        def real(sibling: str) -> Entry | None:
            path = join(folder, sibling)
            return None if path == missing else self._real(path, context)

        return archive_for(name, lambda n: real(n) is not None, lambda n: isinstance(real(n), File))

    def _real(self, path: str, context: RequestContext) -> Entry | None:
        try:
            return self._inner.lookup(path, context)
        except (NotFound, AccessDenied):  # without the right to list, the store denies what is missing
            return None


def _tests(listing: Listing) -> tuple[NameTest, NameTest]:
    return listing.has, lambda name: listing.has(name) and name not in listing.folders
