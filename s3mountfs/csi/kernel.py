"""The mount calls that the driver makes."""

import ctypes
import os
from pathlib import Path

from s3mountfs import control
from s3mountfs.errors import MountError

_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_REMOUNT, _MS_BIND, _MS_PRIVATE = 1, 2, 4, 32, 1 << 12, 1 << 18
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_libc = ctypes.CDLL(None, use_errno=True)


def bind(source: Path, target: Path) -> None:
    # Otherwise all binds of the source would be peers, and what covers or uncovers one would do so for all.
    _mount(b"", source, b"", _MS_PRIVATE)
    _mount(bytes(source), target, b"", _MS_BIND)


def mount_tmpfs(mountpoint: Path) -> None:
    _mount(b"s3mountfs", mountpoint, b"tmpfs", _MS_NOSUID | _MS_NODEV)


def make_read_only(mountpoint: Path) -> None:
    """The filesystem itself, and so each bind of it, whatever the pod asks for."""
    _mount(b"", mountpoint, b"", _MS_REMOUNT | _MS_RDONLY | _MS_NOSUID | _MS_NODEV)


def remove_mountpoint(path: Path) -> None:
    """With all mounts on it. Removing the folder also detaches the copies in other mount namespaces."""
    while str(path) in control.mount_table():
        if _libc.umount2(bytes(path), _MNT_DETACH | _UMOUNT_NOFOLLOW):
            raise MountError(f"Cannot unmount {path}: {os.strerror(ctypes.get_errno())}.")
    if path.exists():
        path.rmdir()


def _mount(source: bytes, target: Path, kind: bytes, flags: int) -> None:
    if _libc.mount(source, bytes(target), kind, ctypes.c_ulong(flags), None):
        raise MountError(f"Cannot mount on {target}: {os.strerror(ctypes.get_errno())}.")
