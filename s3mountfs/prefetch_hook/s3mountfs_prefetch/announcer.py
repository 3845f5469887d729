"""Sends each mount its part of a list of coming files."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from contextlib import suppress

from . import channel
from .mounts import Mounts


class Announcer:
    """Keeps one list on each mount, and continues it."""

    def __init__(self) -> None:
        self._name = os.urandom(8).hex()  # Process ids repeat between containers.
        self._process = os.getpid()
        self._lengths: dict[str, int] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Announcer, ()  # A copy is another owner, and has announced nothing.

    def extend(self, mounts: Mounts, paths: Iterable[str], spread: float = 0) -> str | None:
        """Returns why a mount no longer follows its list, unless its user has turned look-ahead off.

        `spread` is how far the readers may be apart, as a multiple of these paths.
        """
        if self._process != os.getpid():
            self._process, self._lengths = os.getpid(), {}
        groups: dict[str, list[str]] = {}
        for mountpoint, below in filter(None, map(mounts.locate, paths)):
            groups.setdefault(mountpoint, []).append(below)
        reason = None
        for mountpoint, group in groups.items():
            start = self._lengths.get(mountpoint, 0)
            reply = channel.announce(mountpoint, self._owner, start, group, math.ceil(spread * len(group)))
            self._lengths[mountpoint] = start + len(group)
            if reply["stopped"] not in (None, channel.PREFETCH_IS_OFF):
                reason = reply["stopped"]
        return reason

    def withdraw(self) -> None:
        mountpoints, self._lengths = list(self._lengths), {}
        if self._process == os.getpid():  # A forked worker has a copy of its parent's.
            for mountpoint in mountpoints:
                with suppress(OSError, channel.ChannelError):  # The list has gone with the mount.
                    channel.announce(mountpoint, self._owner, 0, [])

    @property
    def _owner(self) -> str:
        return f"{self._name}:{self._process}"
