"""How much of their time readers spend waiting for the store. The loop calls all of this.

A file waits once, however many reads the kernel has sent for it.
"""

import time
from collections import Counter, deque
from typing import NamedTuple

from s3mountfs.metrics import Metrics

_PERIOD_SECONDS = 1.0
_PERIODS_KEPT = 60
_PERIODS_OF_A_READER = 5
_MOST_MISSED_FILES = 200_000


class _Period(NamedTuple):
    reader_seconds: float
    waited: float
    waited_for_names: float
    missed_files: int
    missed_again: int


class Summary(NamedTuple):
    """Of the last minute in which anything was read."""

    share: float
    """Of the readers' time."""
    share_for_names: float
    """Of the waiting."""
    share_repeated: float
    """Of the files that missed."""


class Waits:
    def __init__(self, metrics: Metrics) -> None:
        self.opens: Counter[int] = Counter()
        """In this period, by thread."""
        self.missed_at = float("-inf")
        self._metrics = metrics
        self._waiting = self._waiting_for_names = self._most_waiting = 0
        self._counted_at = self._period_began = time.monotonic()
        self._waited = self._waited_for_names = 0.0
        self._earlier: deque[tuple[Counter[int], int]] = deque(maxlen=_PERIODS_OF_A_READER)
        self._periods: deque[_Period] = deque(maxlen=_PERIODS_KEPT)
        self._missed: set[int] = set()
        self._missed_files = self._missed_again = 0
        self._bytes_read = metrics.bytes_read

    def change(self, count: int, *, for_names: bool = False) -> None:
        """So many more begin to wait, or fewer."""
        self.seconds()
        self._waiting += count
        self._waiting_for_names += count * for_names
        self._most_waiting = max(self._most_waiting, self._waiting)

    def add_for_names(self, seconds: float) -> None:
        """For a wait that is known only once it is over."""
        self._waited += seconds
        self._waited_for_names += seconds
        self._metrics.wait_seconds += seconds

    def note_missed_file(self, path: str) -> None:
        self._missed_files += 1
        self.missed_at = self._counted_at
        if (mark := hash(path)) in self._missed:
            self._missed_again += 1
        elif len(self._missed) < _MOST_MISSED_FILES:
            self._missed.add(mark)

    def seconds(self) -> float:
        """The total that readers have waited, brought up to date."""
        now = time.monotonic()
        elapsed, self._counted_at = now - self._counted_at, now
        self._waited += elapsed * self._waiting
        self._waited_for_names += elapsed * self._waiting_for_names
        self._metrics.wait_seconds += elapsed * self._waiting
        return float(self._metrics.wait_seconds)

    def readers(self) -> int:
        """The threads that have opened several files lately. If none has, as many as have waited at once.

        The second can be too many, as a reader goes on before a busy worker has reported its read.
        """
        opens = sum((each for each, _ in self._earlier), self.opens)
        most = max([1, self._most_waiting, *(most for _, most in self._earlier)])
        return sum(count > 1 for count in opens.values()) or most

    def summarise(self) -> Summary:
        """Call this several times a second."""
        self.seconds()
        if (elapsed := self._counted_at - self._period_began) >= _PERIOD_SECONDS:
            self._end_period(elapsed)
        spent, waited, for_names, missed, again = map(sum, zip(*self._periods, [0] * 5, strict=True))
        return Summary(min(1, waited / (spent or 1)), for_names / (waited or 1), again / (missed or 1))

    def _end_period(self, elapsed: float) -> None:
        if self.opens or self._waited or self._metrics.bytes_read != self._bytes_read:
            waited, misses = (self._waited, self._waited_for_names), (self._missed_files, self._missed_again)
            self._periods.append(_Period(self.readers() * elapsed, *waited, *misses))
        self._earlier.append((self.opens, self._most_waiting))
        self.opens, self._most_waiting, self._bytes_read = Counter(), self._waiting, self._metrics.bytes_read
        self._period_began, self._waited, self._waited_for_names = self._counted_at, 0.0, 0.0
        self._missed_files = self._missed_again = 0


class FileWaits:
    """The waits of one open file, which count as one while they overlap."""

    def __init__(self, waits: Waits, path: str) -> None:
        self._waits, self._path = waits, path
        self._reads, self._has_missed = 0, False

    def begin(self) -> None:
        self._reads += 1
        if self._reads == 1:
            self._waits.change(1)
        if not self._has_missed:
            self._has_missed = True
            self._waits.note_missed_file(self._path)

    def end(self) -> None:
        self._reads -= 1
        if not self._reads:
            self._waits.change(-1)
