"""The volume that a pod puts on its PYTHONPATH, for look-ahead and `latest_checkpoint`."""

import shutil
from pathlib import Path

from s3mountfs.csi import kernel
from s3mountfs.prefetch_hook.s3mountfs_prefetch.activation import FOLDER as HOOK
from s3mountfs.supervisor.identity import PACKAGE


def mount_python_code(mountpoint: Path) -> None:
    """A copy, so that it outlives the driver's image."""
    kernel.mount_tmpfs(mountpoint)
    for source, destination in ((Path(HOOK), mountpoint), (PACKAGE, mountpoint / PACKAGE.name)):
        shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    (mountpoint / "__init__.py").unlink()  # The hook's folder is not a package here.
    kernel.make_read_only(mountpoint)
