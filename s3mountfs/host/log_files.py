"""Where a background mount logs by default."""

import contextlib
import os
import re
import socket
import time
from pathlib import Path

from s3mountfs.host.mountpoint import digest, runtime_dir

DEFAULT_LOGS_KEPT_SECONDS = 30 * 86400


def default_log_file(mountpoint: Path) -> Path:
    """One file per host and mountpoint, since a cluster's nodes tend to share a home folder."""
    label = re.sub(r"[^\w.-]+", "-", f"{socket.gethostname()}-{mountpoint.name}", flags=re.ASCII)[:120]
    return _default_log_folder() / f"{label}-{digest(str(mountpoint))}.log"


def _default_log_folder() -> Path:
    import platformdirs

    with contextlib.suppress(RuntimeError):  # A container's user may have no home folder.
        folder = platformdirs.user_state_path("s3mountfs")
        nearest = next(level for level in (folder, *folder.parents) if os.path.exists(level))
        if folder.is_absolute() and os.access(nearest, os.W_OK | os.X_OK):
            return folder
    return runtime_dir()


def remove_old_logs(folder: Path) -> None:
    """Temporary mountpoints would otherwise leave a default log each, for ever."""
    for file in folder.glob(f"*-{'[0-9a-f]' * len(digest(''))}.log*"):
        with contextlib.suppress(OSError):
            if file.stat().st_mtime < time.time() - DEFAULT_LOGS_KEPT_SECONDS:
                file.unlink()
