"""Policy: how much look-ahead may do, from what it does to readers and whether its guesses get read.

A blind fill fetches files that nobody is known to want soon, so it must use only what the readers leave. The
controller learns how long their requests take while it is idle, and compares that with how long they take
while it runs. Slower requests are harmless if enough of them are about to become hits, so it weighs the
slowdown by the share that will still miss. It opens up fast while readers are unharmed, and backs off when
they are harmed or the store throttles. After each retreat it waits twice as long before it tries for more.

There is no I/O here and no clock: callers pass the time.
"""

from enum import Enum
from statistics import median

from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.model import MIB

_FIRST_SLOTS = 4
_TOLERATED_SLOWDOWN = 1.1
_TOLERATED_THROTTLING = 0.01
_SHORTEST_STEP, _LONGEST_STEP = 0.08, 1.0
_SAMPLES = 8
_BASELINE_SAMPLES = 32
_SHORTEST_HOLD, _LONGEST_HOLD = 0.25, 32.0
_WINDOW_SECONDS = 1.0
_SMALLEST_WINDOW, _AMPLE_WINDOW = 4 * MIB, 128 * MIB
"""For all streams together. More than the second only costs fresh pages, unless the link needs it."""
_REQUESTS_AHEAD = 2
_FIRST_SUSPENSION, _LONGEST_SUSPENSION = 30.0, 960.0


class PrefetchKind(Enum):
    """Each kind, with how much of it to expect to be read before judging, and the share that has to be."""

    FILL = "filling the cache", 64, 0.25
    NEXT_FILES = "fetching the next files", 256, 0.15
    READ_AHEAD = "reading far ahead", 48 * MIB, 0.5
    FIRST_CHUNK = "fetching whole first chunks", 6, 0.3
    NEXT_FOLDERS = "listing the next folders", 128, 0.15


class HitRateGate:
    """Suspends a kind of guess that does not get read, for twice as long each time."""

    def __init__(self, kind: PrefetchKind) -> None:
        _, self._evidence, self._least_share = kind.value
        self._expected = self._observed = 0.0
        self._suspension, self._resumes_at = _FIRST_SUSPENSION, float("-inf")

    def is_open(self, now: float) -> bool:
        return now >= self._resumes_at

    def note(self, now: float, *, expected: float = 0, observed: float = 0) -> None:
        if not self.is_open(now):
            return
        self._expected += expected
        self._observed += observed
        if self._expected < self._evidence:
            return
        if self._observed >= self._least_share * self._expected:
            self._suspension = _FIRST_SUSPENSION
        else:
            self._resumes_at = now + self._suspension
            self._suspension = min(2 * self._suspension, _LONGEST_SUSPENSION)
        self._expected = self._observed = 0


class Controller:
    def __init__(self, connections: int) -> None:
        self.slots = min(_FIRST_SLOTS, connections)
        """How many requests a blind fill may have in flight."""
        self.restraint = ""
        """Why that is not more, if readers are the reason."""
        self.gates = {kind: HitRateGate(kind) for kind in PrefetchKind}
        self.reader_requests = 0
        self._connections = connections
        self._baselines: dict[int, list[float]] = {}
        """By size class, the latest times of readers' requests that no fill has disturbed."""
        self._slowdowns: list[float] = []
        self._replies = self._throttled = 0
        self._decided_at = self._grows_at = float("-inf")
        self._hold, self._growth = _SHORTEST_HOLD, 4
        self._throughput, self._quickest = 0.0, 0.0
        """Bytes a second, and the seconds of a full-sized request that nothing has delayed."""

    def note_reader(self, size: int, began: float, now: float, is_disturbed: bool, floor: float = 0) -> None:
        """A request that a reader waited for has ended, after all its attempts. `floor` is no slowdown."""
        self.reader_requests += 1
        baseline = self._baselines.setdefault(size.bit_length() // 2, [])
        if not is_disturbed:
            baseline.append(now - began)
            del baseline[:-_BASELINE_SAMPLES]
        elif began >= self._decided_at:
            self._slowdowns.append((now - began) / max(median(baseline), floor) if baseline else 1)

    def note_replies(self, count: int, size: int, seconds: float, in_flight: int) -> None:
        """Replies of about this size and duration have come, beside others in flight."""
        self._replies += count
        if size >= MIB // 2 and seconds > 0:
            rate = size / seconds * in_flight
            self._throughput = rate if rate > self._throughput else 0.75 * self._throughput + 0.25 * rate
            if size >= REQUEST_SIZE:
                self._quickest = min(seconds, self._quickest * 1.001 or seconds)

    def note_throttling(self) -> None:
        self._throttled += 1

    def read_ahead_window(self) -> int:
        """For all streams together: what the link brings in a second, or a fast one during two requests."""
        needed = self._throughput * _REQUESTS_AHEAD * self._quickest
        return int(max(_SMALLEST_WINDOW, min(self._throughput * _WINDOW_SECONDS, _AMPLE_WINDOW), needed))

    def is_due(self, now: float) -> bool:
        return now - self._decided_at >= _SHORTEST_STEP

    def update(self, now: float, readers_wait: bool, coming_hits: float) -> bool:
        """Call this while a fill runs. `coming_hits` is the share of reads that it is about to serve.

        Returns whether there was enough to decide on.
        """
        is_late = now - self._decided_at >= _LONGEST_STEP
        if self._throttled > _TOLERATED_THROTTLING * self._replies and self.slots:
            self._retreat(now, 0.5, "the store throttles")
        elif len(self._slowdowns) >= (1 if is_late else _SAMPLES) and self.slots:
            slowdown = median(self._slowdowns)
            if (harm := slowdown * (1 - coming_hits)) > _TOLERATED_SLOWDOWN:
                self._retreat(
                    now, min(0.75, 1 / harm), f"it made readers' requests {slowdown:.1f} times slower"
                )
            else:
                self._advance(now)
        elif not self.slots or not (readers_wait or self._slowdowns):
            self._advance(now)
        else:
            return False
        self._decided_at, self._slowdowns = now, []
        self._replies = self._throttled = 0
        return True

    def _retreat(self, now: float, factor: float, reason: str) -> None:
        self.slots, self.restraint, self._growth = int(self.slots * factor), reason, 2
        if now >= self._grows_at:  # Otherwise this is still the same retreat.
            self._grows_at, self._hold = now + self._hold, min(2 * self._hold, _LONGEST_HOLD)

    def _advance(self, now: float) -> None:
        if now < self._grows_at:
            return
        if now > self._grows_at + 2 * _LONGEST_STEP and self.slots:  # The step before has done no harm.
            self._hold = max(self._hold / 2, _SHORTEST_HOLD)
        self.slots = min(max(1, self.slots * self._growth), self._connections)
        if self.slots == self._connections:
            self.restraint = ""
