"""A process's claim on a mount. `lifetime.py` is the other end."""

import contextlib
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from s3mountfs import control
from s3mountfs.control import Channel, MountInfo
from s3mountfs.errors import MountError
from s3mountfs.host.jobs import describe_jobs, jobs_on, register_job
from s3mountfs.host.mountpoint import lock_mountpoint, remove_if_temporary, unmount

EXIT_WAIT_SECONDS = 60.0


class Lease:
    """The mount lasts while any lease on it does. A forked child has no part in its parent's leases."""

    def __init__(self, channel: Channel, mountpoint: Path, *, joined: bool) -> None:
        self.mountpoint = mountpoint
        self.joined = joined
        """Whether the mount was there already."""
        self.is_kept = False
        """Whether somebody else has made the mount last."""
        self.channel = channel
        self._registration: socket.socket | None = None
        _held.add(self)

    def begin_job(self) -> None:
        """This process is going to read, so the mountpoint has to stay covered, even by a dead mount."""
        self._registration = register_job(self.mountpoint)

    def end_job(self, *, keep: bool) -> None:
        """This process will not read after all. With `keep`, the mount lasts until somebody unmounts it."""
        self._unregister()
        try:
            self.channel.send({"keep": keep})
        except OSError:
            raise MountError(f"The daemon of {self.mountpoint} ended right after it had started.") from None

    def share_with_children(self) -> None:
        """If this process is killed, the lease lasts as long as they do. `release` ends it for all."""
        os.set_inheritable(os.dup(self.channel.socket.fileno()), True)

    def release(self) -> None:
        """Leave. The last to do so returns once the mount is gone."""
        if self not in _held:
            return
        self._unregister()
        hang_up(self.channel)
        _held.discard(self)
        with lock_mountpoint(self.mountpoint):
            if jobs_on(self.mountpoint):  # They must go on getting errors, and not an empty folder.
                return
            if not self.is_kept and (mount := self.dead_mount()):
                unmount(mount, lazy=True)
            remove_if_temporary(self.mountpoint)

    def disown(self) -> None:
        """Give up this process's part without ending the lease."""
        self._unregister()
        self.channel.close()

    def dead_mount(self) -> MountInfo | None:
        mount = control.mount_table().get(str(self.mountpoint))
        return mount if mount and mount.type == control.FILESYSTEM_TYPE and control.is_dead(mount) else None

    def _unregister(self) -> None:
        if self._registration:
            self._registration.close()


def unmount_and_wait(mount: MountInfo, *, lazy: bool) -> None:
    if jobs := jobs_on(Path(mount.mountpoint)):
        raise MountError(
            f"{mount.mountpoint} is held by {describe_jobs(jobs)}, which would go on with an empty folder. "
            "End that first."
        )
    with awaiting_exit(mount):
        unmount(mount, lazy=lazy)


@contextlib.contextmanager
def awaiting_exit(mount: MountInfo) -> Iterator[None]:
    """For a block in which the mount goes. Afterwards, its daemon gets time to flush the cache."""
    with contextlib.ExitStack() as afterwards:
        with contextlib.suppress(MountError, OSError):  # A dead or foreign daemon can't be waited for.
            channel = control.connect(mount)
            afterwards.callback(hang_up, channel)
            channel.send({"command": "await_exit"})
        yield


def hang_up(channel: Channel) -> None:
    """Say that we are done, and wait until the daemon is."""
    with contextlib.suppress(OSError), contextlib.closing(channel):
        channel.socket.settimeout(EXIT_WAIT_SECONDS)
        channel.socket.shutdown(socket.SHUT_WR)
        while channel.socket.recv(4096):
            pass


def _disown_leases() -> None:
    while _held:
        _held.pop().disown()


_held: set[Lease] = set()
os.register_at_fork(after_in_child=_disown_leases)
