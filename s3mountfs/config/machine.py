"""Defaults that depend on the machine."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from s3mountfs.errors import ConfigError
from s3mountfs.model import GIB, MIB

MIN_MEMORY_LIMIT = 32 * MIB
MAX_DEFAULT_MEMORY_LIMIT = 4 * GIB


def default_cache_dir() -> Path:
    import platformdirs

    with contextlib.suppress(RuntimeError):  # A container's user may have no home folder.
        if (folder := platformdirs.user_cache_path("s3mountfs")).is_absolute():
            return folder
    raise ConfigError("There is no home folder to hold the cache. Set HOME, or give a --cache-dir.")


def default_memory_limit() -> int:
    """A quarter of what this process may use."""
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    available = min([ram, *cgroup_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])
    return max(MIN_MEMORY_LIMIT, min(available // 4, MAX_DEFAULT_MEMORY_LIMIT))


def cgroup_limits(membership: Path, hierarchy: Path) -> Iterator[int]:
    """The memory limits of our cgroup and of its ancestors, where Slurm and Kubernetes set them."""
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:
            top, limit = hierarchy, "memory.max"
        elif "memory" in controllers.split(","):
            top, limit = hierarchy / "memory", "memory.limit_in_bytes"
        else:
            continue
        cgroup = Path(name.lstrip("/"))
        for level in (cgroup, *cgroup.parents):
            with contextlib.suppress(OSError, ValueError):  # No such level here, or "max".
                yield int((top / level / limit).read_text())
