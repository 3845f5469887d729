"""Watches what readers do, asks the policies, and starts the fetches.

Readers only queue an event. A timer on the loop does the rest, in batches.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from cachetools import LRUCache

from s3mountfs.cache.chunk import REQUEST_SIZE, chunk_keys
from s3mountfs.errors import S3MountError
from s3mountfs.lookahead.advice import advise
from s3mountfs.lookahead.announced import HEAD_OF_LARGE_FILE, Announcements
from s3mountfs.lookahead.completion import Coverage
from s3mountfs.lookahead.controller import Controller, PrefetchKind
from s3mountfs.lookahead.fill import Fill
from s3mountfs.lookahead.models import ModelLoads
from s3mountfs.lookahead.open_log import OpenLog
from s3mountfs.lookahead.order import Runs, in_listings, numbered
from s3mountfs.lookahead.orders import Owner
from s3mountfs.lookahead.prefetch_queue import PrefetchDependencies, PrefetchQueue, is_small_member
from s3mountfs.lookahead.read_ahead import ReadAhead
from s3mountfs.lookahead.shuffle import LARGEST_FILLED_FILE, Dataset, Shuffle, Subtree
from s3mountfs.lookahead.waits import Summary, Waits
from s3mountfs.lookahead.walk import Walk
from s3mountfs.model import MIB, Caller, File, Listing, Priority, RequestContext, join, split
from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel

log = logging.getLogger(__name__)
_TICK = 0.008
_MOST_FILLS = 16
_CHUNKS_REMEMBERED = 1 << 21
_MOST_WORKERS = 64
_FORGET_AFTER = 600.0
_RUN_ENDS_AFTER = 1.0
_ACTIVE_SECONDS = 5.0
_LEAST_WAITING = 0.2
"""The share of their time that readers must lose before a blind fill starts."""
_SECONDS_OF_A_READ = 0.0004
"""What a reader loses on a file that has not been pushed, even if it is on the disk."""
_REFILL_AFTER = 60.0


class Lookahead:
    """Threads call `listing` and `listed`, and the loop the rest."""

    def __init__(
        self,
        dependencies: PrefetchDependencies,
        controller: Controller,
        orders: int,
        waits: Waits,
        mode: str,
        pattern: str,
        nodes: int,
    ) -> None:
        """`orders` is a descriptor of shared memory, `mode` is --prefetch and `pattern` --read-pattern."""
        namespace, cache, store, _ = self._dependencies = dependencies
        self._namespace, self._cache, self._store, self._scheduler = (
            namespace,
            cache,
            store,
            store.runtime.scheduler,
        )
        self._enabled, self._pattern, self._nodes = mode != "off", pattern, nodes
        self.waits = waits
        self._sample_began: tuple[float, float] | None = None
        """The time and the seconds waited, when the evidence of a shuffle began to gather."""
        self._sampled_reads = 0
        self._is_order_known = self._is_link_full = False
        self._events: deque[Callable[[], None]] = deque()
        self._is_awake = False
        self._controller = controller
        self._scheduler.limiter.blind_limit = self._controller.slots
        self._gates = self._controller.gates
        self._counted = 0, 0
        """The fills' reads and the readers' requests, when the controller last decided."""

        self._large_files: set[ReadAhead] = set()
        self._models = ModelLoads(dependencies)
        self._coverage: LRUCache[object, Coverage] = LRUCache(
            _CHUNKS_REMEMBERED, getsizeof=lambda each: min(len(each) + 256, _CHUNKS_REMEMBERED)
        )
        self._walk, self._walk_lock = Walk(), threading.Lock()
        self._runs = Runs(
            (
                namespace.following,
                in_listings(partial(namespace.peek_list, even_expired=True)),
                self._numbered,
            )
        )
        self._run_queue = PrefetchQueue(dependencies, Priority.AHEAD, self._wake)
        self._run_queue.depth = cache.chunk_size
        self._run_read_at = float("-inf")
        self._shuffle = Shuffle()
        self._fills: list[Fill] = []
        self._announced, self.open_log = (
            Announcements(orders, dependencies, self._wake, time.monotonic()),
            OpenLog(),
        )
        if mode == "all":
            everything = Dataset([Subtree("", deep=True)], None, 0)
            self._fills.append(Fill(everything, dependencies, self._wake, time.monotonic(), None))
            store.runtime.loop.call_soon_threadsafe(self._wake)

    @property
    def is_idle(self) -> bool:
        return not self._is_awake and not any(each.completion.is_pending for each in self._large_files)

    @property
    def follows_opens(self) -> bool:
        return bool(self._announced.lists or self.open_log.recordings)

    def describe(self) -> str:
        """In a line: what it is doing, and why it holds back."""
        now, controller, doing = time.monotonic(), self._controller, []
        if self._announced.are_followed(now):
            doing.append("following an announced order")
        if complaint := self._announced.complaint:
            doing.append(f"not following an announced order, as {complaint}")
        if now - self._run_read_at < _ACTIVE_SECONDS:
            doing.append("fetching the next files in order")
        if any(each.has_guessed for each in self._large_files):
            doing.append(f"reading up to {controller.read_ahead_window() // MIB} MiB ahead")
        if self._pattern == "auto" and any(each.streams.are_inflated for each in self._large_files):
            doing.append("serving scattered reads of 1 MiB (for a mapped file, try --read-pattern random)")
        for fill in [fill for fill in self._fills if not fill.is_done][-1:]:
            where = ", ".join(f"/{subtree.folder}" for subtree in fill.dataset.subtrees)
            reason = fill.restraint or (controller.restraint if fill.is_blind else "")
            if not fill.is_being_read(now):
                doing.append(f"not filling {where}, as nobody reads it")
            elif fill.is_blind and self._expects_order(now):
                doing.append(f"not filling {where}, as a loader announces its files")
            elif reason:
                doing.append(f"holding back on filling {where}, as {reason}")
            else:
                doing.append(f"filling the cache with {where}")
        suspended = [kind.value[0] for kind, gate in self._gates.items() if not gate.is_open(now)]
        doing += [f"not {action}, as too little of that was read" for action in suspended]
        return "; ".join(doing) or ("idle" if self._enabled else "off")

    def advice(self, waits: Summary) -> str:
        """What holds for the latest reads goes on holding after the job has ended."""
        now = time.monotonic()
        if now - self.waits.missed_at < 1 or self._announced.are_followed(now):
            self._is_order_known = (
                self._announced.are_followed(now)
                or now - self._run_read_at < _ACTIVE_SECONDS
                or bool(self._large_files)
            )
            is_filling = any(not fill.is_done and fill.is_being_read(now) for fill in self._fills)
            self._is_link_full = is_filling and bool(self._controller.restraint)
        return advise(
            waits,
            is_off=not self._enabled,
            is_order_known=self._is_order_known,
            is_link_full=self._is_link_full,
        )

    def listing(self, path: str) -> None:
        """A folder is about to be listed."""
        if self._enabled and path and (parent := self._namespace.peek_list(split(path)[0])):
            now, gate = time.monotonic(), self._gates[PrefetchKind.NEXT_FOLDERS]
            with self._walk_lock:
                gate.note(now, observed=self._walk.share_of_a_request(path))
                groups = self._walk.visit(path, parent) if gate.is_open(now) else []
                gate.note(now, expected=len(groups))
            for group in groups:
                context = RequestContext(Priority.AHEAD)
                self._store.runtime.tasks.start(partial(self._list_ahead, group, context), context)

    def listed(self, path: str, listing: Listing) -> None:
        with self._walk_lock:
            self._walk.count(path, len(listing.names))
        if self._enabled and listing.names and (file := self._namespace.peek(join(path, listing.names[0]))):
            self._store.runtime.loop.call_soon_threadsafe(self._cache.check_access_ahead, file)

    def opening(self, caller: Caller, path: str) -> None:
        now = time.monotonic()
        self.open_log.note_open(caller, path, now)
        self._announced.note_open(path, now)
        self._wake()

    def fetch_beside_check(self, file: File) -> None:
        """While readers go from one miss to the next, a HEAD before each GET would halve their speed."""
        is_small = file.derived is None and file.size <= self._cache.chunk_size and not file.version.cold
        if self._enabled and is_small and time.monotonic() - self.waits.missed_at < _ACTIVE_SECONDS:
            self._cache.demand(file)

    def first_read(self, path: str, file: File, size: int) -> None:
        if self._enabled and not (self._announced.lists and path in self._announced):
            self._post(partial(self._note_read, path, file, size))

    def start_read_ahead(self, path: str, file: File) -> ReadAhead | None:
        start, stop = file.span
        # The first read of a small object fetches all of it anyway.
        largest_whole = self._cache.chunk_size if self._pattern == "random" else REQUEST_SIZE
        if file.version.size <= largest_whole or stop - start <= self._cache.chunk_size:
            return None
        identity = file.ref, file.version.etag, file.span
        if (coverage := self._coverage.get(identity)) is None:
            coverage = self._coverage[identity] = Coverage(file, self._cache.chunk_size)
        return ReadAhead(
            path,
            file,
            coverage,
            self._cache,
            self._store.runtime.loop,
            self._controller,
            self._large_files,
            self._pattern,
            self._enabled,
            self._models.of(path),
        )

    def stop_read_ahead(self, read_ahead: ReadAhead) -> None:
        read_ahead.close()
        self._models.of(read_ahead.path)
        if read_ahead.has_guessed:
            self._scheduler.reconsider()
        # A reader that takes only headers gets only the next files' headers.
        self._run_queue.depth = max(1, min(read_ahead.streams.bytes_read, HEAD_OF_LARGE_FILE))
        head = read_ahead.head
        self._announced.note_head(read_ahead.path, HEAD_OF_LARGE_FILE if head is None else head)

    def chunks_in_blocks(self, path: str, file: File) -> list[int]:
        """For a file without read-ahead: the starts of the chunks that it is read from block by block."""
        if not is_small_member(file, self._cache.chunk_size):
            return []
        keys, missing = (
            chunk_keys(file.ref, file.version, *file.span, self._cache.chunk_size),
            self._cache.missing_blocks,
        )
        return [key.start for key in keys if path in self._announced or not missing(key, *file.span)]

    def announce(self, uid: int, name: str, start: int, paths: list[str], lead: int) -> str | None:
        """These belong at position `start` of a list. Gives the reason, if that list is not followed."""
        if not self._enabled:
            return channel.PREFETCH_IS_OFF
        self._wake()
        return self._announced.announce(Owner(uid, name), start, paths, lead, time.monotonic())

    def _post(self, event: Callable[[], None]) -> None:
        self._events.append(event)
        self._wake()

    def _wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._store.runtime.loop.call_soon(self._run)

    def _run(self) -> None:
        try:
            self._is_awake = self._tick(time.monotonic())
        except Exception:
            log.exception("look-ahead failed, and starts afresh")
            self._fills, self._is_awake = [], False
            self._announced.clear(time.monotonic())
            self._run_queue.paths.clear()
        if self._is_awake:
            self._store.runtime.loop.call_later(_TICK, self._run)

    def _tick(self, now: float) -> bool:
        busy = bool(self._events)
        for _ in range(len(self._events)):
            self._events.popleft()()
        # Opens come one by one, and waking for each would make batches of one.
        busy |= self._announced.advance(now, busy_seconds=2 * _TICK)
        if now - self._run_read_at < _RUN_ENDS_AFTER:
            self._run_queue.advance()
            busy |= not (self._run_queue.idle or self._run_queue.is_paused)
        else:
            self._run_queue.paths.clear()
        may_fill = self._gates[PrefetchKind.FILL].is_open(now) and not self._expects_order(now)
        active = [fill for fill in self._fills if fill.is_being_read(now) and (may_fill or not fill.is_blind)]
        for fill in active:
            busy |= fill.advance(now)
        if blind := [fill for fill in active if fill.is_blind and not fill.is_done and not fill.restraint]:
            self._control(blind, now)
        elif self._scheduler.backlog(Priority.BULK, is_blind=True):  # What is queued holds memory.
            self._scheduler.limit_blind(max(1, self._controller.slots))
        return busy

    def _control(self, fills: list[Fill], now: float) -> None:
        controller = self._controller
        if not controller.is_due(now):
            return
        if controller.update(now, self._scheduler.readers_wait, min(fill.coming_hits(now) for fill in fills)):
            counted = sum(fill.reads for fill in self._fills), controller.reader_requests
            reads, misses = (max(0, new - old) for new, old in zip(counted, self._counted, strict=True))
            expected = reads * min(fill.coverage for fill in fills)
            self._gates[PrefetchKind.FILL].note(
                now, expected=expected, observed=reads - misses if expected else 0
            )
            self._counted = counted
            for fill in fills:
                fill.restart_pace(now)
        self._scheduler.limit_blind(controller.slots)

    def _expects_order(self, now: float) -> bool:
        """A blind fill yields to that."""
        return self._announced.are_followed(now) or self.open_log.is_learning(now)

    def _note_read(self, path: str, file: File, size: int) -> None:
        now = time.monotonic()
        fills = (fill for fill in self._fills if now - fill.read_at < _FORGET_AFTER)
        fill = next((fill for fill in fills if fill.dataset.holds(path)), None)
        if fill is not None:
            fill.note_read(size)
            if fill.is_done and self.waits.missed_at < max(fill.finished_at, now - _RUN_ENDS_AFTER):
                return  # All that is being read is cached, so there is no order worth looking for.
        is_covered = fill is not None and not (fill.is_done and now - fill.finished_at > _REFILL_AFTER)
        if self._follow_order(path, file, now) or is_covered or file.size > LARGEST_FILLED_FILE:
            return
        if not self._expects_order(now) and (dataset := self._shuffled_dataset(path, size, now)):
            log.info("fetching ahead in %s", ", ".join(f"/{subtree.folder}" for subtree in dataset.subtrees))
            if self._nodes > 1:
                log.info(
                    "This job spans %d nodes, so this one reads only a share that the mount cannot guess. "
                    "Start it with `s3mountfs run`, and its loaders tell the mount which.",
                    self._nodes,
                )
            others = [each for each in self._fills[-_MOST_FILLS:] if each is not fill]
            self._fills = [*others, Fill(dataset, self._dependencies, self._wake, now, self._nodes)]
            self._counted = sum(each.reads for each in self._fills), self._controller.reader_requests

    def _shuffled_dataset(self, path: str, size: int, now: float) -> Dataset | None:
        """Only if its readers lose enough time to make a fill worth its price."""
        self._sampled_reads += 1
        lost = self.waits.seconds() + self._sampled_reads * _SECONDS_OF_A_READ
        began, lost_before = self._sample_began = self._sample_began or (now, lost)
        if (dataset := self._shuffle.observe(path, size)) is None:
            return None
        self._sample_began = None
        is_worth_it = lost - lost_before >= _LEAST_WAITING * (now - began) * self.waits.readers()
        return dataset if is_worth_it else None

    def _follow_order(self, path: str, file: File, now: float) -> bool:
        """Whether the file is part of a run."""
        queue, gate = self._run_queue, self._gates[PrefetchKind.NEXT_FILES]
        if not gate.is_open(now):
            return False
        predicted = self._runs.was_predicted(path)
        being_read: set[str] = set()
        if file.size <= REQUEST_SIZE:
            queue.depth = REQUEST_SIZE
        else:
            being_read = {other.path for other in list(self._large_files)[:_MOST_WORKERS]}
        cost = min(file.size, queue.depth or file.size)
        upcoming = self._runs.observe(path, cost, now, being_read)
        if upcoming or predicted:
            weight = max(1, cost // MIB)
            gate.note(now, expected=len(upcoming) * weight, observed=predicted * weight)
            queue.paths.extend(upcoming)
            self._run_read_at = now
        return bool(upcoming) or predicted

    def _numbered(self, path: str, count: int) -> list[str]:
        listing = self._namespace.peek_list(split(path)[0])
        names = numbered(path, count)
        return names if listing is None else [later for later in names if listing.has(split(later)[1])]

    def _list_ahead(self, group: list[str], context: RequestContext) -> None:
        try:
            self._namespace.list_ahead(group, context)
        except S3MountError as error:
            log.debug("not listing %s ahead: %s", group[0], error)
