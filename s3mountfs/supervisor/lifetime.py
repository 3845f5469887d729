"""When a daemon ends.

Each user of a mount holds a connection open, so the kernel tells us when one leaves, even by
SIGKILL. The mount is removed when the last has left, unless one of them asked to keep it.
`lease.py` is the other end.

A user that reads from the mount is a job. A job would take the bare folder for an empty dataset, so while
there is one, a signal only has the mount end after it, and the mount is kept busy so that `umount` fails.
"""

import contextlib
import logging
import os
import threading
import time
from functools import partial
from pathlib import Path

from s3mountfs import control
from s3mountfs.control import Channel, MountInfo
from s3mountfs.host.jobs import Job, jobs_on
from s3mountfs.host.mountpoint import lock_mountpoint, unmount
from s3mountfs.threads import start_thread

log = logging.getLogger(__name__)

STOP_NOTICE_SECONDS = 1.0
"""If the filesystem still runs this long after an unmount, open files or a bind mount keep it."""
_POLL_SECONDS = 0.25


class Lifetime:
    def __init__(self, mountpoint: Path, *, kept: bool) -> None:
        self._mountpoint = mountpoint
        self._lock = threading.Lock()
        self._mounted = threading.Event()
        self._stopping = threading.Event()
        # Guarded by the lock:
        self._kept = kept
        self._users = self._jobs = 0
        self._mounting = self._is_told_to_end = self._is_closed = False
        self._mount: MountInfo | None = None
        self._root: int | None = None
        """A descriptor of the mount's root, which keeps it busy."""

    def mounting(self) -> None:
        """From now on, a sudden exit would leave a dead mount behind."""
        with self._lock:
            self._mounting = True
            if earlier := jobs_on(self._mountpoint):
                self._users += 1
                self._count_jobs(+1)
        if earlier:
            start_thread("earlier-jobs", partial(self._hold_for, earlier))

    def mounted(self, mount: MountInfo) -> None:
        with self._lock:
            self._mount = mount
            self._count_jobs(0)
        self._mounted.set()

    def stopping(self) -> None:
        self._stopping.set()

    def try_to_end(self) -> bool:
        """After a signal: whether no job is left. If so, none can join any more."""
        with self._lock:
            self._is_closed = self._mount is None or not self._jobs
            if not (self._is_closed or self._is_told_to_end):
                log.warning("Jobs still read from %s. It is unmounted when they end.", self._mountpoint)
            self._kept, self._is_told_to_end = False, True
            return self._is_closed

    def hold(self, channel: Channel) -> None:
        """Count the other end as a user until it hangs up."""
        with self._lock:
            if self._is_closed:
                return
            self._users += 1
            self._count_jobs(+1)
            greeting = {"pid": os.getpid(), "kept": self._kept}
        is_job = True
        with contextlib.suppress(OSError):
            channel.send(greeting)
            while message := channel.receive():  # Only a user that is no job says anything.
                with self._lock:
                    self._kept |= message["keep"]
                    self._count_jobs(-is_job)
                is_job = False
        if self._leave(is_job):
            self._linger()

    def await_exit(self, channel: Channel) -> None:
        """Let somebody who unmounts wait for the cache to be flushed."""
        channel.receive()
        self._linger()

    def _hold_for(self, earlier: set[Job]) -> None:
        """The jobs of a dead mount that this one has replaced go on reading, but have no connection."""
        while earlier & jobs_on(self._mountpoint):
            time.sleep(_POLL_SECONDS)
        self._leave(is_job=True)

    def _count_jobs(self, change: int) -> None:
        self._jobs += change
        if self._root is not None and not self._jobs:
            os.close(self._root)
            self._root = None
        elif self._root is None and self._jobs and self._is_in_place():
            with contextlib.suppress(OSError):
                self._root = os.open(self._mountpoint, os.O_PATH)  # This sends the filesystem no request.

    def _is_in_place(self) -> bool:
        return self._mount is not None and control.mount_table().get(str(self._mountpoint)) == self._mount

    def _leave(self, is_job: bool) -> bool:
        """Whether that was the last user."""
        with self._lock:
            if not self._mounting:
                log.info("Giving up, because the command that started this mount has ended")
                os._exit(1)
        self._mounted.wait()
        # Whoever joins takes the same turn, and so finds a mount that will stay, or none.
        with lock_mountpoint(self._mountpoint), self._lock:
            self._users -= 1
            self._count_jobs(-is_job)
            if self._users or self._kept or self._is_closed or self._mount is None:
                return False
            log.info("Unmounting, because the last user has left")
            unmount(self._mount, lazy=True)
        return True

    def _linger(self) -> None:
        """If the process is about to end, let that be what closes the connection."""
        if self._stopping.wait(STOP_NOTICE_SECONDS):
            threading.Event().wait()
