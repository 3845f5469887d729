"""Which CPUs a mount runs on.

A mount serves every rank of its node, but is started by one of them, and would inherit the few CPUs that this
rank is bound to. So it takes those of the whole job on this node instead. Any other binding is somebody's
choice and is kept, such as a `taskset` around the launcher.
"""

import contextlib
import os
from pathlib import Path

_RANK_VARIABLES = {b"LOCAL_RANK", b"OMPI_COMM_WORLD_LOCAL_RANK", b"MPI_LOCALRANKID"}


def mount_cpus() -> set[int]:
    """For a mount that this process starts."""
    ours, launchers, tasks = os.sched_getaffinity(0), _launcher_cpus(), _slurm_task_cpus()
    if ours in tasks or launchers in tasks:
        return ours.union(*tasks)
    return ours | launchers


def bind(cpus: set[int]) -> None:
    """Threads and children that are started afterwards inherit this. A cgroup's cpuset still holds."""
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, cpus)


def _launcher_cpus() -> set[int]:
    """If we are a rank of torchrun or mpirun: those of our nearest ancestor that is none."""
    pid = os.getpid()
    try:
        while _is_rank(pid):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        return set() if pid == os.getpid() else os.sched_getaffinity(pid)
    except OSError:  # It is another user's, or outside this container.
        return set()


def _is_rank(pid: int) -> bool:
    variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return any(variable.partition(b"=")[0] in _RANK_VARIABLES for variable in variables)


def _slurm_task_cpus() -> list[set[int]]:
    """What srun has bound each task on this node to. Their parent would not do: it is not held to the job."""
    kind, entries = os.environ.get("SLURM_CPU_BIND_TYPE", ""), os.environ.get("SLURM_CPU_BIND_LIST", "")
    with contextlib.suppress(ValueError):
        if "mask_cpu" in kind:
            masks = [int(entry, 16) for entry in entries.split(",")]
            return [{cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1} for mask in masks]
        if "map_cpu" in kind:
            return [{int(entry, 0)} for entry in entries.split(",")]
    return []
