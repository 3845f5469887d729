"""What all processes of a mount hold together."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from tests.support.processes import report_of


class Usage(NamedTuple):
    processes: int
    memory_mb: int
    """Pages that they share count once."""
    state_kb: int
    """The files in memory that outlive a server."""
    descriptors: int
    threads: int

    @classmethod
    def of(cls, mountpoint: Path) -> Self:
        """Children that have been replaced count for as long as they remain, even as zombies."""
        supervisor = Path(f"/proc/{report_of(mountpoint)['pid']}")
        children = (supervisor / f"task/{supervisor.name}/children").read_text().split()
        memory = state = descriptors = threads = 0
        for process in (supervisor, *(Path("/proc", pid) for pid in children)):
            with suppress(OSError):
                memory += sum(map(int, re.findall(r"\nPss:\s+(\d+)", (process / "smaps_rollup").read_text())))
                descriptors += len(os.listdir(process / "fd"))
                threads += len(os.listdir(process / "task"))
        for descriptor in (supervisor / "fd").iterdir():
            with suppress(OSError):
                if re.match("/memfd:s3mountfs-(?!handoff)", os.readlink(descriptor)):
                    state += descriptor.stat().st_blocks * 512
        return cls(1 + len(children), memory * 1024 // 10**6, state // 1000, descriptors, threads)
