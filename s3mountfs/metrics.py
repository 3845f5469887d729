"""What a mount has done so far.

Counters are bumped without a lock: `+=` on an attribute holds the GIL throughout.
"""

import logging
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

log = logging.getLogger(__name__)

REQUEST_KINDS = ("get", "head", "list")


class Failure(NamedTuple):
    time: float
    key: str
    message: str


@dataclass(slots=True)
class Metrics:
    opens: int = 0
    bytes_read: int = 0
    """Asked of us by the kernel. Repeats that its page cache serves never get here."""
    bytes_fetched: int = 0
    memory_hits: int = 0
    disk_hits: int = 0
    misses: int = 0
    """Chunk reads that waited for the network."""
    lookahead_fetched: int = 0
    """Bytes fetched before anybody asked for them."""
    lookahead_used: int = 0
    """The part of those that was read later. The rest is wasted, so far."""
    retries: int = 0
    throttled: int = 0
    hedges: int = 0
    errors: int = 0
    requests: dict[str, int] = field(default_factory=lambda: dict.fromkeys(REQUEST_KINDS, 0))
    latencies: dict[str, deque[float]] = field(
        default_factory=lambda: {kind: deque(maxlen=1024) for kind in REQUEST_KINDS}
    )
    """Seconds that the latest successful requests took."""
    latest_errors: deque[Failure] = field(default_factory=lambda: deque(maxlen=20))

    def report_error(self, key: str, message: str) -> None:
        """Keep and log a failure that reached a reader, since loaders tend to hide it."""
        self.errors += 1
        self.latest_errors.append(Failure(time.time(), key, message))
        log.error("%s: %s", key, message)
