"""The figures behind `stats` and the Prometheus metrics. docs/monitoring.md explains each key."""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from s3mountfs._version import __version__
from s3mountfs.config import Settings
from s3mountfs.control import Message
from s3mountfs.metrics import Metrics

SCHEMA = 1
"""Raised when a key is removed or changes its meaning."""
COUNTERS = (
    "opens", "bytes_read", "bytes_fetched", "memory_hits", "disk_hits", "misses",
    "lookahead_fetched", "lookahead_used", "retries", "throttled", "hedges", "errors",
)  # fmt: skip
PERCENTILES = (50, 90, 99)
DOLLARS_PER_THOUSAND = {"get": 0.0004, "head": 0.0004, "list": 0.005}
"""S3 Standard's request prices."""
RATE_WINDOW_SECONDS = 5


class Reporter:
    def __init__(self, settings: Settings, metrics: Metrics, usage: Callable[[], dict[str, int]]) -> None:
        self._settings = settings
        self._metrics = metrics
        self._usage = usage
        self._started = time.monotonic()
        self._samples = deque([self._sample()], maxlen=RATE_WINDOW_SECONDS)
        threading.Thread(target=self._keep_sampling, name="rates", daemon=True).start()

    def report(self) -> Message:
        metrics, settings = self._metrics, self._settings
        requests = dict(metrics.requests)
        (then, read_then, fetched_then), (now, read, fetched) = self._samples[0], self._sample()
        return {
            "schema": SCHEMA,
            "version": __version__,
            "pid": os.getpid(),
            "source": str(settings.source),
            "mountpoint": str(settings.mountpoint),
            "cache_dir": str(settings.cache_dir),
            "log_file": str(settings.log_file) if settings.log_file else None,
            "uptime": now - self._started,
            **{name: getattr(metrics, name) for name in COUNTERS},
            "lookahead_wasted": max(0, metrics.lookahead_fetched - metrics.lookahead_used),
            "read_rate": (read - read_then) / (now - then),
            "fetch_rate": (fetched - fetched_then) / (now - then),
            "requests": requests,
            "estimated_cost": {kind: n * DOLLARS_PER_THOUSAND[kind] / 1000 for kind, n in requests.items()},
            "latency": {kind: percentiles(seconds) for kind, seconds in metrics.latencies.items()},
            **self._usage(),
            "resident_memory": int(Path("/proc/self/statm").read_text().split()[1])
            * os.sysconf("SC_PAGE_SIZE"),
            "latest_errors": [failure._asdict() for failure in list(metrics.latest_errors)],
        }

    def _sample(self) -> tuple[float, int, int]:
        return time.monotonic(), self._metrics.bytes_read, self._metrics.bytes_fetched

    def _keep_sampling(self) -> None:
        while True:
            time.sleep(1)
            self._samples.append(self._sample())


def percentiles(values: Iterable[float]) -> dict[str, float | None]:
    ordered = sorted(values)
    return {f"p{p}": ordered[math.ceil(len(ordered) * p / 100) - 1] if ordered else None for p in PERCENTILES}
