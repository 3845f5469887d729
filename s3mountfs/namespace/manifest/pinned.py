"""A dataset as it was at one time. Unlike other manifests it shows nothing else, not even by name."""

import math
from collections.abc import Sequence

from s3mountfs.errors import NotFound
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.model import DEMAND, FOLDER, Entry, Fact, File, Listing, RequestContext
from s3mountfs.namespace.base import Namespace


class PinnedNamespace(Namespace):
    """The catalog has a version for every file, so this never asks the store."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    def lookup(self, path: str, context: RequestContext = DEMAND, to_read: bool = False) -> Entry:
        if file := self.peek(path):
            return file
        if self.catalog.is_folder(path):
            return FOLDER
        raise NotFound(f"{path} is not part of the dataset")

    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        if (listing := self.peek_list(path)) is None:
            raise NotFound(f"{path} is no folder of the dataset")
        return listing

    def peek(self, path: str, by_reader: bool = False) -> File | None:
        item = self.catalog.find(path)
        return File(item.ref, item.version) if item and item.ref and item.version else None

    def peek_list(self, path: str, even_expired: bool = False) -> Listing | None:
        return self.catalog.listing(path) if self.catalog.is_folder(path) else None

    def last_seen(self, path: str) -> tuple[Fact, float] | None:
        item = self.catalog.find(path)
        return (item.version or FOLDER, math.inf) if item else None

    def following(self, path: str, count: int) -> Sequence[str]:
        return self.catalog.following(path, count)
