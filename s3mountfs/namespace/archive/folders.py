"""Which folders are archives. Nothing here reads an archive."""

import logging
import threading
from typing import NamedTuple

from cachetools import LRUCache

from s3mountfs.archives.names import NameTest, archive_for, folder_for, is_archive_name
from s3mountfs.errors import AccessDenied, NotFound, printable
from s3mountfs.model import FOLDER, Entry, File, Listing, RequestContext, is_below, join, split
from s3mountfs.namespace.base import Namespace

log = logging.getLogger(__name__)

MAX_DOORS = 100_000
MAX_LISTED_NAMES = 500_000


class Place(NamedTuple):
    """A path at or below an archive's folder."""

    archive: str
    """The archive's path in the inner view."""
    member: str
    """The rest of the path; empty for the folder itself."""


class _Extended(NamedTuple):
    real: Listing
    shown: Listing


class Doors:
    """A door is the folder that appears beside an archive.

    Those in use are remembered, so that paths below them need no questions to the inner view. The
    kernel looks a door up again from time to time, and each of those lookups decides anew.
    """

    def __init__(self, inner: Namespace, through_names: bool = False) -> None:
        self._through_names = through_names
        self._inner = inner
        self._lock = threading.Lock()
        self._archives: dict[str, str] = {}
        self._extended: LRUCache[str, _Extended] = LRUCache(
            MAX_LISTED_NAMES, getsizeof=lambda entry: min(len(entry.shown.names) + 10, MAX_LISTED_NAMES // 2)
        )

    def recall(self, path: str) -> Place | None:
        """Where `path` leads, if it passes a remembered door."""
        end = len(path)
        while end > 0:
            if archive := self._archives.get(path[:end]):
                return Place(archive, path[end + 1 :])
            end = path.rfind("/", 0, end)
        return None

    def listed(self, path: str) -> Place | None:
        """Where `path` leads, if it is a door in a folder whose listing is at hand."""
        folder, name = split(path)
        listing = self._inner.peek_list(folder) if name else None
        archive = listing and archive_for(name, *_tests(listing))
        return self._remember(path, archive, path) if archive else None

    def search(self, path: str, context: RequestContext) -> Place | None:
        """Look for a door on the way to `path`, which the inner view does not have."""
        reached = ""
        for name in path.split("/") if path else ():
            folder, reached = reached, join(reached, name)
            if place := self.listed(reached):
                return Place(place.archive, path[len(reached) + 1 :])
            real = self._real(reached, context) if reached != path else None
            if real is FOLDER:
                continue
            if real and self._through_names and is_archive_name(name):
                return self._remember(reached, name, path)
            if archive := self._probe(folder, name, context, missing=path):
                return self._remember(reached, archive, path)
        return None

    def review(self, path: str, context: RequestContext) -> None:
        """If `path` is a door, decide anew: a real name may have come, or the archive may have gone."""
        if path not in self._archives or self.listed(path):
            return
        if archive := self._probe(*split(path), context):
            self._remember(path, archive, path)
        else:
            self.drop_below(path)

    def drop_below(self, path: str) -> None:
        with self._lock:
            self._archives = {door: file for door, file in self._archives.items() if not is_below(door, path)}

    def extend(self, path: str, real: Listing) -> Listing:
        """The folder's listing with a door beside each archive."""
        with self._lock:
            known = self._extended.get(path)
        if known and known.real is real:
            return known.shown
        exists, is_file = _tests(real)
        doors = set()
        for name in filter(is_archive_name, real.names):
            if name in real.folders:
                continue
            if door := folder_for(name, exists, is_file):
                doors.add(door)
            else:
                log.warning("%s is not shown as a folder: no name is free", printable(join(path, name)))
        shown = Listing(sorted([*real.names, *doors]), doors.union(real.folders)) if doors else real
        with self._lock:
            self._extended[path] = _Extended(real, shown)
        return shown

    def _remember(self, door: str, archive_name: str, path: str) -> Place:
        archive = join(split(door)[0], archive_name)
        with self._lock:
            self._archives[door] = archive
            if len(self._archives) > MAX_DOORS:
                del self._archives[next(iter(self._archives))]
        return Place(archive, path[len(door) + 1 :])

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
