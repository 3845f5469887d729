"""Keeps the files that loaders have announced fetched ahead of their workers."""

import logging
from collections.abc import Callable

from s3mountfs.ipc.heap import RecordHeap
from s3mountfs.lookahead.hints import FARTHEST_JUMP, HintWindow
from s3mountfs.lookahead.orders import Order, Owner
from s3mountfs.lookahead.prefetch_queue import PrefetchDependencies, PrefetchQueue
from s3mountfs.model import MIB, Priority

log = logging.getLogger(__name__)
HEAD_OF_LARGE_FILE = 16 * MIB
"""Read-ahead takes over from there."""
NOT_READ_IN_ORDER = "the files are not being read in the announced order"
_TOO_LONG = "this user's announced lists take over 256 MiB, so announce fewer files at a time"
_BYTES_PER_USER, _LISTS_PER_USER = 256 * MIB, 128
_LONGEST_LEAD = 65_536
_UNKNOWN_POSITION = 8 * FARTHEST_JUMP
"""How much of a list is searched for a reader who may begin anywhere."""
_FIRST_FILES = 16
"""How many files are queued while the size of a typical one is unknown."""
_QUEUED_FILES = 128
_BLOCKS_AT_ONCE = 16
_ACTIVE_SECONDS, _FORGET_AFTER = 5.0, 600.0


class Announced:
    """One list."""

    def __init__(
        self,
        order: Order,
        dependencies: PrefetchDependencies,
        wake: Callable[[], None],
        now: float,
        *,
        is_resumed: bool = False,
    ) -> None:
        """A resumed one fetches nothing until an open shows how far its readers have come."""
        self.order, self.window, self.stopped = order, HintWindow(now), ""
        self.queue = PrefetchQueue(dependencies, Priority.AHEAD, wake, is_announced=True)
        self.queue.depth = HEAD_OF_LARGE_FILE
        self._namespace, self._cache = dependencies.namespace, dependencies.cache
        self._is_resumed = is_resumed

    def feed(self, room: int, blocks: int = _BLOCKS_AT_ONCE) -> bool:
        """Unpack what the window may need soon. Returns whether there is more of that."""
        order, window = self.order, self.window
        reach = _UNKNOWN_POSITION if self._is_resumed and not window.opens else FARTHEST_JUMP + order.lead
        limit = order.cost + room
        for _ in range(blocks):
            if not order.has_more or window.unreached > (reach if order.cost < limit else _QUEUED_FILES):
                return False
            window.extend(order.take(), order.lead)
        return True

    def advance(self, memory: int, now: float) -> bool:
        """Returns whether there is more to do before the readers move on."""
        queue, window = self.queue, self.window
        if self._is_resumed and not window.opens:
            return False
        self._abandon(window.passed(now))
        self.order.drop_before(window.base)
        capacity = memory // max(queue.mean_size, 1)
        queue.paths.extendleft(reversed(window.urgent(capacity)))
        # A short queue lets what is urgent overtake.
        wanted = _QUEUED_FILES - len(queue.paths) if queue.measured else _FIRST_FILES * queue.idle
        queue.paths.extend(upcoming := window.in_order(capacity, wanted))
        queue.advance()
        # A queue that has only just run empty has not been offered the next files yet.
        return bool(upcoming) or (wanted <= 0 if queue.idle else not queue.is_paused)

    def stop(self, reason: str, now: float) -> None:
        self.order.clear()
        self.queue.close()
        self.window, self.stopped = HintWindow(now), reason

    def _abandon(self, paths: list[str]) -> None:
        for file in filter(None, map(self._namespace.peek, paths)):
            start, stop = file.span
            self._cache.abandon(file.ref, file.version, start, min(stop, start + HEAD_OF_LARGE_FILE))


class Announcements:
    """Each user's lists are bounded in number and size. Those that were used longest ago give way."""

    def __init__(
        self, descriptor: int, dependencies: PrefetchDependencies, wake: Callable[[], None], now: float
    ) -> None:
        self._heap, self._dependencies, self._wake = RecordHeap(descriptor), dependencies, wake
        self.lists = {
            order.owner: Announced(order, dependencies, wake, now, is_resumed=True)
            for order in Order.left_in(self._heap)
        }
        for each in self.lists.values():
            each.feed(self._room(each.order.owner.uid), blocks=_UNKNOWN_POSITION)

    def __contains__(self, path: str) -> bool:
        return any(path in each.window for each in self.lists.values())

    def are_followed(self, now: float) -> bool:
        return any(now - each.window.opened_at < _ACTIVE_SECONDS for each in self.lists.values())

    @property
    def complaint(self) -> str:
        return next((each.stopped for each in self.lists.values() if each.stopped), "")

    def announce(self, owner: Owner, start: int, paths: list[str], lead: int, now: float) -> str | None:
        """Gives the reason, if the list is not followed."""
        if not start:
            self._remove(owner, now)
        if owner not in self.lists:
            if not paths:
                return None
            self.lists[owner] = Announced(
                Order(owner, self._heap, start), self._dependencies, self._wake, now
            )
        announced = self.lists[owner]
        announced.window.used_at = now
        if announced.stopped:
            return announced.stopped
        while self._room(owner.uid) < 0 or len(self._of(owner.uid)) > _LISTS_PER_USER:
            if not (others := [each for each in self._of(owner.uid) if each is not announced]):
                return _TOO_LONG
            self._remove(min(others, key=lambda each: each.window.used_at).order.owner, now)
        announced.order.append(start, paths, min(lead, _LONGEST_LEAD))
        announced.feed(self._room(owner.uid))  # Its first file may be opened at once.
        return None

    def note_open(self, path: str, now: float) -> None:
        for each in self.lists.values():
            each.window.note_open(path, now)

    def note_head(self, path: str, length: int) -> None:
        """A reader has taken this much from the start of a large file. A reader of clips takes little."""
        for queue in (each.queue for each in self.lists.values() if path in each.window):
            queue.depth = min(max(1, length, (queue.depth or 0) // 2), HEAD_OF_LARGE_FILE)

    def advance(self, now: float, busy_seconds: float) -> bool:
        """Returns whether there is more to do, or a list was in use within `busy_seconds`."""
        for owner, each in list(self.lists.items()):
            if now - each.window.used_at > _FORGET_AFTER:
                self._remove(owner, now)
            elif each.window.is_misleading:
                log.warning("no longer fetching an announced list: %s", NOT_READ_IN_ORDER)
                each.stop(NOT_READ_IN_ORDER, now)
        active = sum(now - each.window.used_at < _ACTIVE_SECONDS for each in self.lists.values())
        memory, busy = self._dependencies.cache.table.prefetch_limit * 7 // 8 // max(active, 1), False
        for owner, each in self.lists.items():
            busy |= each.order.has_more and each.feed(self._room(owner.uid))
            busy |= each.advance(memory, now) or now - each.window.used_at < busy_seconds
        return busy

    def clear(self, now: float) -> None:
        for owner in list(self.lists):
            self._remove(owner, now)

    def _of(self, uid: int) -> list[Announced]:
        return [each for owner, each in self.lists.items() if owner.uid == uid]

    def _room(self, uid: int) -> int:
        return _BYTES_PER_USER - sum(each.order.cost for each in self._of(uid))

    def _remove(self, owner: Owner, now: float) -> None:
        if announced := self.lists.pop(owner, None):
            announced.stop("", now)
