"""Turns keys into names. This is where a folder hides a file, and where keys that Linux cannot show end."""

import logging
import threading

from cachetools import LRUCache, cached

from s3mountfs.model import FOLDER, Listing, Version, is_hadoop_marker, is_valid_name
from s3mountfs.namespace.known import record_of
from s3mountfs.store.listing.page import Page

log = logging.getLogger(__name__)


class FolderBuilder:
    """Collects the names directly below one prefix."""

    def __init__(self, prefix: str, since: float) -> None:
        self.records: dict[str, bytes] = {}
        self._folders: set[str] = set()
        self._prefix = prefix
        self._since = since

    def add_page(self, page: Page) -> None:
        skip = len(self._prefix)
        for key, version in page.objects:
            name, slash, _ = key[skip:].partition("/")
            if slash:  # Some stores list a folder's marker among the objects.
                self.add_folder(name)
            else:
                self.add_file(name, version)
        for prefix in page.prefixes:
            if prefix != self._prefix:
                self.add_folder(prefix[skip:].partition("/")[0])

    def add_file(self, name: str, version: Version) -> None:
        if not is_valid_name(name):
            if name:  # An empty name is the folder's own marker.
                _warn_skipped(self._prefix + name)
        elif name not in self._folders and not is_hadoop_marker(name, version.size):
            self.records[name] = record_of(version, self._since)

    def add_folder(self, name: str) -> bool:
        if not is_valid_name(name):
            _warn_skipped(f"{self._prefix}{name}/")
            return False
        if name not in self._folders:
            self._folders.add(name)
            self.records[name] = record_of(FOLDER, self._since)
        return True

    def settled_records(self, highest: str) -> dict[str, bytes]:
        """Of a partial listing that reached `highest`, the names that no folder on a later page can hide."""
        reached = highest[len(self._prefix) :]
        return {name: record for name, record in self.records.items() if name + "/" <= reached}

    def listing(self) -> Listing:
        return Listing(sorted(self.records), self._folders)


@cached(LRUCache(1024), lock=threading.Lock())
def _warn_skipped(key: str) -> None:
    log.warning("skipping the key %r: a name cannot be empty, '.', '..' or over 255 bytes long", key)
