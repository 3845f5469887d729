"""The default limit. Other uses of the disk, such as checkpoints, come first."""

import os
import shutil
import tempfile
from pathlib import Path

from s3mountfs import control
from s3mountfs.cache.disk.files import PAGE
from s3mountfs.model import GIB, KIB

SMALLEST_LIMIT = 256 * KIB
_MOST_ON_A_NETWORK = GIB
_NETWORK_TYPES = {
    "afs", "beegfs", "ceph", "cifs", "fuse", "gpfs", "lustre", "nfs", "nfs4", "panfs", "pvfs2",
    "smb3", "wekafs",
}  # fmt: skip
_LOCAL_FUSE_TYPES = {"fuse.fuse-overlayfs"}


def is_on_network(directory: Path) -> bool:
    """Most FUSE filesystems are remote too."""
    mounts, real = control.mount_table(), Path(control.real_path(directory))
    kind = next((mounts[top].type for top in map(str, (real, *real.parents)) if top in mounts), "")
    return kind.partition(".")[0] in _NETWORK_TYPES and kind not in _LOCAL_FUSE_TYPES


def free_space(directory: Path) -> int:
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    return shutil.disk_usage(existing).free


def default_limit(directory: Path, used: int, on_network: bool) -> int:
    """A share of what would be free without the cache. On a network, that figure hides any quota."""
    room = free_space(directory) + used
    return max(min(room // 10, _MOST_ON_A_NETWORK) if on_network else room // 2, SMALLEST_LIMIT)


def try_quota(folder: Path) -> None:
    """Raises EDQUOT if it has run out. NFS tells only when the file is closed."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(os.urandom(PAGE))
