"""Mounts that stand for the nodes of a cluster, with one shared cache."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tests.support.helpers import Digest, digest, wait_until
from tests.support.processes import is_idle, report_of
from tests.support.sandbox import Mount, Sandbox, Server

PREFIX = "team cache"


def cache_flags(cache: Server) -> list[str]:
    return ["--shared-cache", cache.source(PREFIX), "--shared-cache-endpoint-url", cache.url]


def mount_node(sandbox: Sandbox, origin: Server, cache: Server, **options: Any) -> Mount:
    """Unless told otherwise, it has no disk cache and fetches no file on a guess."""
    options = {"cache_size": 0, "prefetch": "off", "workers": 1} | options
    return sandbox.mount(origin, *cache_flags(cache), **options)


def shared_stats(node: Mount) -> dict[str, Any]:
    return report_of(node.path)["shared_cache"]


def settle(*nodes: Mount) -> None:
    """Wait until their fetches and writes have ended."""
    wait_until(lambda: all(is_idle(node.path) for node in nodes))


def read_at_once(paths: list[Path]) -> list[Digest]:
    with ThreadPoolExecutor(len(paths)) as pool:
        return list(pool.map(lambda path: digest(path.read_bytes()), paths))
