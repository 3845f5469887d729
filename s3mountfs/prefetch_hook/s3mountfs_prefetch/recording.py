"""The files that are opened on our mounts from now on. Only a mount sees what C libraries open."""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from . import channel
from .mounts import Mounts

_PATIENCE = 1.0
_LONGEST_PAUSE = 100.0
"""A mount stops recording soon after."""
_MOST_PATHS = 65_536
_unanswered: dict[str, threading.Thread] = {}


class Recording:
    def __init__(self, mounts: Mounts) -> None:
        self.paths: dict[str, int] = {}
        """Absolute, each with its place in the order. Other processes of this user are among the openers."""
        self.own_paths: dict[str, int] = {}
        """Those that this thread has opened."""
        self.has_gaps = False
        self._cursors = _begin(mounts.distinct())
        self._updated_at = time.monotonic()

    def update(self) -> None:
        self.has_gaps |= time.monotonic() - self._updated_at > _LONGEST_PAUSE
        self._updated_at = time.monotonic()
        for mountpoint, cursor in list(self._cursors.items()):
            try:
                self._cursors[mountpoint], opens = channel.opened(mountpoint, cursor)
            except (OSError, channel.ChannelError):  # It may be a mount that this job has no use for.
                del self._cursors[mountpoint]
                continue
            for is_own, path in opens[: _MOST_PATHS - len(self.paths)]:
                self.paths.setdefault(f"{mountpoint}/{path}", len(self.paths))
                if is_own:
                    self.own_paths.setdefault(f"{mountpoint}/{path}", len(self.own_paths))


def _begin(mountpoints: list[str]) -> dict[str, int]:
    """Asks in threads, since a mount whose processes are stopped would hold up a job that never reads it."""
    cursors = {}

    def ask(mountpoint: str) -> None:
        with suppress(OSError, channel.ChannelError):
            cursors[mountpoint] = channel.opened(mountpoint, None)[0]

    threads = []
    for mountpoint in mountpoints:
        if mountpoint not in _unanswered or not _unanswered[mountpoint].is_alive():
            threads.append((mountpoint, threading.Thread(target=ask, args=(mountpoint,), daemon=True)))
            threads[-1][1].start()
    deadline = time.monotonic() + _PATIENCE
    for mountpoint, thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
        if thread.is_alive():
            _unanswered[mountpoint] = thread
    return dict(cursors)
