"""Defaults that depend on the machine."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from s3mountfs.config.binding import mount_cpus
from s3mountfs.errors import ConfigError
from s3mountfs.model import GIB, KIB, MIB

MIN_MEMORY_LIMIT = 32 * MIB
MAX_DEFAULT_MEMORY_LIMIT = 4 * GIB
MAX_DEFAULT_WORKERS = 16
FEW_CORES = 2
"""Two CPUs may be the threads of one core."""
_JOB_VARIABLES = "WORLD_SIZE", "LOCAL_WORLD_SIZE", "SLURM_JOB_NUM_NODES", "SLURM_NNODES"
_CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def default_cache_dir() -> Path:
    import platformdirs

    with contextlib.suppress(RuntimeError):  # A container's user may have no home folder.
        if (folder := platformdirs.user_cache_path("s3mountfs")).is_absolute():
            return folder
    raise ConfigError("There is no home folder to hold the cache. Set HOME, or give a --cache-dir.")


def default_memory_limit() -> int:
    """A quarter of what this process may use."""
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(MIN_MEMORY_LIMIT, min(min([ram, *cgroup_limits(*_CGROUPS)]) // 4, MAX_DEFAULT_MEMORY_LIMIT))


def default_connections(memory_limit: int) -> int:
    """Each request under way has a chunk's pages in use."""
    return min(max(memory_limit // (2 * MIB), 128), 256)


def available_memory() -> int:
    """What the page cache could take without harm to anybody."""
    kibibytes = Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]
    return min([int(kibibytes) * KIB, *cgroup_limits(*_CGROUPS)])


def usable_cores(cpus: set[int]) -> float:
    return min([len(cpus), *cgroup_cores(*_CGROUPS)])


def confinement(cores: float) -> str | None:
    """A warning, if a mount with that many has only a corner of this machine."""
    total = os.cpu_count() or 1
    if cores > min(FEW_CORES, total / 2):
        return None
    return (
        f"confined to {cores:g} of this machine's {total} CPUs, which limits its speed. To give it more, "
        "leave out taskset, or raise Slurm's --cpus-per-task or the container's CPU limit."
    )


def default_workers() -> int:
    """The readers and the server need cores too, and past 16 workers the server is the limit."""
    cores = max(1, int(usable_cores(mount_cpus())))
    return min(max(cores // 2, min(cores, 2)), MAX_DEFAULT_WORKERS)


def job_nodes() -> int:
    """How many nodes the job that starts this mount spans."""
    numbers = {name: int(text) for name in _JOB_VARIABLES if (text := os.environ.get(name, "")).isdecimal()}
    if numbers.get("WORLD_SIZE") and numbers.get("LOCAL_WORLD_SIZE"):
        return -(-numbers["WORLD_SIZE"] // numbers["LOCAL_WORLD_SIZE"])
    return numbers.get("SLURM_JOB_NUM_NODES") or numbers.get("SLURM_NNODES") or 1


def cgroup_limits(membership: Path, hierarchy: Path) -> Iterator[int]:
    """The memory limits of our cgroup and of its ancestors, where Slurm and Kubernetes set them."""
    for folder, is_version_2 in _cgroups(membership, hierarchy, "memory"):
        with contextlib.suppress(OSError, ValueError):  # No such level here, or "max".
            yield int((folder / ("memory.max" if is_version_2 else "memory.limit_in_bytes")).read_text())


def cgroup_cores(membership: Path, hierarchy: Path) -> Iterator[float]:
    """Their quotas of CPU."""
    for folder, is_version_2 in _cgroups(membership, hierarchy, "cpu"):
        with contextlib.suppress(OSError, ValueError):
            names = ("cpu.max",) if is_version_2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            if quota > 0:
                yield quota / period


def _cgroups(membership: Path, hierarchy: Path, controller: str) -> Iterator[tuple[Path, bool]]:
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, cgroup = hierarchy / controller if controllers else hierarchy, Path(name.lstrip("/"))
            yield from ((top / level, not controllers) for level in (cgroup, *cgroup.parents))
