"""The report of `stats`, for Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from s3mountfs.control import Message
from s3mountfs.errors import MountError
from s3mountfs.threads import when_there_is_room

# Key in the report: name, type, help.
_PLAIN = {
    "opens": ("opens", "counter", "Files opened."),
    "bytes_read": ("read_bytes", "counter", "Bytes that the kernel asked for."),
    "bytes_fetched": ("fetched_bytes", "counter", "Bytes fetched from the store."),
    "memory_hits": ("memory_hits", "counter", "Chunk reads served from memory."),
    "disk_hits": ("disk_hits", "counter", "Chunk reads served from the disk cache."),
    "misses": ("misses", "counter", "Chunk reads that waited for the network."),
    "wait_seconds": ("wait_seconds", "counter", "Time that readers' requests have waited for the store."),
    "lookahead_fetched": ("lookahead_fetched_bytes", "counter", "Bytes fetched before they were asked for."),
    "lookahead_used": ("lookahead_used_bytes", "counter", "Bytes of look-ahead that were read later."),
    "retries": ("retries", "counter", "Requests that were repeated."),
    "throttled": ("throttled", "counter", "Requests that the store throttled."),
    "hedges": ("hedges", "counter", "Slow requests that were doubled."),
    "errors": ("errors", "counter", "Failures that reached a reader."),
    "memory_used": ("memory_used_bytes", "gauge", "Memory that holds data."),
    "memory_limit": ("memory_limit_bytes", "gauge", "Limit of the memory that holds data."),
    "disk_used": ("disk_used_bytes", "gauge", "Size of the disk cache."),
    "disk_limit": ("disk_limit_bytes", "gauge", "Limit of the disk cache."),
    "open_files": ("open_files", "gauge", "Files that are open now."),
}
_SHARED_CACHE = {
    "hits": ("hits", "Fetches that the shared cache answered."),
    "misses": ("misses", "Fetches that went on from the shared cache to the origin."),
    "waits": ("waits", "Fetches that were left to another node."),
    "writes": ("writes", "Entries written to the shared cache."),
    "damaged": ("damaged", "Entries that did not verify."),
    "failures": ("failures", "Requests to the shared cache that failed."),
    "gets": ("gets", "GETs sent to the shared cache."),
    "puts": ("puts", "PUTs sent to the shared cache."),
    "bytes_read": ("read_bytes", "Bytes read from the shared cache."),
    "bytes_written": ("written_bytes", "Bytes written to the shared cache."),
}
_BY_KIND = {
    "requests": ("requests", "counter", "Requests sent to the store."),
    "estimated_cost": ("estimated_cost_dollars", "counter", "Cost of the requests at S3 Standard's prices."),
}
_BY_PROCESS = {
    "cpu_seconds": ("process_cpu_seconds", "counter", "CPU time of each of the mount's processes."),
    "resident_memory": ("process_resident_memory_bytes", "gauge", "Memory of each of the mount's processes."),
}
_RESTARTS = ("restarts", "counter", "Processes that died or hung, and were replaced.")
_LATENCY = ("request_latency_seconds", "gauge", "Percentiles over the latest successful requests.")


class _ReportCollector(Collector):
    def __init__(self, report: Callable[[], Message]) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        report = self._report()
        mount = {"source": report["source"], "mountpoint": report["mountpoint"]}
        for key, family in _PLAIN.items():
            yield _metric(*family, [(mount, report[key])])
        if shared := report["shared_cache"]:
            for key, (name, help) in _SHARED_CACHE.items():
                yield _metric(f"shared_cache_{name}", "counter", help, [(mount, shared[key])])
        for key, family in _BY_KIND.items():
            yield _metric(*family, [({**mount, "kind": kind}, value) for kind, value in report[key].items()])
        restarts = [({**mount, "role": role}, count) for role, count in report["restarts"].items()]
        yield _metric(*_RESTARTS, restarts)
        for key, family in _BY_PROCESS.items():
            labelled = enumerate(report["processes"])
            yield _metric(
                *family, [({**mount, "role": p["role"], "number": str(n)}, p[key]) for n, p in labelled]
            )
        latencies = [
            ({**mount, "kind": kind, "percentile": name.removeprefix("p")}, seconds)
            for kind, percentiles in report["latency"].items()
            for name, seconds in percentiles.items()
            if seconds is not None
        ]
        yield _metric(*_LATENCY, latencies)


def _metric(name: str, kind: str, help: str, samples: list[tuple[dict[str, str], float]]) -> Metric:
    metric = Metric(f"s3mountfs_{name}", help, kind)
    for labels, value in samples:
        metric.add_sample(metric.name + ("_total" if kind == "counter" else ""), labels, value)
    return metric


def serve_metrics(address: str, port: int, report: Callable[[], Message]) -> None:
    registry = CollectorRegistry()
    registry.register(_ReportCollector(report))
    ProcessCollector(registry=registry)
    try:
        when_there_is_room(lambda: start_http_server(port, address, registry))
    except (OSError, UnicodeError) as error:
        raise MountError(
            f"Cannot serve metrics on {address}:{port}: {getattr(error, 'strerror', error)}. "
            "Choose another --metrics-port or --metrics-address."
        ) from None
