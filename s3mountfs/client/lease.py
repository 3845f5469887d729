"""A process's claim on a mount. `lifetime.py` is the other end."""

import contextlib
import os
import secrets
import socket
from collections.abc import Iterator
from pathlib import Path

from s3mountfs import control
from s3mountfs.control import Channel, MountInfo
from s3mountfs.errors import MountError
from s3mountfs.host.mountpoint import digest, lock_mountpoint, remove_if_temporary, unmount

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
        # Once the daemon has died, these names are all that tells who still uses the mount.
        self._name = f"s3mountfs-lease/{os.geteuid()}/{digest(str(mountpoint))}/"
        with contextlib.suppress(OSError):
            channel.socket.bind(f"\0{self._name}{secrets.token_hex(8)}")
        _held.add(self)

    def keep(self) -> None:
        """Make the mount last until somebody unmounts it."""
        try:
            self.channel.send({"keep": True})
        except OSError:
            raise MountError(f"The daemon of {self.mountpoint} ended right after it had started.") from None

    def release(self) -> None:
        """Leave. The last to do so returns once the mount is gone."""
        if self not in _held:
            return
        hang_up(self.channel)
        _held.discard(self)
        with lock_mountpoint(self.mountpoint):
            # Other users must go on getting errors, and not an empty folder.
            if not self.is_kept and (mount := self.dead_mount()) and not self._has_other_users():
                unmount(mount, lazy=True)
            remove_if_temporary(self.mountpoint)

    def dead_mount(self) -> MountInfo | None:
        mount = control.mount_table().get(str(self.mountpoint))
        return mount if mount and mount.type == control.FILESYSTEM_TYPE and control.is_dead(mount) else None

    def _has_other_users(self) -> bool:
        return f" @{self._name}".encode() in Path("/proc/net/unix").read_bytes()


def unmount_and_wait(mount: MountInfo, *, lazy: bool) -> None:
    """Unmount whoever uses the mount."""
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
        _held.pop().channel.close()


_held: set[Lease] = set()
os.register_at_fork(after_in_child=_disown_leases)
