"""What a machine needs before it can mount. Each check raises with the cause and the cure."""

import errno
import os
import shutil
from pathlib import Path

from s3mountfs.errors import MountError
from s3mountfs.fuse.libfuse import INSTALL_FUSE

FUSE_DEVICE = "/dev/fuse"
FUSE_CONFIG = Path("/etc/fuse.conf")
CONTAINER_FLAGS = "--device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined"
_CAP_SYS_ADMIN = 21


def check_device() -> None:
    try:
        os.close(os.open(FUSE_DEVICE, os.O_RDWR))
    except OSError as error:
        if error.errno == errno.EACCES:
            raise MountError(
                f"{FUSE_DEVICE} is closed to your user. Ask an administrator for `chmod 666 {FUSE_DEVICE}`, "
                "which is the usual setting, or mount as root with --allow-other."
            ) from None
        raise MountError(
            f"Cannot open {FUSE_DEVICE}: {error.strerror}. Load the module with `sudo modprobe fuse` or, "
            f"in a container, start it with `{CONTAINER_FLAGS}`."
        ) from None


def check_privileges() -> None:
    """Root mounts by itself, and everybody else through the set-uid helper."""
    if os.geteuid() != 0:
        fusermount()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if not int(status["CapBnd"], 16) >> _CAP_SYS_ADMIN & 1:
        raise MountError(f"Mounting needs CAP_SYS_ADMIN. Start the container with `{CONTAINER_FLAGS}`.")


def check_allow_other(config: Path = FUSE_CONFIG) -> None:
    if os.geteuid() == 0:
        return
    try:
        lines = config.read_text(errors="replace").splitlines()
    except FileNotFoundError:
        lines = []
    except PermissionError:
        return  # fusermount can read it, and will decide.
    if "user_allow_other" not in (line.partition("#")[0].strip() for line in lines):
        raise MountError(f"--allow-other needs the line `user_allow_other` in {config}, or root.")


def fusermount() -> str:
    program = shutil.which("fusermount3") or shutil.which("fusermount")
    if program is None:
        raise MountError(f"fusermount3 is missing, and only root can do without it. {INSTALL_FUSE}")
    return program
