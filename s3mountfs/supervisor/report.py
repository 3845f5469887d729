"""The figures behind `stats` and the Prometheus metrics. docs/monitoring.md explains each key."""

import math
import os
import time
from collections import deque
from collections.abc import Iterable

from s3mountfs._version import __version__
from s3mountfs.config import Settings, machine
from s3mountfs.control import Message
from s3mountfs.metrics import COUNTERS, GAUGES, REQUEST_KINDS, SHARED_COUNTERS, Metrics
from s3mountfs.supervisor.children import process_fields
from s3mountfs.supervisor.supervisor import Supervisor
from s3mountfs.threads import start_thread

SCHEMA = 1
"""Raised when a key is removed or changes its meaning."""
PERCENTILES = (50, 90, 99)
DOLLARS_PER_THOUSAND = {"get": 0.0004, "head": 0.0004, "list": 0.005}
"""S3 Standard's request prices."""
RATE_WINDOW_SECONDS = 5


class Reporter:
    def __init__(self, settings: Settings, metrics: Metrics, supervisor: Supervisor) -> None:
        self._settings = settings
        self._metrics = metrics
        self._supervisor = supervisor
        self._started = time.monotonic()
        self._samples = deque([self._sample()], maxlen=RATE_WINDOW_SECONDS)
        start_thread("rates", self._keep_sampling)

    def report(self) -> Message:
        metrics, settings = self._metrics, self._settings
        requests = metrics.requests
        children = [(child.role, child.process.pid) for child in self._supervisor.children]
        processes = [_usage(role, pid) for role, pid in [("supervisor", os.getpid()), *children]]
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
            **{name: getattr(metrics, name) for name in COUNTERS + GAUGES},
            "lookahead_wasted": max(0, metrics.lookahead_fetched - metrics.lookahead_used),
            "lookahead_state": metrics.lookahead,
            "wait_seconds": metrics.wait_seconds,
            "wait_share": metrics.wait_share,
            "advice": metrics.advice,
            "read_rate": (read - read_then) / (now - then),
            "fetch_rate": (fetched - fetched_then) / (now - then),
            "requests": requests,
            "estimated_cost": {kind: n * DOLLARS_PER_THOUSAND[kind] / 1000 for kind, n in requests.items()},
            "latency": {kind: percentiles(metrics.latencies(kind)) for kind in REQUEST_KINDS},
            "shared_cache": self._shared_cache(),
            "memory_limit": settings.memory_limit,
            "resident_memory": sum(process["resident_memory"] for process in processes),
            "usable_cores": machine.usable_cores(os.sched_getaffinity(os.getpid())),
            "processes": processes,
            "restarts": dict(self._supervisor.restarts),
            "latest_errors": [failure._asdict() for failure in metrics.latest_errors()],
        }

    def _shared_cache(self) -> Message | None:
        if self._settings.shared_cache is None:
            return None
        shared = self._metrics.shared
        counters = {name: getattr(shared, name) for name in SHARED_COUNTERS}
        return {"location": str(self._settings.shared_cache), "state": shared.state, **counters}

    def _sample(self) -> tuple[float, int, int]:
        return time.monotonic(), self._metrics.bytes_read, self._metrics.bytes_fetched

    def _keep_sampling(self) -> None:
        while True:
            time.sleep(1)
            self._samples.append(self._sample())


def _usage(role: str, pid: int) -> Message:
    fields = process_fields(pid)
    ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
    return {
        "role": role,
        "pid": pid,
        "cpu_seconds": ticks / os.sysconf("SC_CLK_TCK"),
        "resident_memory": pages * os.sysconf("SC_PAGE_SIZE"),
    }


def percentiles(values: Iterable[float]) -> dict[str, float | None]:
    ordered = sorted(values)
    return {f"p{p}": ordered[math.ceil(len(ordered) * p / 100) - 1] if ordered else None for p in PERCENTILES}
