"""Which jobs read from a mountpoint, whether or not its daemon is alive.

Each job binds an abstract Unix socket that is named after the mountpoint. The kernel lists those names, and
drops each when its process ends.
"""

import os
import re
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from s3mountfs.host.mountpoint import digest


class Job(NamedTuple):
    pid: int
    token: bytes


def register_job(mountpoint: Path) -> socket.socket:
    """This process counts until the socket is closed."""
    registration = socket.socket(socket.AF_UNIX)
    registration.bind(f"\0{_prefix(mountpoint)}{os.getpid()}/{secrets.token_hex(8)}")
    return registration


def jobs_on(mountpoint: Path) -> set[Job]:
    names = re.compile(rb" @%s(\d+)/(\w+)$" % _prefix(mountpoint).encode(), re.MULTILINE)
    return {Job(int(pid), token) for pid, token in names.findall(Path("/proc/net/unix").read_bytes())}


def describe_jobs(jobs: set[Job]) -> str:
    pids = sorted({job.pid for job in jobs})
    return f"{'a job' if len(pids) == 1 else 'jobs'} (pid {', '.join(map(str, pids))})"


def _prefix(mountpoint: Path) -> str:
    # Containers may share the network namespace, and each have a mount of its own at this path.
    namespace = ""
    with suppress(FileNotFoundError):  # Older versions of gVisor have only one.
        namespace = os.readlink("/proc/self/ns/mnt")
    return f"s3mountfs-job/{digest(f'{namespace}{mountpoint}')}/"
