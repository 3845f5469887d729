"""Fills the cache with a dataset, for as long as it is being read."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice

from s3mountfs.lookahead.feed import Feed, Supply
from s3mountfs.lookahead.shuffle import Dataset, Subtree
from s3mountfs.model import MIB, Listing, Priority, join

AMPLIFICATION = 100
_PAUSE_AFTER = 1.0
_GIVE_UP_AFTER = 6.0
"""Longer than unread guesses can hold on to their memory."""
_QUEUE = 256
_LISTINGS_AHEAD = 4


class Fill:
    def __init__(
        self, dataset: Dataset, supply: Supply, *, wake: Callable[[], None], eager: bool = False
    ) -> None:
        """An `eager` fill was asked for, so it does not wait for a reader."""
        self.dataset = dataset
        self.read_at = time.monotonic()
        self._bytes_read = dataset.bytes_read
        self._namespace, self._cache, self._tasks = supply.namespace, supply.cache, supply.store.tasks
        self._eager = eager
        self._feed = Feed(supply, Priority.BULK)
        self._feed.on_read, self._wake = self._note_pushed_read, wake
        self._folders = deque(dataset.subtrees)
        self._listings: deque[tuple[Subtree, Future[Listing]]] = deque()
        self._files: Iterator[str] | None = None
        self._is_unfinished = True
        self._stuck_since: float | None = None

    @property
    def is_done(self) -> bool:
        return self._feed.idle and not (self._files or self._listings or self._folders)

    def note_read(self, size: int) -> None:
        self._bytes_read += size
        self.read_at = time.monotonic()

    def _note_pushed_read(self, size: int) -> None:
        self._bytes_read += size
        self.read_at = time.monotonic()
        if self._is_unfinished:
            self._wake()

    def advance(self) -> bool:
        """Returns whether there is more to do without another read."""
        feed, cache, now = self._feed, self._cache, time.monotonic()
        if not self._eager and now - self.read_at > _PAUSE_AFTER:
            return False
        draining = cache.bulk_in_flight + cache.memory.unwritten.size > 0
        room = cache.room_for_bulk()
        if room < min(feed.mean_size, cache.chunk_size):
            return draining
        if len(feed.paths) < _QUEUE:
            self._find_files()
        if draining or self._stuck_since is None:  # Otherwise the next file may be larger than the headroom.
            headroom = cache.bulk_headroom(feed.mean_size)
            if draining and headroom < min(cache.batches.size_for(Priority.BULK) * feed.mean_size, 4 * MIB):
                return True  # Full batches are cheaper.
            room = min(room, headroom)
        spent, allowance = feed.spent, feed.spent + room
        feed.advance(allowance if self._eager else min(allowance, self._bytes_read * AMPLIFICATION))
        if draining or feed.spent != spent or feed.idle or feed.is_waiting:
            self._stuck_since = None
            self._is_unfinished = not self.is_done
            return self._is_unfinished
        self._stuck_since = self._stuck_since or now
        return now - self._stuck_since < _GIVE_UP_AFTER

    def _find_files(self) -> None:
        while self._folders and len(self._listings) < _LISTINGS_AHEAD:
            subtree, context = self._folders.popleft(), self._feed.context.child()
            context.priority = Priority.AHEAD  # Or it would queue behind the data, which would then run dry.
            self._listings.append(
                (subtree, self._tasks.submit(partial(self._namespace.list, subtree.folder, context), context))
            )
        while len(self._feed.paths) < _QUEUE:
            if self._files is None:
                if not self._listings or not self._listings[0][1].done():
                    return
                subtree, listing = self._listings.popleft()
                self._files = iter(()) if listing.exception() else self._files_of(subtree, listing.result())
            found = list(islice(self._files, _QUEUE))
            self._feed.paths.extend(found)
            if not found:
                self._files = None

    def _files_of(self, subtree: Subtree, listing: Listing) -> Iterator[str]:
        if subtree.deep:
            self._folders.extend(
                Subtree(join(subtree.folder, name), True) for name in sorted(listing.folders)
            )
        for name in listing.names:
            if self.dataset.wants(name) and name not in listing.folders:
                yield join(subtree.folder, name)
