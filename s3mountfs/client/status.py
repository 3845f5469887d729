"""Asks mounts how they are doing."""

import time
from collections.abc import Iterator
from pathlib import Path

from s3mountfs import control
from s3mountfs.control import Message, MountInfo
from s3mountfs.errors import MountError

FIGURES = ("pid", "uptime", "bytes_read", "errors")
"""What `mounts_below` takes from a report. Each is None for a mount that does not answer."""
WATCH_SECONDS = 1.0


def mounts_below(folder: str) -> list[Message]:
    mounts = sorted(control.our_mounts())
    return [_describe(mount) for mount in mounts if Path(mount.mountpoint).is_relative_to(folder)]


def choose_mount(path: str | None) -> MountInfo:
    """The mount that holds `path` or, without a path, the only one."""
    if path is not None:
        return control.require_mount(path)[0]
    mounts = control.our_mounts()
    if len(mounts) != 1:
        names = ", ".join(mount.mountpoint for mount in mounts)
        raise MountError(f"Name one of the mounts: {names}." if mounts else "Nothing is mounted.")
    return mounts[0]


def reports(mount: MountInfo, watch: bool) -> Iterator[Message]:
    """One report or, with `watch`, one after another until the mount is gone."""
    yield from control.call(mount, "stats")
    while watch:
        time.sleep(WATCH_SECONDS)
        if mount not in control.our_mounts():  # Its device number may lead to another daemon by now.
            return
        try:
            yield from control.call(mount, "stats")
        except MountError:
            if mount in control.our_mounts():
                raise


def _describe(mount: MountInfo) -> Message:
    try:
        (report,) = control.call(mount, "stats")
    except MountError:
        report = {"state": "dead" if control.is_dead(mount) else "unreachable"}
    return {
        "mountpoint": mount.mountpoint,
        "source": report.get("source", mount.source),
        "state": report.get("state", "live"),
        **{key: report.get(key) for key in FIGURES},
    }
