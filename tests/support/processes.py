"""Background mounts, and processes that a test talks to line by line."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from s3mountfs import control
from tests.support.helpers import wait_until

NOBODY = 65534


def mountpoints_below(root: Path) -> list[Path]:
    """From the kernel's table, since looking at a broken mount may hang."""
    fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), field) for field in fields)
    return [path for raw in unescaped if (path := Path(os.fsdecode(raw))).is_relative_to(root)]


def is_mounted(path: Path) -> bool:
    return path in mountpoints_below(path)


def report_of(path: Path) -> dict[str, Any]:
    """What `stats --json` prints, without the cost of a process."""
    (report,) = control.call(control.require_mount(path)[0], "stats")
    return report


def children_of(path: Path, role: str | None = None) -> list[int]:
    """The pids of a mount's server and workers, or of one of these roles."""
    processes = report_of(path)["processes"]
    return [each["pid"] for each in processes[1:] if role in (None, each["role"])]


def is_idle(path: Path) -> bool:
    """This waits until there is a server."""
    *_, reply = control.call(control.require_mount(path)[0], "idle")
    return reply["idle"]


def kill_all(pids: Iterable[int], number: int = signal.SIGKILL) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def replace_children(path: Path, role: str, number: int = signal.SIGKILL, timeout: float = 30) -> None:
    """Signal all of a role, and return once their successors have been started."""
    kill_all(old := children_of(path, role), number)
    wait_until(lambda: set(old).isdisjoint(children_of(path)), timeout)


def state_of(pid: int) -> str | None:
    """The letter that ps shows, or None once the process is gone."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/status").read_text().partition("\nState:\t")[2][0]
    return None


def has_ended(pid: int) -> bool:
    """Also true of a zombie, since a container's first process may never reap it."""
    return state_of(pid) in (None, "Z")


@contextmanager
def running(*command: object, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Start a process with pipes to its stdin and stdout, and end it with the block."""
    arguments = list(map(str, command))
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def python(code: str) -> tuple[str, ...]:
    return sys.executable, "-u", "-c", textwrap.dedent(code)


def hear(process: subprocess.Popen[str]) -> str:
    return process.stdout.readline().strip()


def tell(process: subprocess.Popen[str]) -> None:
    os.write(process.stdin.fileno(), b"\n")
