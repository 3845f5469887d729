"""Turns paths into speculative fetches, as fast as memory and the workers allow."""

import logging
from collections import deque
from functools import partial
from typing import NamedTuple, Protocol

from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.errors import S3MountError
from s3mountfs.model import KIB, File, Priority, RequestContext
from s3mountfs.namespace.base import Namespace
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)
_BACKLOG = 128
_STEP = 4 * REQUEST_SIZE


class PageCache(Protocol):
    @property
    def is_busy(self) -> bool: ...

    def offer(self, path: str, file: File, priority: Priority, is_being_fetched: bool) -> None: ...


class Supply(NamedTuple):
    """What look-ahead works with."""

    namespace: Namespace
    cache: ChunkCache
    store: Store
    pages: PageCache


class Feed:
    """Only the loop calls it. Threads add to its deques."""

    def __init__(self, supply: Supply, priority: Priority, *, cold: bool = False) -> None:
        """`cold` allows storage classes with retrieval fees."""
        self.paths: deque[str] = deque()
        self.depth: int | None = None
        """How much of each file to fetch, or None for all."""
        self.spent = 0
        """Bytes asked of the store, with an estimate for files whose size is not known yet."""
        self.mean_size = 128 * KIB
        self.context = RequestContext(priority)
        self._namespace, self._cache, self._store, self._pages = supply
        self._cold = cold
        self._files: deque[tuple[str, File, int]] = deque()
        """With the offset to go on from."""
        self._resolved: deque[tuple[str, File | None, int]] = deque()
        """With the estimate that was charged."""
        self._resolving = 0
        self.measured = 0
        """How many files `mean_size` rests on."""
        self._met_cold = False

    @property
    def idle(self) -> bool:
        return not (self.paths or self._files or self._resolving)

    @property
    def is_waiting(self) -> bool:
        """For work that it has started."""
        return self._resolving > 0 or self._pages.is_busy

    def advance(self, allowance: float = float("inf")) -> None:
        """Start what can be started without `spent` passing `allowance`."""
        self._collect()
        priority, scheduler, tasks = self.context.priority, self._store.scheduler, self._store.tasks
        while scheduler.backlog(priority) + tasks.backlog(priority) < _BACKLOG and not self._pages.is_busy:
            if self._files:
                if not self._fetch(allowance):
                    return
            elif not self.paths:
                return
            elif (file := self._namespace.peek(self.paths[0])) is not None:
                self._accept(self.paths.popleft(), file)
            elif not self._start_resolving(allowance):
                return

    def _accept(self, path: str, file: File) -> None:
        start, stop = file.span
        self.measured = min(self.measured + 1, 64)
        self.mean_size += (min(stop - start, self.depth or stop) - self.mean_size) // self.measured
        if self._cold or not file.version.cold:
            self._files.append((path, file, start))

    def _fetch(self, allowance: float) -> bool:
        path, file, start = self._files[0]
        first, last = file.span
        last = min(last, first + self.depth) if self.depth else last
        stop = min(last, start + _STEP)
        missing = self._cache.missing(file.ref, file.version, start, stop)
        sizes = [key.stop - key.start for key in missing]
        if missing and self.spent + sum(sizes) > allowance:
            return False
        started = self._cache.fetch_ahead(missing, file.version, self.context)
        self.spent += sum(sizes[:started])
        reached = stop if started == len(missing) else max(start, missing[started].start)
        self._files.popleft()
        if reached < last:
            self._files.appendleft((path, file, reached))
        elif last == file.span[1]:
            self._pages.offer(path, file, self.context.priority, bool(missing))
        return reached == stop

    def _start_resolving(self, allowance: float) -> bool:
        """Resolving may fetch the first chunk before anything is known, the storage class included."""
        if self._met_cold:
            self.paths.clear()
            return False
        estimate = min(self.mean_size, self._cache.chunk_size)
        if self.spent + estimate > allowance or self._resolving > 4 + 8 * self.measured:
            return False
        if not self._cache.memory.make_room(self._cache.chunk_size, self.context.priority):
            return False
        self.spent += estimate
        self._resolving += 1
        context = self.context.child()
        self._store.tasks.start(partial(self._resolve, self.paths.popleft(), context, estimate), context)
        return True

    def _resolve(self, path: str, context: RequestContext, estimate: int) -> None:
        entry = None
        try:
            entry = self._namespace.resolve(path, context)
        except S3MountError as error:
            log.debug("not fetching %s ahead: %s", path, error)
        finally:
            self._resolved.append((path, entry if isinstance(entry, File) else None, estimate))

    def _collect(self) -> None:
        while self._resolved:
            path, file, estimate = self._resolved.popleft()
            self._resolving -= 1
            if file is not None:
                start, stop = file.span
                fetched = not self._cache.missing(file.ref, file.version, start, start + 1)
                self.spent += min(stop - start, self._cache.chunk_size) * fetched - estimate
                self._met_cold |= fetched and file.version.cold and not self._cold
                self._accept(path, file)
