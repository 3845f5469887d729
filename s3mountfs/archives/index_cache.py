"""Gets an archive's index: from memory, from disk, or by reading the archive once.

A tar has no directory, so indexing one may download all of it. Look-ahead therefore indexes only a few
archives at a time, gives up once the reader has stopped, and leaves alone those with a retrieval fee.
"""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from cachetools import LRUCache

from s3mountfs.archives.entries import Item
from s3mountfs.archives.formats.tar import tar_items
from s3mountfs.archives.formats.zip import zip_items
from s3mountfs.archives.index import Index, pack
from s3mountfs.archives.index_store import IndexStore
from s3mountfs.archives.tree import Tree
from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.cache.object_file import open_object
from s3mountfs.errors import ArchiveError, printable
from s3mountfs.ipc.child import release_free_memory
from s3mountfs.model import KIB, MIB, File, ObjectRef, Priority, RequestContext
from s3mountfs.store.failures import Cancelled
from s3mountfs.store.runtime.shared_calls import SharedCalls
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)

MEMORY_LIMIT = 128 * MIB
OVERHEAD = 2 * KIB
_LARGE_INDEX = MIB
"""Building an index takes ten times its size, so above this the freed memory is given back."""
PARALLEL_PREFETCHES = 8
READER_GONE_AFTER = 3.0

Identity = tuple[ObjectRef, str, int]


class IndexCache:
    def __init__(
        self, cache: BlockingCache, store: Store, directory: Path | None, encoding: str | None = None
    ) -> None:
        self._cache = cache
        self._store = store
        self._encoding = encoding
        self._index_store = IndexStore(directory, store.cache_name, encoding) if directory else None
        self._calls: SharedCalls[Identity, Index | str] = SharedCalls(store.runtime.tasks)
        self._prefetches = threading.Semaphore(PARALLEL_PREFETCHES)
        self._lock = threading.Lock()
        self._known: LRUCache[Identity, Index | str] = LRUCache(MEMORY_LIMIT, getsizeof=_weight)
        """An index, or why there can be none."""
        self._latest: tuple[File, Index] | None = None
        """Spares a scan the lock and the LRU for each member."""
        self._reader_seen_at = 0.0

    def peek(self, archive: File) -> Index | None:
        if (latest := self._latest) and latest[0] == archive:
            return latest[1]
        if not isinstance(known := self._recall(archive), Index):
            return None
        self._latest = archive, known
        return known

    def get(self, archive: File, is_zip: bool, context: RequestContext) -> Index:
        in_demand = context.priority is Priority.DEMAND
        if in_demand:
            self._reader_seen_at = time.monotonic()
        known = self._recall(archive)
        if known is None:
            load = partial(self._load, archive, is_zip, time.monotonic())
            with nullcontext() if in_demand else self._prefetches:
                known = self._calls.call(_identity(archive), load, context)
        if isinstance(known, str):
            raise ArchiveError(f"{self._name(archive)}: {known}")
        return known

    def _name(self, archive: File) -> str:
        return printable(self._store.uri(archive.ref))

    def _recall(self, archive: File) -> Index | str | None:
        with self._lock:
            return self._known.get(_identity(archive))

    def _load(self, archive: File, is_zip: bool, asked_at: float, context: RequestContext) -> Index | str:
        if known := self._recall(archive):
            return known
        try:
            known = self._stored(archive, is_zip, context) or Index(
                _identity(archive), self._build(archive, is_zip, asked_at, context)
            )
            if known.warning:
                log.warning("%s: %s", self._name(archive), known.warning)
        except ArchiveError as error:
            known = str(error)
        with self._lock:
            self._known[_identity(archive)] = known
        return known

    def _stored(self, archive: File, is_zip: bool, context: RequestContext) -> Index | None:
        packed = self._index_store and self._index_store.load(archive)
        if not packed or not self._cache.may_read(archive.ref, archive.version, context):
            return None
        index = Index(_identity(archive), packed)
        return None if index.may_lack_members or (is_zip and index.may_have_cut_a_character()) else index

    def _build(self, archive: File, is_zip: bool, asked_at: float, context: RequestContext) -> bytes:
        if context.priority is not Priority.DEMAND:
            archive = self._store.storage_classes.sample(archive, context)

        def while_wanted(items: Iterable[tuple[str, Item]]) -> Iterator[tuple[str, Item]]:
            self._check_wanted(archive, asked_at, context)
            for item in items:
                yield item
                self._check_wanted(archive, asked_at, context)

        with open_object(self._cache, archive.ref, archive.version, sequential=not is_zip) as file:
            items = (zip_items if is_zip else tar_items)(file, archive.size, self._encoding)
            packed = pack(Tree(while_wanted(items)))
        if len(packed) > _LARGE_INDEX:
            release_free_memory()
        if self._index_store:
            self._cache.note_derived(archive.ref, archive.version)
            self._index_store.save(archive, packed)
        return packed

    def _check_wanted(self, archive: File, asked_at: float, context: RequestContext) -> None:
        now = time.monotonic()
        if context.priority is Priority.DEMAND:
            self._reader_seen_at = now
            return
        idle = now - max(asked_at, self._reader_seen_at)
        if context.is_cancelled or (context.priority is Priority.AHEAD and idle > READER_GONE_AFTER):
            raise Cancelled(f"the index of {self._name(archive)} is no longer wanted")
        if archive.version.cold:
            raise Cancelled(f"{self._name(archive)} has a retrieval fee, so it is not indexed on a guess")


def _identity(archive: File) -> Identity:
    return archive.ref, archive.version.etag, archive.version.size


def _weight(known: Index | str) -> int:
    """Capped, so that one huge index is kept rather than loaded again for every member."""
    return min(OVERHEAD + (known.size if isinstance(known, Index) else 0), MEMORY_LIMIT // 2)
