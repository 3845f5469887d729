"""Which processes keep a mount busy. Reads only /proc, and so works on a mount that hangs."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from s3mountfs.control import MountInfo
from s3mountfs.errors import printable

MAX_SHOWN = 20


def describe_holders(mount: MountInfo) -> str:
    lines = []
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        process = Path("/proc", str(pid))
        with contextlib.suppress(OSError):  # It has ended, or belongs to somebody else.
            if uses := dict(_uses(process, mount.mountpoint)):
                name = os.fsdecode((process / "comm").read_bytes()).strip()
                how = ", ".join(f"{use} {path}" for use, path in uses.items())
                lines.append(printable(f"  {pid} ({name}): {how}"))
    if not lines:
        return "Its users are out of sight: another user's processes, a container, or a mount inside it."
    if len(lines) > MAX_SHOWN:
        lines[MAX_SHOWN:] = [f"  and {len(lines) - MAX_SHOWN} more"]
    return "\n".join(["These processes use it:", *lines])


def _uses(process: Path, mountpoint: str) -> Iterator[tuple[str, str]]:
    return ((use, path) for use, path in _paths(process) if f"{path}/".startswith(f"{mountpoint}/"))


def _paths(process: Path) -> Iterator[tuple[str, str]]:
    yield "working directory", os.readlink(process / "cwd")
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield "open file", os.readlink(descriptor)
    for mapping in (process / "maps").read_bytes().splitlines():
        yield "mapped file", os.fsdecode(mapping.split(maxsplit=5)[-1])
