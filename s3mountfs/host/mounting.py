"""Mounts a connection to the kernel: root by itself, and everybody else through fusermount3."""

import ctypes
import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from s3mountfs import control
from s3mountfs.control import MountInfo
from s3mountfs.errors import MountError, printable
from s3mountfs.host import checks
from s3mountfs.host.mountpoint import clear_dead_mounts
from s3mountfs.model import KIB

_MS_RDONLY, _MS_NOSUID, _MS_NODEV = 1, 2, 4


def mount(mountpoint: Path, name: str, allow_other: bool) -> int:
    """Gives the descriptor that the kernel's requests come from. Until one is answered, users wait."""
    options = "default_permissions,allow_other" if allow_other else "default_permissions"
    return (_as_root if os.geteuid() == 0 else _as_user)(mountpoint, printable(name), options)


def raise_read_ahead(mount: MountInfo, size: int) -> None:
    """Larger reads mean fewer requests. Only root can ask for them, and only after the handshake."""
    with suppress(OSError):
        Path(f"/sys/class/bdi/{mount.device}/read_ahead_kb").write_text(str(size // KIB))


def _as_root(mountpoint: Path, name: str, options: str) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    device = os.open(checks.FUSE_DEVICE, os.O_RDWR)
    options += f",fd={device},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
    flags = ctypes.c_ulong(_MS_RDONLY | _MS_NOSUID | _MS_NODEV)
    clear_dead_mounts(mountpoint)
    if libc.mount(
        name.encode(), bytes(mountpoint), control.FILESYSTEM_TYPE.encode(), flags, options.encode()
    ):
        cause = os.strerror(ctypes.get_errno())
        os.close(device)
        raise MountError(f"Cannot mount on {mountpoint}: {cause}. Run `s3mountfs doctor`.")
    return device


def _as_user(mountpoint: Path, name: str, options: str) -> int:
    name = name.replace("\\", "\\\\").replace(",", "\\,")
    command = [
        checks.fusermount(),
        "-o",
        f"ro,{options},subtype=s3mountfs,fsname={name}",
        "--",
        str(mountpoint),
    ]
    ours, theirs = socket.socketpair()
    clear_dead_mounts(mountpoint)
    with ours:
        with theirs:
            result = subprocess.run(
                command,
                env={"LC_ALL": "C", "_FUSE_COMMFD": str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                capture_output=True,
                text=True,
                errors="replace",
            )
        _, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
    if not descriptors:
        raise MountError(f"Cannot mount on {mountpoint}. {result.stderr.strip()}")
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]
