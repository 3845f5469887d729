"""What a mount has done so far.

The figures lie in memory that the supervisor shares with the server. So the supervisor reports them without
asking anybody, and they outlive the server. Only the server writes, and needs no lock: `+=` on a field
holds the GIL throughout.
"""

import ctypes
import logging
import time
from typing import ClassVar, NamedTuple

log = logging.getLogger(__name__)

REQUEST_KINDS = {"get": 0, "head": 1, "list": 2}
COUNTERS = (
    "opens", "bytes_read", "bytes_fetched", "memory_hits", "disk_hits", "misses",
    "lookahead_fetched", "lookahead_used", "retries", "throttled", "hedges", "errors",
)  # fmt: skip
GAUGES = ("memory_used", "disk_used", "disk_limit", "open_files")
SHARED_COUNTERS = (
    "hits", "misses", "waits", "writes", "damaged", "failures", "gets", "puts", "bytes_read", "bytes_written",
)  # fmt: skip
_LATENCIES_KEPT = 1024
_ERRORS_KEPT = 20
_TEXT_BYTES = 4096


class Failure(NamedTuple):
    time: float
    key: str
    message: str


class _StoredFailure(ctypes.Structure):
    _fields_: ClassVar = [
        ("time", ctypes.c_double),
        ("key", ctypes.c_char * _TEXT_BYTES),
        ("message", ctypes.c_char * _TEXT_BYTES),
    ]


class SharedCacheMetrics(ctypes.Structure):
    _fields_: ClassVar = [
        *((name, ctypes.c_int64) for name in SHARED_COUNTERS),
        ("_state", ctypes.c_char * _TEXT_BYTES),
    ]

    @property
    def state(self) -> str:
        """Whether it is used, and why not."""
        return str(self._state.decode(errors="replace"))

    def set_state(self, line: str) -> None:
        self._state = line.encode(errors="backslashreplace")[:_TEXT_BYTES]


class Metrics(ctypes.Structure):
    """docs/monitoring.md says what each of `COUNTERS` and `GAUGES` means."""

    _fields_: ClassVar = [
        *((name, ctypes.c_int64) for name in COUNTERS + GAUGES),
        ("wait_seconds", ctypes.c_double),
        ("wait_share", ctypes.c_double),
        ("shared", SharedCacheMetrics),
        ("_sent", ctypes.c_int64 * len(REQUEST_KINDS)),
        ("_answered", ctypes.c_int64 * len(REQUEST_KINDS)),
        ("_latencies", ctypes.c_double * (_LATENCIES_KEPT * len(REQUEST_KINDS))),
        ("_lookahead", ctypes.c_char * _TEXT_BYTES),
        ("_advice", ctypes.c_char * _TEXT_BYTES),
        ("_failures", _StoredFailure * _ERRORS_KEPT),
    ]

    @property
    def requests(self) -> dict[str, int]:
        return dict(zip(REQUEST_KINDS, self._sent, strict=True))

    @property
    def lookahead(self) -> str:
        """What it is doing, and why it holds back."""
        return str(self._lookahead.decode(errors="replace"))

    @property
    def advice(self) -> str:
        """What would shorten the readers' waits."""
        return str(self._advice.decode(errors="replace"))

    def set_lookahead(self, line: str, advice: str) -> None:
        self._lookahead, self._advice = line.encode(errors="backslashreplace")[:_TEXT_BYTES], advice.encode()

    def note_request(self, kind: str, count: int = 1) -> None:
        self._sent[REQUEST_KINDS[kind]] += count

    def note_latency(self, kind: str, seconds: float) -> None:
        row, answered = REQUEST_KINDS[kind], self._answered
        self._latencies[row * _LATENCIES_KEPT + answered[row] % _LATENCIES_KEPT] = seconds
        answered[row] += 1

    def latencies(self, kind: str) -> list[float]:
        """Seconds that the latest successful requests took, in rising order."""
        row = REQUEST_KINDS[kind]
        first = row * _LATENCIES_KEPT
        return sorted(self._latencies[first : first + min(self._answered[row], _LATENCIES_KEPT)])

    def report_error(self, key: str, message: str) -> None:
        """Keep and log a failure that reached a reader, since loaders tend to hide it."""
        texts = (text.encode(errors="backslashreplace")[:_TEXT_BYTES] for text in (key, message))
        self._failures[self.errors % _ERRORS_KEPT] = _StoredFailure(time.time(), *texts)
        self.errors += 1
        log.error("%s: %s", key, message)

    def latest_errors(self) -> list[Failure]:
        numbers = range(max(0, self.errors - _ERRORS_KEPT), self.errors)
        return [
            Failure(kept.time, kept.key.decode(errors="replace"), kept.message.decode(errors="replace"))
            for kept in (self._failures[number % _ERRORS_KEPT] for number in numbers)
        ]
