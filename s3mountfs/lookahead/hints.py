"""Policy: which of the files that a loader has announced to fetch next.

A loader's workers each take a batch, so the announced order is read in many places at once. Every open moves
one of those fronts, and the files just ahead of each front come first. What memory is left goes to the rest
in order, which includes the batches that no worker has begun. A file that stays behind every front for some
seconds was skipped, or served by the page cache, and stops counting.

A list may be wrong. So a front earns its depth by a run of opens, and a list that has few runs is misleading.
"""

from collections import deque
from collections.abc import Sequence
from itertools import islice

_AHEAD_OF_A_FRONT, _AHEAD_OF_A_NEW_FRONT = 64, 3
_FILES_IN_A_ROUND_TRIP = 8
_AHEAD_OF_ALL, _AHEAD_UNTIL_PROVED = 768, 256
_NEAR_A_FRONT = (0, -1, 1, -2, 2, -3)
"""A sample's files may be opened in another order, and small batches overtake each other."""
_PROVING_RUN = 4
_OPENS_JUDGED, _LEAST_ORDERLY = 128, 32
_MOST_FRONTS, _OPENS_OF_ALL_READERS = 128, 48
FARTHEST_JUMP = 16_384
_PASS_SECONDS = 3.0
_ORDERED_SHARE = 0.6


class HintWindow:
    def __init__(self, now: float) -> None:
        self.used_at, self.opened_at = now, float("-inf")
        self.opens = 0
        self.is_misleading = False
        self._orderly = 0
        self._is_proved = False
        self._paths: list[str] = []
        self.base = 0
        """The position of `_paths[0]`. Those before it have been passed."""
        self._positions: dict[str, list[int]] = {}
        """A sampler may repeat a path, and the next epoch does."""
        self._lead = 0
        self._opened: set[int] = set()
        self._named: set[int] = set()
        """Given out to be fetched, and not yet opened."""
        self._fronts: dict[int, tuple[int, int]] = {}
        """For the position that each reader opens next: how far its files have been named, and its run."""
        self._moved: set[int] = set()
        self._latest_fronts: deque[int] = deque(maxlen=_OPENS_OF_ALL_READERS)
        self._batch_starts: deque[int] = deque()
        """The positions at which announcements began, and that no reader has reached."""
        self._highest = self._cursor = 0
        self._passes_at = now + _PASS_SECONDS
        self._lowest_lately: list[int | None] = [None, None]

    def __contains__(self, path: str) -> bool:
        return path in self._positions

    @property
    def unreached(self) -> int:
        return self._end() - self._highest

    def extend(self, paths: Sequence[str], lead: int) -> None:
        """`lead` is how far the readers may be apart, or 0."""
        if lead:
            self._batch_starts.append(self._end())
        for position, path in enumerate(paths, self.base + len(self._paths)):
            self._positions.setdefault(path, []).append(position)
        self._paths += paths
        self._lead = lead
        self._moved.update(self._fronts)

    def note_open(self, path: str, now: float) -> None:
        positions = self._positions.get(path, [])
        position = next((each for each in positions if each not in self._opened), None)
        if position is None:
            return
        if position != positions[0] and position > self._highest + max(self._lead, FARTHEST_JUMP):
            return  # The same sample has opened its file again.
        self.used_at = self.opened_at = now
        self._opened.add(position)
        self._named.discard(position)
        self._judge(position, self._move_front(position))
        lowest = self._lowest_lately[1]
        self._lowest_lately[1] = position if lowest is None else min(lowest, position)

    def _move_front(self, position: int) -> int:
        """Move the front that this open belongs to. Gives how many opens in order it has had."""
        fronts = self._fronts
        if (front := position) not in fronts:
            front = next((position + step for step in _NEAR_A_FRONT if position + step in fronts), position)
        # One that is a little ahead may be another reader's, so it stays.
        named_to, run = fronts[front] if front > position else fronts.pop(front, (0, 0))
        front = max(front, position + 1)
        fronts[front] = max(named_to, front), run + 1
        self._moved.add(front)
        self._latest_fronts.append(front)
        if len(fronts) > _MOST_FRONTS:
            del fronts[next(iter(fronts))]
        return run + 1

    def _judge(self, position: int, run: int) -> None:
        if not self.opens and position > self._cursor + self._lead:  # The reader has skipped the start.
            self._cursor = self._highest = position
        self.opens += 1
        self._orderly += run > 1
        if run >= _PROVING_RUN:
            self._is_proved, self._highest = True, max(self._highest, position + 1)
        self._highest = max(self._highest, self.base + len(self._opened))
        if not self.opens % _OPENS_JUDGED:
            self.is_misleading, self._orderly = self._orderly < _LEAST_ORDERLY, 0

    def urgent(self, capacity: int) -> list[str]:
        """The files just ahead of the fronts that have moved, nearest first. Memory holds `capacity`."""
        # A front also stays behind where a batch has ended.
        readers = max(1, min(len(self._fronts.keys() & self._latest_fronts), 16))
        least = max(2, min(_FILES_IN_A_ROUND_TRIP, capacity // (2 * readers)))
        depth = max(least, min(_AHEAD_OF_A_FRONT, int(capacity * (1 - _ORDERED_SHARE)) // readers))
        found = [(depth, each) for each in self._coming_starts(readers, least) if self._take(each)]
        for front in self._moved:
            if front in self._fronts:
                named_to, run = self._fronts[front]
                earned = depth if run >= _PROVING_RUN else min(depth, run * _AHEAD_OF_A_NEW_FRONT)
                stop = max(named_to, min(front + earned, self._end()))
                self._fronts[front] = stop, run
                found += [(each - front, each) for each in range(named_to, stop) if self._take(each)]
        self._moved.clear()
        return [self._paths[position - self.base] for _, position in sorted(found)]

    def _coming_starts(self, batches: int, files: int) -> list[int]:
        """The first positions of the next batches. In order, a small memory would not reach them in time."""
        starts = self._batch_starts
        while starts and (starts[0] < self.base or starts[0] in self._opened):
            starts.popleft()
        coming = islice((start for start in starts if start not in self._opened), batches * self._is_proved)
        return [each for start in coming for each in range(start, min(start + files, self._end()))]

    def in_order(self, capacity: int, most: int) -> list[str]:
        """Up to `most` further files."""
        reach = max(_AHEAD_OF_ALL, self._lead // 2) if self._is_proved else _AHEAD_UNTIL_PROVED
        stop = min(self._end(), self._highest + reach)
        most, found = min(most, max(2, int(capacity * _ORDERED_SHARE)) - len(self._named)), list[str]()
        while self._cursor < stop and len(found) < most:
            if self._take(self._cursor):
                found.append(self._paths[self._cursor - self.base])
            self._cursor += 1
        return found

    def passed(self, now: float) -> list[str]:
        """The files that were named, and that the readers have left behind."""
        if now < self._passes_at or self._lowest_lately[1] is None:
            return []
        earlier, latest = self._lowest_lately
        self._passes_at, self._lowest_lately = now + _PASS_SECONDS, [latest, None]
        if earlier is None or latest is None:
            return []
        stop, skipped = min(earlier, latest), []
        for position in range(self.base, stop):
            path = self._paths[position - self.base]
            del self._positions[path][0]
            if not self._positions[path]:
                del self._positions[path]
            self._opened.discard(position)
            if position in self._named:
                self._named.remove(position)
                skipped.append(path)
        del self._paths[: max(0, stop - self.base)]
        self.base, self._cursor = max(self.base, stop), max(self._cursor, stop)
        self._fronts = {front: state for front, state in self._fronts.items() if front >= stop}
        return skipped

    def _end(self) -> int:
        return self.base + len(self._paths)

    def _take(self, position: int) -> bool:
        if position in self._named or position in self._opened:
            return False
        self._named.add(position)
        return True
