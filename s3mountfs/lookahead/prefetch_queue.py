"""Turns paths into speculative fetches, as fast as memory and the scheduler allow.

A file is queued, under way, fetched or given up. One whose failure may pass is queued again.
"""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol

from s3mountfs.cache.batches import Member
from s3mountfs.cache.chunk import BLOCK_SIZE, REQUEST_SIZE, ChunkKey
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.fetch import Fetch
from s3mountfs.cache.messages import Outcome
from s3mountfs.cache.table import OVERHEAD
from s3mountfs.errors import S3MountError, Unavailable
from s3mountfs.lookahead.failures import Failures
from s3mountfs.model import KIB, File, ObjectRef, Priority, RequestContext, Version, new_tuple
from s3mountfs.namespace.base import Discovery, Namespace
from s3mountfs.store.http.replies import is_real_etag
from s3mountfs.store.http.transport import LARGEST_SMALL_BODY
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)
_BACKLOG = 48
_MOST_RESOLVING = 256
_STEP = 4 * REQUEST_SIZE


PushedFile = tuple[int, int, Callable[[int], None] | None]
"""Its size. For one of a fill that is on the disk, also its chunk's hash, and whom to tell of its open."""


class PageCache(Protocol):
    @property
    def is_busy(self) -> bool: ...

    def claim(self, path: str, file: File, key: ChunkKey, is_bulk: bool) -> tuple[int, bool]: ...

    def settle(self, node: int, pushed: PushedFile | None) -> None: ...

    def offer(self, path: str, file: File, is_bulk: bool) -> None: ...


class PrefetchDependencies(NamedTuple):
    """What look-ahead works with."""

    namespace: Namespace
    cache: ChunkCache
    store: Store
    pages: PageCache


def is_small_member(file: File, chunk_size: int) -> bool:
    """Whether it is a small part of the chunks that hold it."""
    start, stop = file.span
    return file.derived is not None and stop - start <= chunk_size < file.version.size


class PrefetchQueue:
    """Only the loop calls it. Threads add to its deques."""

    def __init__(
        self,
        dependencies: PrefetchDependencies,
        priority: Priority,
        wake: Callable[[], None],
        *,
        is_announced: bool = False,
        on_read: Callable[[int], None] | None = None,
    ) -> None:
        """What `is_announced` is fetched in spite of retrieval fees, and without an archive's other members.

        `on_read` hears the size of each pushed file that is opened, in place of the engine.
        """
        self.paths: deque[str] = deque()
        self.depth: int | None = None
        """How much of each file to fetch, or None for all."""
        self.largest: float = float("inf")
        """Larger files are left out."""
        self.failures = Failures(dependencies.store.runtime, wake)
        self.fetched = 0
        """Files that have been fetched or found cached."""
        self.spent = 0
        """Bytes asked of the store, with an estimate for files whose size is not known yet."""
        self.mean_size = 128 * KIB
        self.context = RequestContext(priority)
        self._namespace, self._cache, self._store, self._pages = dependencies
        self._is_announced, self._on_read = is_announced, on_read
        self._files: deque[tuple[str, File, int]] = deque()
        """The files to fetch, each with the offset to go on from."""
        self._resolved: deque[tuple[str, File | Exception | None, int]] = deque()
        """The lookups that have ended, each with the estimate that was added to `spent`."""
        self._resolving = 0
        self.measured = 0
        """How many files `mean_size` rests on."""
        self._met_cold = False
        self._latest: tuple[ObjectRef | None, int] = None, 0
        """Where the latest range ended."""
        self._batched = self._awaited = 0
        self._is_closed = False

    @property
    def idle(self) -> bool:
        return not (self.paths or self._files or self._resolving)

    @property
    def is_finished(self) -> bool:
        """Nothing is under way that could still fail."""
        return self.idle and not (self._batched or self._awaited)

    @property
    def is_waiting(self) -> bool:
        """Whether work that it has started is still under way."""
        return self._resolving > 0 or self._batched > 0 or self._awaited > 0 or self._pages.is_busy

    @property
    def is_paused(self) -> bool:
        return self.failures.is_paused

    def close(self) -> None:
        self.paths.clear()
        self._files.clear()
        self._is_closed = True

    def advance(self, allowance: float = float("inf")) -> None:
        """Start what can be started without `spent` passing `allowance`."""
        self._collect()
        if self.is_paused:
            return
        scheduler, tasks = self._store.runtime.scheduler, self._store.runtime.tasks
        priority, is_blind = self.context.priority, self.context.is_blind
        most = min(_BACKLOG, scheduler.limiter.share(priority, is_blind))
        while (
            scheduler.backlog(priority, is_blind) + tasks.backlog(priority) < most and not self._pages.is_busy
        ):
            if self._files:
                if not self._fetch(allowance):
                    return
            elif not self.paths or not self._take_paths(allowance):
                return

    def member_left(self, member: Member, outcome: Outcome, is_pushed: bool) -> None:
        key, file, path, node, _ = member
        self._batched -= 1
        if outcome not in ("failed", "running"):
            self.fetched += 1
        elif not self._await(path, file, 0, key[3]):
            # It was never sent: a reader took it, or the store is down.
            if self._store.runtime.scheduler.is_failing:
                self._retry(path, Unavailable(), key[3])
            else:
                self.fetched += 1
        if outcome == "cached":
            self.spent -= key[3]
        if node:
            tell = self._on_read if outcome in ("cached", "stored") else None
            self._pages.settle(node, (key[3], hash(key), tell) if is_pushed else None)

    def _await(self, path: str, file: File, start: int, stop: int) -> bool:
        """Learn how the fetch of this range ends. False if there is none."""
        chunk = self._cache.arriving(file.ref, file.version, start, stop)
        if chunk is None or not isinstance(chunk.fetch, Fetch):
            return False
        self._awaited += 1
        chunk.waiting.append(partial(self._settle, path, file, chunk.fetch, chunk.key.stop, stop))
        return True

    def _settle(self, path: str, file: File, fetch: Fetch, reached: int, stop: int) -> None:
        self._awaited -= 1
        if fetch.failure is not None:
            self._retry(path, fetch.failure, fetch.size)
        elif not self._await(path, file, reached, stop):
            self.fetched += stop == self._end_of(file)

    def _retry(self, path: str, failure: Exception, unspent: int) -> None:
        self.spent -= unspent
        if (
            not self._is_closed
            and path not in islice(self.paths, 1)
            and self.failures.may_retry(path, failure)
        ):
            self.paths.appendleft(path)

    def _end_of(self, file: File) -> int:
        first, last = file.span
        return min(last, first + self.depth) if self.depth else last

    def _take_paths(self, allowance: float) -> bool:
        """Start a batch of the small files that come next, or else deal with one other file."""
        cache, paths, peek, claim = self._cache, self.paths, self._namespace.peek, self._pages.claim
        classes = self._store.storage_classes
        samples = None if self._is_announced or classes.are_listed else classes
        if (file := peek(paths[0])) is None or (samples and not samples.is_known(file)):
            return self._start_resolving(allowance)
        if file.derived:  # No batch takes an archive's member.
            self._accept(paths.popleft(), file)
            return True
        priority = self.context.priority
        is_bulk, most = priority is Priority.BULK, cache.batches.size_for(self.context)
        largest = min(cache.chunk_size, LARGEST_SMALL_BODY)
        in_batches, in_table = cache.table.batched, cache.table.find
        cache.table.make_room(
            min(most * (self.mean_size + OVERHEAD), cache.table.prefetch_limit // 4), priority
        )
        room = cache.table.room_for(priority)
        members: dict[ChunkKey, Member] = {}
        total, bucket, file, is_stopped = 0, "", None, False
        while paths and len(members) < most and (file := peek(paths[0])) is not None:
            if samples and not samples.is_known(file):
                file = None
                break
            ref, (size, etag, _, is_cold, _), derived = file
            key = new_tuple(ChunkKey, (ref, etag, 0, size))
            is_small = (
                derived is None
                and 0 < size <= largest
                and (self._is_announced or not is_cold)
                and is_real_etag(etag)
            )
            fits = ref[0] == bucket if members else self._store.backend_for(ref).serves_ranges
            if not (is_small and fits) or in_table(key):
                break
            if key not in in_batches and key not in members:
                room -= size + OVERHEAD
                if is_stopped := room < 0 or self.spent + total + size > allowance:
                    break
                members[key] = new_tuple(Member, (key, file, paths[0], *claim(paths[0], file, key, is_bulk)))
                total, bucket = total + size, ref[0]
            paths.popleft()
        if members:
            self.spent += total
            self._batched += len(members)
            self._measure(total // len(members), len(members))
            cache.batches.start(list(members.values()), total, self)
        elif paths and not is_stopped:
            if file is None:
                return self._start_resolving(allowance)
            self._accept(paths.popleft(), file)
        return not is_stopped

    def _measure(self, size: int, files: int) -> None:
        self.measured = min(self.measured + files, 64)
        self.mean_size += (size - self.mean_size) * min(files, self.measured) // self.measured

    def _accept(self, path: str, file: File) -> None:
        start, stop = file.span
        if self._is_announced and is_small_member(file, self._cache.chunk_size):
            self._measure(stop - start + BLOCK_SIZE, 1)  # Half a block more at either end.
        elif stop - start <= self.largest:
            self._measure(min(stop - start, self.depth or stop), 1)
        if (self._is_announced or not file.version.cold) and stop - start <= self.largest:
            self._files.append((path, file, start))

    def _fetch(self, allowance: float) -> bool:
        path, file, start = self._files[0]
        last = self._end_of(file)
        stop = min(last, start + _STEP)
        missing = self._missing(file, start, stop)
        sizes = [key.stop - key.start for key in missing]
        if missing and self.spent + sum(sizes) > allowance:
            return False
        started = self._cache.fetch_ahead(missing, file.version, self.context)
        self.spent += sum(sizes[:started])
        reached = stop if started == len(missing) else max(start, missing[started].start)
        self._files.popleft()
        if not self._await(path, file, start, reached):
            self.fetched += reached == last
        if reached < last:
            self._files.appendleft((path, file, reached))
        elif last == file.span[1]:
            self._pages.offer(path, file, self.context.priority is Priority.BULK)
        return reached == stop

    def _missing(self, file: File, start: int, stop: int) -> list[ChunkKey]:
        """A small member of an archive takes only its blocks, unless its neighbours are wanted next."""
        cache, (ref, end), self._latest = self._cache, self._latest, (file.ref, stop)
        missing = cache.missing(file.ref, file.version, start, stop)
        is_next = ref == file.ref and 0 <= start - end < cache.chunk_size
        if self._is_announced and is_small_member(file, cache.chunk_size) and not is_next:
            return [block for key in missing for block in cache.missing_blocks(key, start, stop)]
        return missing

    def _start_resolving(self, allowance: float) -> bool:
        """Resolving may fetch the first chunk before anything is known, the storage class included."""
        if self._met_cold:
            self.paths.clear()
            return False
        estimate = min(self.mean_size, self._cache.chunk_size)
        if self.spent + estimate > allowance or self._resolving > min(4 + 8 * self.measured, _MOST_RESOLVING):
            return False
        if not self._cache.table.make_room(self._cache.chunk_size, self.context.priority):
            return False
        self.spent += estimate
        self._resolving += 1
        path, disk = self.paths.popleft(), self._cache.disk
        if (discovery := self._namespace.discovery(path)) and not (disk and disk.knows(discovery.ref)):
            done = partial(self._discovered, path, discovery, estimate)
            self._cache.discover(discovery.ref, self.context, True, done)
        else:
            context = self.context.child()
            self._store.runtime.tasks.start(partial(self._resolve, path, context, estimate), context)
        return True

    def _discovered(
        self, path: str, discovery: Discovery, estimate: int, outcome: Version | Exception
    ) -> None:
        if isinstance(outcome, Exception):
            self._resolved.append((path, outcome, estimate))
            return
        discovery.report(outcome)
        if outcome.size > self._cache.chunk_size or outcome.cold or self._cache.shared:
            self._resolved.append((path, File(discovery.ref, outcome), estimate))
        else:  # All of it is on its way.
            self._resolving -= 1
            self.spent += outcome.size - estimate
            self.fetched += 1
            self._measure(outcome.size, 1)

    def _resolve(self, path: str, context: RequestContext, estimate: int) -> None:
        entry: File | Exception | None = None
        try:
            found = self._namespace.lookup(path, context, to_read=True)
            if isinstance(found, File):
                entry = found if self._is_announced else self._store.storage_classes.sample(found, context)
        except S3MountError as error:
            log.debug("not fetching %s ahead: %s", path, error)
            entry = error
        finally:
            self._resolved.append((path, entry, estimate))

    def _collect(self) -> None:
        while self._resolved:
            path, file, estimate = self._resolved.popleft()
            self._resolving -= 1
            if isinstance(file, Exception):
                self._retry(path, file, estimate)
            elif file is not None:
                start, stop = file.span
                fetched = not self._cache.missing(file.ref, file.version, start, start + 1)
                self.spent += min(stop - start, self._cache.chunk_size) * fetched - estimate
                self._met_cold |= fetched and file.version.cold and not self._is_announced
                self._accept(path, file)
