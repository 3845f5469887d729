"""Where each size takes a HEAD, sends those ahead of a reader that stats files in order."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from s3mountfs.errors import S3MountError
from s3mountfs.manifests.catalog.reader import NO_RANK, Catalog, CatalogItem
from s3mountfs.model import Priority, RequestContext
from s3mountfs.namespace.manifest.versions import ManifestVersions
from s3mountfs.store.runtime.tasks import TaskPool

_STEPS_TO_DETECT = 3
_LONGEST_STEP = 8
"""A reader may skip some: the other files of a row, or those of the other workers."""
_WIDEST_WINDOW = 128
_MOST_READERS = 64
_IDLE_SECONDS = 2.0


class SequenceDetector:
    """Follows readers along one order. Not thread-safe."""

    def __init__(self, paths: Callable[[int, int], Iterable[str]]) -> None:
        self.paths = paths
        self._readers: dict[int, tuple[int, int]] = {}
        """By the position that each was last at: its steps so far, and the position asked up to."""

    def step(self, position: int) -> range:
        """The positions to ask about, now that a reader is at this one."""
        if position in self._readers:
            return range(0)
        behind = next(
            (each for each in range(position - 1, position - 1 - _LONGEST_STEP, -1) if each in self._readers),
            None,
        )
        steps, asked_to = (0, 0) if behind is None else self._readers.pop(behind)
        steps += 1
        reach = min(4 * steps, _WIDEST_WINDOW) if steps >= _STEPS_TO_DETECT else 0
        wanted = range(max(asked_to, position + 1), position + 1 + reach)
        self._readers[position] = steps, max(asked_to, wanted.stop)
        if len(self._readers) > _MOST_READERS:
            del self._readers[next(iter(self._readers))]
        return wanted


class StatAhead:
    def __init__(self, catalog: Catalog, versions: ManifestVersions, tasks: TaskPool) -> None:
        self._catalog, self._versions, self._tasks = catalog, versions, tasks
        self._lock = threading.Lock()
        self._by_name = SequenceDetector(catalog.paths_by_position)
        self._by_row = SequenceDetector(catalog.paths_by_rank)
        self._noted_at = 0.0
        self._resumes_at = 0.0

    def note(self, item: CatalogItem) -> None:
        """A reader stats this file."""
        self._noted_at = time.monotonic()
        # With HEADs in front, look-ahead's GETs would never learn a size, and so never pause them.
        if self._noted_at < self._resumes_at or self._versions.are_stats_followed_by_reads:
            return
        with self._lock:
            by_name = self._by_name.step(item.position)
            by_row = range(0) if item.rank == NO_RANK else self._by_row.step(item.rank)
        for detector, positions in ((self._by_name, by_name), (self._by_row, by_row)):
            for path in detector.paths(positions.start, positions.stop) if positions else ():
                context = RequestContext(Priority.AHEAD)
                self._tasks.start(partial(self._stat, path, context), context)

    def pause(self) -> None:
        """Data is being fetched ahead. Those GETs bring the sizes, so HEADs would double the requests."""
        self._resumes_at = time.monotonic() + _IDLE_SECONDS

    def _stat(self, path: str, context: RequestContext) -> None:
        now = time.monotonic()
        if now < self._resumes_at or now - self._noted_at > _IDLE_SECONDS:
            return
        with suppress(S3MountError):  # The reader will meet the failure itself, if it comes this far.
            item = self._catalog.find(path)
            if item and item.ref and not item.version and self._versions.takes_a_request_each(item.ref):
                self._versions.lookup(path, item.ref, context)
