"""Mounts the operations through mfusepy, and tunes the kernel's side of the connection."""

import contextlib
import ctypes
import errno
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from s3mountfs.errors import MountError, printable
from s3mountfs.fs.callbacks import Callbacks, Ownership, encode
from s3mountfs.fs.crew import Crew
from s3mountfs.fs.failures import FailureReporter
from s3mountfs.fs.libfuse import load_libfuse
from s3mountfs.fs.loop import Remover, run_loop
from s3mountfs.fs.operations import Operations
from s3mountfs.metrics import Metrics
from s3mountfs.model import KIB, MIB

_BACKGROUND_REQUESTS = 256
_READDIRPLUS = 1 << 13 | 1 << 14
_PARALLEL_DIROPS = 1 << 18
_CALLBACK_NAMES = ("getattr", "open", "read", "release", "opendir", "readdir", "releasedir", "statfs")


@dataclass(frozen=True)
class MountOptions:
    mountpoint: Path
    name: str
    ownership: Ownership
    allow_other: bool
    attribute_seconds: float
    """How long the kernel may trust a lookup."""
    memory_limit: int
    remover: Remover

    @property
    def largest_read(self) -> int:
        """libfuse holds a buffer of this size for every waiting read, so it has to suit the memory limit."""
        fitting = self.memory_limit // 8 // _BACKGROUND_REQUESTS
        return min(max(1 << fitting.bit_length() - 1, 128 * KIB), MIB)


def serve(
    operations: Operations, options: MountOptions, metrics: Metrics, on_ready: Callable[[], None]
) -> None:
    """Mount, and answer the kernel until the filesystem is unmounted."""
    fuse = load_libfuse()
    crew = Crew()
    fuse.fuse_main_real = partial(run_loop, fuse._libfuse, crew, options.remover)
    callbacks = Callbacks(operations, options.ownership, FailureReporter(metrics), fuse.c_stat)

    def connected(connection: Any, config: Any) -> None:
        connection.max_background = connection.congestion_threshold = _BACKGROUND_REQUESTS
        connection.max_write = options.largest_read  # libfuse derives the size of reads from this too.
        config.nullpath_ok = True
        # A manifest may know names without sizes, so a listing carries no attributes.
        connection.want = (connection.want | connection.capable & _PARALLEL_DIROPS) & ~_READDIRPLUS
        operations.invalidate = _invalidator(fuse._libfuse)
        threading.Thread(target=announce, name="announce", daemon=True).start()

    def announce() -> None:
        _raise_read_ahead(options.mountpoint, options.largest_read)
        on_ready()

    # mfusepy registers a callback for each name that its operations have, and takes it from the session.
    interface = {"use_ns": True, "init_with_config": staticmethod(connected)} | dict.fromkeys(
        _CALLBACK_NAMES, True
    )
    methods: dict[str, Any] = {"_wrapper": staticmethod(crew.run)}
    for name in _CALLBACK_NAMES:
        suffix = "" if hasattr(fuse.FUSE, name) else "_fuse_3"
        methods[name + suffix] = staticmethod(getattr(callbacks, name))
    session = type("Session", (fuse.FUSE,), methods)
    try:
        session(type("Interface", (), interface)(), str(options.mountpoint), **_fuse_options(options))
    except RuntimeError as error:
        raise MountError(
            f"libfuse could not mount {options.mountpoint} (status {error}). Run `s3mountfs doctor`."
        ) from None


def _fuse_options(options: MountOptions) -> dict[str, Any]:
    return {
        "foreground": True,
        "ro": True,
        "use_ino": True,
        "default_permissions": True,
        "allow_other": options.allow_other,
        "fsname": printable(options.name).replace("\\", "\\\\").replace(",", "\\,"),
        "subtype": "s3mountfs",
        "entry_timeout": options.attribute_seconds,
        "attr_timeout": options.attribute_seconds,
    }


def _invalidator(library: Any) -> Callable[[str], bool]:
    """Call this on a libfuse thread, which alone can find the session."""
    session = ctypes.c_void_p(library.fuse_get_context().contents.fuse)
    return lambda path: library.fuse_invalidate_path(session, encode(path)) in (0, -errno.ENOENT)


def _raise_read_ahead(mountpoint: Path, size: int) -> None:
    """Larger reads mean fewer calls into Python. Only root can ask for them, and only after the handshake."""
    with contextlib.suppress(OSError):
        device = os.stat(mountpoint).st_dev
        Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb").write_text(
            str(size // KIB)
        )
