"""Our mounts as this process sees them, and which of them holds a path. It never asks a mount."""

from __future__ import annotations

import os
import re
from collections.abc import Container

_TYPE = b"fuse.s3mountfs"
_MARK = b"max_read=1932750182"
"""Tells our mounts apart under gVisor, which calls every FUSE mount `fuse`."""
_MOST_LINKS = 40
_MOST_FOLDERS = 65_536


class Mounts:
    def __init__(self) -> None:
        self._table = mount_table()
        self._inside = tuple(f"{mountpoint}/" for mountpoint, content in self._table.items() if content)
        self._folders: dict[str, tuple[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._inside)

    def distinct(self) -> list[str]:
        """One mountpoint of those that show the same folder."""
        return list({content: mountpoint for mountpoint, content in self._table.items() if content}.values())

    def locate(self, path: str) -> tuple[str, str] | None:
        """The mountpoint, and the path below it."""
        folder, name = os.path.split(path)
        if "\0" in path or name in ("", ".", ".."):
            return None
        if folder not in self._folders:
            if len(self._folders) >= _MOST_FOLDERS:
                self._folders.clear()
            self._folders[folder] = self._split(folder)
        top, below = self._folders[folder]
        if self._table.get(top):
            return top, f"{below}/{name}" if below else name
        if os.path.islink(path):
            top, below = self._split(path)
        return (top, below) if self._table.get(top) else None

    def resolve(self, path: str) -> str | None:
        """The path without links, if it is on one of our mounts."""
        found = self.locate(path)
        return "/".join(found) if found else None

    def _split(self, path: str) -> tuple[str, str]:
        return split_at_mount(follow_links(path, self._inside), self._table)


def follow_links(path: str, ours: tuple[str, ...]) -> str:
    """Like `os.path.realpath`, but it never looks into `ours`, which are mountpoints with a last slash."""
    pending = (path if os.path.isabs(path) else os.path.join(os.getcwd(), path)).split("/")[::-1]
    real, links = "/", 0
    while pending:
        step = os.path.normpath(os.path.join(real, pending.pop()))
        if links < _MOST_LINKS and not f"{step}/".startswith(ours) and os.path.islink(step):
            links += 1
            pending += os.path.join(real, os.readlink(step)).split("/")[::-1]
            step = "/"
        real = step
    return real


def split_at_mount(real: str, mountpoints: Container[str]) -> tuple[str, str]:
    """The nearest mountpoint at or above a path without links, and the rest of the path."""
    top = real
    while top not in mountpoints and top != "/":
        top = os.path.dirname(top)
    return top, real[len(top) :].lstrip("/")


def mount_table() -> dict[str, bytes | None]:
    """For each mountpoint, the device and folder that it shows, or None if the topmost mount is not ours."""
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            lines = file.read().split(b"\n")
    except OSError:
        return {}
    table = {}
    for fields in (line.split(b" ") for line in lines if line):
        kind, _, options = fields[fields.index(b"-", 6) + 1 :][:3]
        is_ours = kind == _TYPE or (kind == b"fuse" and _MARK in options.split(b","))
        mountpoint = re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), fields[4])
        table[os.fsdecode(mountpoint)] = fields[2] + fields[3] if is_ours else None
    return table
