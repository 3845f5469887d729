"""When a daemon ends.

Each user of a mount holds a connection open, so the kernel tells us when one leaves, even by
SIGKILL. The mount is removed when the last has left, unless one of them asked to keep it.
`lease.py` is the other end.
"""

import contextlib
import logging
import os
import threading
from pathlib import Path

from s3mountfs.control import Channel, MountInfo
from s3mountfs.host.mountpoint import lock_mountpoint, unmount

log = logging.getLogger(__name__)

STOP_NOTICE_SECONDS = 1.0
"""If the filesystem still runs this long after an unmount, open files or a bind mount keep it."""


class Lifetime:
    def __init__(self, mountpoint: Path, *, kept: bool) -> None:
        self._mountpoint = mountpoint
        self._lock = threading.Lock()
        self._mounted = threading.Event()
        self._stopping = threading.Event()
        # Guarded by the lock:
        self._kept = kept
        self._users = 0
        self._mounting = False
        self._mount: MountInfo | None = None

    def mounting(self) -> None:
        """From now on, a sudden exit would leave a dead mount behind."""
        with self._lock:
            self._mounting = True

    def mounted(self, mount: MountInfo) -> None:
        with self._lock:
            self._mount = mount
        self._mounted.set()

    def stopping(self) -> None:
        self._stopping.set()

    def is_held_by_jobs(self) -> bool:
        """Whether the mount will go by itself when they end. For a signal handler, so it takes no lock."""
        return self._mount is not None and self._users > 0 and not self._kept

    def hold(self, channel: Channel) -> None:
        """Count the other end as a user until it hangs up."""
        with self._lock:
            self._users += 1
            greeting = {"pid": os.getpid(), "kept": self._kept}
        with contextlib.suppress(OSError):
            channel.send(greeting)
            while channel.receive():  # All that a user can say is "keep".
                with self._lock:
                    self._kept = True
        if self._leave():
            self._linger()

    def await_exit(self, channel: Channel) -> None:
        """Let somebody who unmounts wait for the cache to be flushed."""
        channel.receive()
        self._linger()

    def _leave(self) -> bool:
        """Whether that was the last user."""
        with self._lock:
            if not self._mounting:
                log.info("Giving up, because the command that started this mount has ended")
                os._exit(1)
        self._mounted.wait()
        # Whoever joins takes the same turn, and so finds a mount that will stay, or none.
        with lock_mountpoint(self._mountpoint), self._lock:
            self._users -= 1
            if self._users or self._kept or self._mount is None:
                return False
            log.info("Unmounting, because the last user has left")
            unmount(self._mount, lazy=True)
        return True

    def _linger(self) -> None:
        """If the process is about to end, let that be what closes the connection."""
        if self._stopping.wait(STOP_NOTICE_SECONDS):
            threading.Event().wait()
