"""Get an archive's index: from memory, from disk, or by reading the archive once."""

import logging
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import LRUCache

from s3mountfs.archives.entries import Item
from s3mountfs.archives.index import Index, pack
from s3mountfs.archives.shelf import Shelf
from s3mountfs.archives.tar import tar_items
from s3mountfs.archives.tree import Tree
from s3mountfs.archives.zip import zip_items
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.object_file import open_object
from s3mountfs.errors import ArchiveError, printable
from s3mountfs.model import KIB, MIB, Errand, File, ObjectRef, Priority
from s3mountfs.store.failures import Cancelled

log = logging.getLogger(__name__)

MEMORY_LIMIT = 128 * MIB
OVERHEAD = 2 * KIB

Identity = tuple[ObjectRef, str, int]


@dataclass(slots=True)
class _Demand:
    """Those who want one index. Whoever holds the lock builds it, and the others find it ready."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    errands: list[Errand] = field(default_factory=list)


class Library:
    def __init__(self, cache: ChunkCache, directory: Path | None) -> None:
        self._cache = cache
        self._shelf = Shelf(directory) if directory else None
        self._lock = threading.Lock()
        self._demands: dict[Identity, _Demand] = {}
        self._known: LRUCache[Identity, Index | str] = LRUCache(MEMORY_LIMIT, getsizeof=_weight)
        """An index, or why there can be none."""

    def peek(self, archive: File) -> Index | None:
        known = self._recall(_identity(archive))
        return known if isinstance(known, Index) else None

    def get(self, archive: File, is_zip: bool, errand: Errand) -> Index:
        known = self._recall(_identity(archive)) or self._obtain(archive, is_zip, errand)
        if isinstance(known, str):
            raise ArchiveError(f"{printable(str(archive.ref))}: {known}")
        return known

    def _recall(self, identity: Identity) -> Index | str | None:
        with self._lock:
            return self._known.get(identity)

    def _obtain(self, archive: File, is_zip: bool, errand: Errand) -> Index | str:
        identity = _identity(archive)
        with self._lock:
            demand = self._demands.setdefault(identity, _Demand())
            demand.errands.append(errand)
        try:
            with demand.lock:
                known = self._recall(identity) or self._load(archive, is_zip, demand)
                with self._lock:
                    self._known[identity] = known
                return known
        finally:
            with self._lock:
                demand.errands.remove(errand)
                if not demand.errands:
                    del self._demands[identity]

    def _load(self, archive: File, is_zip: bool, demand: _Demand) -> Index | str:
        packed = self._shelf.load(archive) if self._shelf else None
        if packed is None:
            try:
                packed = self._build(archive, is_zip, demand)
            except ArchiveError as error:
                return str(error)
            if self._shelf:
                self._shelf.save(archive, packed)
        index = Index(_identity(archive), packed)
        if index.warning:
            log.warning("%s: %s", printable(str(archive.ref)), index.warning)
        return index

    def _build(self, archive: File, is_zip: bool, demand: _Demand) -> bytes:
        if archive.version.cold and all(errand.priority != Priority.DEMAND for errand in demand.errands):
            raise Cancelled("an archive with a retrieval fee is not indexed on a guess")
        with open_object(self._cache, archive.ref, archive.version, sequential=not is_zip) as file:
            items = (zip_items if is_zip else tar_items)(file, archive.size)
            return pack(Tree(_while_wanted(items, demand)))


def _while_wanted(items: Iterable[tuple[str, Item]], demand: _Demand) -> Iterator[tuple[str, Item]]:
    for item in items:
        if all(errand.is_cancelled for errand in demand.errands):
            raise Cancelled("nobody needs this archive's index any more")
        yield item


def _identity(archive: File) -> Identity:
    return archive.ref, archive.version.etag, archive.version.size


def _weight(known: Index | str) -> int:
    """Capped, so that one huge index is kept rather than loaded again for every member."""
    return min(OVERHEAD + (known.size if isinstance(known, Index) else 0), MEMORY_LIMIT // 2)
