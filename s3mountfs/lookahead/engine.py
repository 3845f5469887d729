"""Watches what readers do, asks the policies, and starts the fetches.

Readers only queue an event. A timer on the loop does the rest, in batches.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.errors import S3MountError
from s3mountfs.lookahead.feed import Feed, Supply
from s3mountfs.lookahead.fill import Fill
from s3mountfs.lookahead.order import Runs, in_listings, numbered
from s3mountfs.lookahead.plan import HEAD_OF_LARGE_FILE, Plan
from s3mountfs.lookahead.read_ahead import ReadAhead
from s3mountfs.lookahead.shuffle import Dataset, Shuffle, Subtree
from s3mountfs.lookahead.walk import Walk
from s3mountfs.model import File, Listing, Priority, RequestContext, split

log = logging.getLogger(__name__)
_TICK = 0.008
_MOST_FILLS = 16
_MOST_PLANS = 64
_MOST_WORKERS = 64
_FORGET_AFTER = 600.0
_RUN_ENDS_AFTER = 1.0


class Lookahead:
    def __init__(self, supply: Supply, mode: str) -> None:
        """`mode` is auto, off or all. Threads call `listing`, `listed` and `hint`, and the loop the rest."""
        namespace, cache, store, _ = self._supply = supply
        self._namespace, self._cache, self._store = namespace, cache, store
        self._enabled = mode != "off"
        self._events: deque[Callable[[], None]] = deque()
        self._is_awake = False
        self.follows_opens = False

        self._large_files: set[ReadAhead] = set()
        self._walk, self._walk_lock = Walk(), threading.Lock()
        self._runs = Runs((namespace.following, in_listings(namespace.last_list), self._numbered))
        self._run_feed = Feed(supply, Priority.AHEAD)
        self._run_feed.depth = cache.chunk_size
        self._run_read_at = 0.0
        self._shuffle = Shuffle()
        self._fills: list[Fill] = []
        self._plans: dict[str, Plan] = {}
        if mode == "all":
            everything = Dataset([Subtree("", deep=True)], None, 0)
            self._fills.append(Fill(everything, supply, wake=self._wake, eager=True))
            store.loop.call_soon_threadsafe(self._wake)

    def listing(self, path: str) -> None:
        """A folder is about to be listed."""
        if self._enabled and path and (parent := self._namespace.peek_list(split(path)[0])):
            with self._walk_lock:
                groups = self._walk.visit(path, parent)
            for group in groups:
                context = RequestContext(Priority.AHEAD)
                self._store.tasks.start(partial(self._list_ahead, group, context), context)

    def listed(self, path: str, listing: Listing) -> None:
        with self._walk_lock:
            self._walk.count(path, len(listing.names))

    def opening(self, path: str) -> None:
        self._post(partial(self._note_open, path))

    def first_read(self, path: str, file: File, size: int) -> None:
        if self._enabled:
            self._post(partial(self._note_read, path, file, size))

    def start_read_ahead(self, path: str, file: File) -> ReadAhead | None:
        start, stop = file.span
        # The first read of a small object fetches all of it anyway.
        if file.version.size <= REQUEST_SIZE or stop - start <= self._cache.chunk_size:
            return None
        return ReadAhead(path, file, self._cache, self._large_files, self._enabled)

    def stop_read_ahead(self, read_ahead: ReadAhead) -> None:
        read_ahead.close()
        self._store.scheduler.reconsider()
        # A reader that takes only headers gets only the next files' headers.
        self._run_feed.depth = max(1, min(read_ahead.streams.bytes_read, HEAD_OF_LARGE_FILE))

    def hint(self, owner: str, paths: Sequence[str]) -> None:
        """`owner` will read these in this order, in place of whatever it announced before."""
        if self._enabled:
            adopt = partial(self._adopt, owner, Plan(paths, self._supply))
            self._store.loop.call_soon_threadsafe(self._post, adopt)

    @property
    def is_idle(self) -> bool:
        return not self._is_awake

    def _post(self, event: Callable[[], None]) -> None:
        self._events.append(event)
        self._wake()

    def _wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._store.loop.call_soon(self._run)

    def _run(self) -> None:
        try:
            self._is_awake = self._tick()
        except Exception:
            log.exception("look-ahead failed, and starts afresh")
            self._fills, self._plans, self._is_awake = [], {}, False
            self._run_feed.paths.clear()
        self.follows_opens = bool(self._plans)
        if self._is_awake:
            self._store.loop.call_later(_TICK, self._run)

    def _tick(self) -> bool:
        busy = bool(self._events)
        for _ in range(len(self._events)):
            self._events.popleft()()
        now = time.monotonic()
        self._plans = {
            owner: plan for owner, plan in self._plans.items() if now - plan.used_at < _FORGET_AFTER
        }
        for plan in self._plans.values():
            busy |= plan.advance(self._cache.memory.guess_limit // 2 // len(self._plans))
        if now - self._run_read_at < _RUN_ENDS_AFTER:
            self._run_feed.advance()
            busy |= not self._run_feed.idle
        else:
            self._run_feed.paths.clear()
        for fill in self._fills:
            busy |= fill.advance()
        return busy

    def _adopt(self, owner: str, plan: Plan) -> None:
        self._plans.pop(owner, None)
        self._plans = dict([*self._plans.items(), (owner, plan)][-_MOST_PLANS:])

    def _note_open(self, path: str) -> None:
        for plan in self._plans.values():
            plan.note_open(path)

    def _note_read(self, path: str, file: File, size: int) -> None:
        if any(path in plan for plan in self._plans.values()):
            return
        now = time.monotonic()
        fills = (fill for fill in self._fills if now - fill.read_at < _FORGET_AFTER)
        fill = next((fill for fill in fills if fill.dataset.holds(path)), None)
        if fill is not None:
            fill.note_read(size)
            if fill.is_done:  # All of it is cached, so there is no order worth looking for.
                return
        predicted = self._runs.was_predicted(path)
        being_read: set[str] = set()
        if file.size <= REQUEST_SIZE:
            self._run_feed.depth = REQUEST_SIZE
        else:
            being_read = {other.path for other in list(self._large_files)[:_MOST_WORKERS]}
        cost = min(file.size, self._run_feed.depth or file.size)
        if upcoming := self._runs.observe(path, cost, now, being_read):
            self._run_feed.paths.extend(upcoming)
        if upcoming or predicted:
            self._run_read_at = now
        elif fill is None and (dataset := self._shuffle.observe(path, size)):
            log.info("fetching ahead in %s", ", ".join(f"/{subtree.folder}" for subtree in dataset.subtrees))
            fill = Fill(dataset, self._supply, wake=self._wake)
            self._fills = [*self._fills[-_MOST_FILLS:], fill]

    def _numbered(self, path: str, count: int) -> list[str]:
        listing = self._namespace.peek_list(split(path)[0])
        names = numbered(path, count)
        return names if listing is None else [later for later in names if listing.has(split(later)[1])]

    def _list_ahead(self, group: list[str], context: RequestContext) -> None:
        try:
            self._namespace.list_ahead(group, context)
        except S3MountError as error:
            log.debug("not listing %s ahead: %s", group[0], error)
