"""Keeps running processes from starting threads and processes."""

import os
import resource
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def no_new_tasks(pids: Collection[int]) -> AbstractContextManager[None]:
    """RLIMIT_NPROC does not bind root, and only root can make a cgroup."""
    return _full_cgroup(pids) if os.geteuid() == 0 else _zero_rlimit(pids)


@contextmanager
def _full_cgroup(pids: Collection[int]) -> Iterator[None]:
    memberships = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {controllers: path.lstrip("/") for _, controllers, path in memberships}
    top, own = (_CGROUPS / "pids", paths["pids"]) if "pids" in paths else (_CGROUPS, paths[""])
    group = Path(tempfile.mkdtemp(prefix="s3mountfs-test-", dir=top / own if "pids" in paths else top))
    try:
        (group / "pids.max").write_text("0")
        for pid in pids:
            (group / "cgroup.procs").write_text(str(pid))
        yield
    finally:
        for pid in (group / "cgroup.procs").read_text().split():
            with suppress(ProcessLookupError):
                (top / own / "cgroup.procs").write_text(pid)
        group.rmdir()


@contextmanager
def _zero_rlimit(pids: Collection[int]) -> Iterator[None]:
    usual = resource.getrlimit(resource.RLIMIT_NPROC)
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_NPROC, (0, usual[1]))
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_NPROC, usual)
