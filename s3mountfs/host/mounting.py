"""Mounts a connection to the kernel: root by itself, and everybody else through fusermount3.

A reader would take the bare mountpoint for an empty dataset, so it must not show while a dead mount is
replaced. Root mounts first, and removes the dead one afterwards. fusermount3 cannot do that, so for other
users the folder beneath is unreadable for as long as it is covered.
"""

import ctypes
import errno
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from s3mountfs import control
from s3mountfs.control import MountInfo
from s3mountfs.errors import MountError, printable
from s3mountfs.host import apparmor, checks, syscalls
from s3mountfs.host.jobs import jobs_on
from s3mountfs.host.mountpoint import clear_dead_mounts, hide_folder, our_mount, reveal_folder, run_fusermount
from s3mountfs.host.syscalls import MS_NODEV, MS_NOSUID, MS_RDONLY, libc
from s3mountfs.model import KIB

_OPEN_TREE, _MOVE_MOUNT = 428, 429
_AT_FDCWD, _OPEN_TREE_CLONE = -100, 1
_MOVE_MOUNT_F_EMPTY_PATH, _MOVE_MOUNT_BENEATH = 0x4, 0x200


class Mounted(NamedTuple):
    device: int
    """The descriptor that the kernel's requests come from. Until one is answered, users wait."""
    covers_dead_mount: bool = False


def mount(mountpoint: Path, name: str, allow_other: bool) -> Mounted:
    options = f"default_permissions,{control.MARK}{',allow_other' if allow_other else ''}"
    return (_as_root if os.geteuid() == 0 else _as_user)(mountpoint, printable(name), options)


def raise_read_ahead(mount: MountInfo, size: int) -> None:
    """Larger reads mean fewer requests. Only root can ask for them, and only after the handshake."""
    with suppress(OSError):
        Path(f"/sys/class/bdi/{mount.device}/read_ahead_kb").write_text(str(size // KIB))


def _as_root(mountpoint: Path, name: str, options: str) -> Mounted:
    device, dead = os.open(checks.FUSE_DEVICE, os.O_RDWR), our_mount(mountpoint)
    options += f",fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    flags, kind = MS_RDONLY | MS_NOSUID | MS_NODEV, control.FILESYSTEM_TYPE.encode()
    try:
        if dead and not control.is_dead(dead):
            raise MountError(f"{dead.source} has been mounted on {mountpoint} meanwhile.")
        if syscalls.mount(name.encode(), mountpoint, kind, flags, options.encode()):
            raise _refusal(mountpoint)
        return Mounted(device, dead is not None and not _remove_covered(mountpoint))
    except MountError:
        os.close(device)
        raise


def _remove_covered(mountpoint: Path) -> bool:
    """Move the top mount beneath the next, and detach that. False before Linux 6.5, which cannot."""
    path = bytes(mountpoint)
    top = libc.syscall(_OPEN_TREE, _AT_FDCWD, path, _OPEN_TREE_CLONE | os.O_CLOEXEC)
    if top < 0:
        return False

    def attach(flags: int) -> bool:
        return not libc.syscall(_MOVE_MOUNT, top, b"", _AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH | flags)

    try:
        if syscalls.unmount(mountpoint, lazy=True):
            return False
        if attach(_MOVE_MOUNT_BENEATH):
            return not syscalls.unmount(mountpoint, lazy=True)
        if not attach(0):
            raise _refusal(mountpoint)
        return False
    finally:
        os.close(top)


def _refusal(mountpoint: Path) -> MountError:
    number = ctypes.get_errno()
    failure = f"Cannot mount on {mountpoint}: {os.strerror(number)}."
    if number in (errno.EACCES, errno.EPERM):
        failure += f" In a container, AppArmor or seccomp may forbid it: use `{checks.CONTAINER_FLAGS}`."
    return MountError(failure)


def _as_user(mountpoint: Path, name: str, options: str) -> Mounted:
    name = name.replace("\\", "\\\\").replace(",", "\\,")
    arguments = [
        "-o",
        f"ro,{options},subtype=s3mountfs,fsname={name}",
        "--",
        str(mountpoint),
    ]
    ours, theirs = socket.socketpair()
    clear_dead_mounts(mountpoint)
    hide_folder(mountpoint)
    with ours:
        with theirs:
            result = run_fusermount(arguments, theirs.fileno())
        _, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
    if not descriptors:
        if not jobs_on(mountpoint):
            reveal_folder(mountpoint)
        said = result.stderr.strip()
        cure = apparmor.cure(mountpoint) if "Permission denied" in said else ""
        raise MountError(f"Cannot mount on {mountpoint}. {said}\n{cure}".strip())
    os.set_inheritable(descriptors[0], False)
    return Mounted(descriptors[0])
