"""The mount calls that the driver makes."""

from pathlib import Path

from s3mountfs import control
from s3mountfs.errors import MountError
from s3mountfs.host import syscalls
from s3mountfs.host.syscalls import MS_BIND, MS_NODEV, MS_NOSUID, MS_PRIVATE, MS_RDONLY, MS_REMOUNT


def bind(source: Path, target: Path) -> None:
    # Otherwise all binds of the source would be peers, and what covers or uncovers one would do so for all.
    _mount(b"", source, b"", MS_PRIVATE)
    _mount(bytes(source), target, b"", MS_BIND)


def mount_tmpfs(mountpoint: Path) -> None:
    _mount(b"s3mountfs", mountpoint, b"tmpfs", MS_NOSUID | MS_NODEV)


def make_read_only(mountpoint: Path) -> None:
    """The filesystem itself, and so each bind of it, whatever the pod asks for."""
    _mount(b"", mountpoint, b"", MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV)


def remove_mountpoint(path: Path) -> None:
    """With all mounts on it. Removing the folder also detaches the copies in other mount namespaces."""
    while str(path) in control.mount_table():
        if reason := syscalls.unmount(path, lazy=True):
            raise MountError(f"Cannot unmount {path}: {reason}.")
    if path.exists():
        path.rmdir()


def _mount(source: bytes, target: Path, kind: bytes, flags: int) -> None:
    if reason := syscalls.mount(source, target, kind, flags):
        raise MountError(f"Cannot mount on {target}: {reason}.")
