"""mount(2) and umount2(2), which need root. Each returns the reason why it failed, or "" if it did not."""

import ctypes
import os
from pathlib import Path

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_REMOUNT, MS_BIND, MS_PRIVATE = 1, 2, 4, 32, 1 << 12, 1 << 18
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
libc = ctypes.CDLL(None, use_errno=True)


def mount(source: bytes, target: Path, kind: bytes, flags: int, options: bytes | None = None) -> str:
    return _reason(libc.mount(source, bytes(target), kind, ctypes.c_ulong(flags), options))


def unmount(path: str | Path, *, lazy: bool) -> str:
    return _reason(libc.umount2(os.fsencode(path), _UMOUNT_NOFOLLOW | (_MNT_DETACH if lazy else 0)))


def _reason(status: int) -> str:
    return os.strerror(ctypes.get_errno()) if status else ""
