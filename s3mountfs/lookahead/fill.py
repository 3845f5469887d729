"""Fills the cache with a dataset that is read in no order, for as long as it is being read."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice

from s3mountfs.lookahead.prefetch_queue import PrefetchDependencies, PrefetchQueue
from s3mountfs.lookahead.shuffle import LARGEST_FILLED_FILE, Dataset, Subtree
from s3mountfs.model import MIB, Listing, Priority, RequestContext, join

_FIRST_AMPLIFICATION, _AMPLIFICATION = 100, 10
"""How many times what was read it may fetch on a single node: of its first bytes and files, and in all."""
_FIRST_BYTES, _FIRST_FILES = 2_000_000_000, 20_000
_PAUSE_AFTER = 1.0
_GIVE_UP_AFTER = 6.0
"""Longer than unread guesses can hold on to their memory."""
_QUEUE = 256
_LISTINGS_AHEAD = 4
_FREE_LISTS, _READS_PER_LIST, _MOST_LISTS = 8, 2, 5000
_PAUSED_LISTING_SECONDS = 5.0
_FORECAST_SECONDS = 7.5
"""Half of the time within which a fill has to make up for slowing readers down."""
_SAMPLED_FOLDERS = 2000


def most_to_fetch(bytes_read: int, file_size: int, nodes: int) -> int:
    first = min(_FIRST_BYTES, _FIRST_FILES * file_size, bytes_read * _FIRST_AMPLIFICATION // nodes)
    return max(first, bytes_read * _AMPLIFICATION // nodes)


class Fill:
    def __init__(
        self,
        dataset: Dataset,
        dependencies: PrefetchDependencies,
        wake: Callable[[], None],
        now: float,
        nodes: int | None,
    ) -> None:
        """Without the number of `nodes` that share the dataset, it was asked for: it has no limits."""
        self.dataset = dataset
        self.read_at = self.finished_at = now
        self.reads = 0
        self.restraint = ""
        """Why it is not fetching."""
        self._nodes, self._bytes_read = nodes, dataset.bytes_read
        self._namespace, self._cache, self._store, _ = dependencies
        self._queue = PrefetchQueue(dependencies, Priority.BULK, wake, on_read=self._note_pushed_read)
        self._wake = wake
        self._listing_context = RequestContext(Priority.AHEAD)  # Or it would queue behind the data.
        if nodes is not None:
            self._queue.context.is_blind, self._queue.largest = True, LARGEST_FILLED_FILE
            self._listing_context.allowance = self._lists_granted = _FREE_LISTS
        self._folders = deque(dataset.subtrees)
        self._listings: deque[tuple[Subtree, Future[Listing]]] = deque()
        self._is_watching_listings = False
        self._files: Iterator[str] | None = None
        self._is_unfinished = True
        self._stuck_since: float | None = None
        self._reads_seen = 0
        self._total = self._count_files()
        self._pace_since = now, 0

    @property
    def is_done(self) -> bool:
        return self._queue.is_finished and not (self._files or self._listings or self._folders)

    @property
    def is_blind(self) -> bool:
        return self._nodes is not None

    @property
    def coverage(self) -> float:
        """The share of the dataset that it has fetched, or 0 if the size of that is unknown."""
        return min(1, self._queue.fetched / self._total) if self._total else 0

    def coming_hits(self, now: float) -> float:
        """The share of the next seconds' reads that should hit, at the pace since `restart_pace`."""
        since, finished = self._pace_since
        pace = (self._queue.fetched - finished) / max(now - since, 0.01)
        coming = min(pace * _FORECAST_SECONDS, self._cache.room_for_bulk() / max(self._queue.mean_size, 1))
        return min(0.9, self.coverage + max(0, coming) / self._total) if self._total else 0

    def restart_pace(self, now: float) -> None:
        self._pace_since = now, self._queue.fetched

    def note_read(self, size: int) -> None:
        self._bytes_read += size
        self.reads += 1

    def _note_pushed_read(self, size: int) -> None:
        self._bytes_read += size
        self.reads += 1
        if self._is_unfinished:
            self._wake()

    def is_being_read(self, now: float) -> bool:
        if self.reads != self._reads_seen:
            self._reads_seen, self.read_at = self.reads, now
        return not self.is_blind or now - self.read_at <= _PAUSE_AFTER

    def advance(self, now: float) -> bool:
        """Returns whether there is more to do without another read."""
        queue, cache = self._queue, self._cache
        draining = cache.table.bulk_in_flight + cache.table.unwritten_size > 0
        room = cache.room_for_bulk()
        self.restraint = "the cache is full" if room < min(queue.mean_size, cache.chunk_size) else ""
        if queue.is_paused:
            self.restraint = "the store is failing"
        if self.restraint:
            return draining
        if len(queue.paths) < _QUEUE:
            self._find_files()
        if draining or self._stuck_since is None:  # Otherwise the next file may be larger than the headroom.
            headroom = cache.bulk_headroom(queue.mean_size)
            if draining and headroom < min(cache.batches.size_for(queue.context) * queue.mean_size, 4 * MIB):
                return True  # Full batches are cheaper.
            room = min(room, headroom)
        spent, allowance = queue.spent, queue.spent + room
        if self._nodes is not None:
            limit = most_to_fetch(self._bytes_read, queue.mean_size, self._nodes)
            allowance = min(allowance, limit)
            if limit < spent + queue.mean_size:
                self.restraint = f"it may fetch {limit / max(self._bytes_read, 1):.3g} times what was read"
        queue.advance(allowance)
        self.finished_at = now if self._is_unfinished else self.finished_at
        if draining or queue.spent != spent or queue.idle or queue.is_waiting:
            self._stuck_since = None
            self._is_unfinished = not self.is_done
            return self._is_unfinished
        self._stuck_since = self._stuck_since or now
        return now - self._stuck_since < _GIVE_UP_AFTER

    def _find_files(self) -> None:
        context = self._listing_context
        # Readers earn the pages of a listing, so it pauses when they do.
        earned = min(_FREE_LISTS + self.reads // _READS_PER_LIST, _MOST_LISTS)
        if context.allowance is not None and context.allowance <= 0 and earned > self._lists_granted:
            context.allowance = min(earned - self._lists_granted, 2 * _FREE_LISTS)
            self._lists_granted += context.allowance
            self._store.runtime.scheduler.release_held()
        while self._folders and len(self._listings) < _LISTINGS_AHEAD:
            subtree, own = self._folders.popleft(), context.child()
            listing = self._store.runtime.tasks.submit(
                partial(self._namespace.list, subtree.folder, own), own
            )
            self._listings.append((subtree, listing))
            if self.is_blind and not self._is_watching_listings:
                self._watch_listings(None)
        while len(self._queue.paths) < _QUEUE:
            if self._files is None:
                if not self._listings or not self._listings[0][1].done():
                    return
                subtree, listing = self._listings.popleft()
                if failure := listing.exception():
                    if self._queue.failures.may_retry(subtree.folder, failure):
                        self._folders.appendleft(subtree)
                    return
                self._files = self._files_of(subtree, listing.result())
            found = list(islice(self._files, _QUEUE))
            self._queue.paths.extend(found)
            if not found:
                self._files = None

    def _watch_listings(self, earlier_reads: int | None) -> None:
        """A paused listing keeps its thread, so one whose reader stays away ends, and starts afresh later."""
        is_unfinished = not all(listing.done() for _, listing in self._listings)
        self._is_watching_listings = is_unfinished and self.reads != earlier_reads
        if self._is_watching_listings:
            self._store.runtime.loop.call_later(_PAUSED_LISTING_SECONDS, self._watch_listings, self.reads)
        elif is_unfinished:
            self._folders.extendleft(subtree for subtree, _ in reversed(self._listings))
            self._listings.clear()
            self._listing_context.cancelled = True
            self._listing_context = RequestContext(Priority.AHEAD, allowance=0)
            self._store.runtime.scheduler.reconsider()

    def _files_of(self, subtree: Subtree, listing: Listing) -> Iterator[str]:
        if subtree.deep:
            self._folders.extend(
                Subtree(join(subtree.folder, name), True) for name in sorted(listing.folders)
            )
        wants, folders, base = self.dataset.wants, listing.folders, join(subtree.folder, "")
        return (base + name for name in listing.names if wants(name) and name not in folders)

    def _count_files(self) -> int:
        """From the listings at hand, where unlisted folders count as the average. 0 if none is."""
        folders, sizes, visited = list(self.dataset.subtrees), [], 0
        for subtree in islice(folders, _SAMPLED_FOLDERS):  # The list grows meanwhile.
            visited += 1
            if (listing := self._namespace.peek_list(subtree.folder)) is not None:
                inside = list(islice(listing.folders, 100 * _SAMPLED_FOLDERS))
                folders += [Subtree(join(subtree.folder, name), True) for name in inside if subtree.deep]
                if files := len(listing.names) - len(inside):
                    sizes.append(files)
                else:
                    visited -= 1
        unvisited = max(0, len(folders) - _SAMPLED_FOLDERS)
        return sum(sizes) * (visited + unvisited) // len(sizes) if sizes else 0
