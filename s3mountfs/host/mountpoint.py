"""The folder that a mount covers: checking it, taking turns on it, and unmounting it."""

import contextlib
import fcntl
import hashlib
import os
import shlex
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from s3mountfs import control
from s3mountfs.control import MountInfo
from s3mountfs.errors import MountError
from s3mountfs.host import checks, syscalls
from s3mountfs.host.holders import describe_holders
from s3mountfs.threads import when_there_is_room


def runtime_dir() -> Path:
    """This user's private folder for locks and temporary mountpoints."""
    try:
        folder = Path(tempfile.gettempdir()).resolve() / f"s3mountfs-{os.geteuid()}"
    except FileNotFoundError:
        raise MountError("There is no temporary folder to write to. Set TMPDIR to one.") from None
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise MountError(f"Cannot create {folder}: {error.strerror}. Set TMPDIR to another folder.") from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise MountError(f"{folder} is not private to you. Remove it, or set TMPDIR to another folder.")
    return folder


def is_temporary(mountpoint: Path) -> bool:
    return mountpoint.parent == runtime_dir()


def remove_if_temporary(mountpoint: Path) -> None:
    if is_temporary(mountpoint):
        with contextlib.suppress(OSError):  # It stays for as long as it holds a mount.
            mountpoint.rmdir()


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


@contextlib.contextmanager
def lock_mountpoint(mountpoint: Path) -> Iterator[Callable[[], None]]:
    """Be the only process that starts, joins or ends a mount here. Yields a way to finish early."""
    name = runtime_dir() / f"{digest(str(mountpoint))}.lock"
    with contextlib.ExitStack() as turn:
        while True:
            lock = turn.enter_context(open(name, "ab"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Closing is not enough if another thread has forked meanwhile.
            turn.callback(fcntl.flock, lock, fcntl.LOCK_UN)
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(lock.fileno()), name.stat()):
                    break
            turn.close()  # Whoever came before us has removed that file.
        turn.callback(name.unlink, missing_ok=True)
        yield turn.close


def our_mount(mountpoint: Path) -> MountInfo | None:
    """Live or dead. Another FUSE filesystem there is an error."""
    mount = control.mount_table().get(str(mountpoint))
    if mount is None or mount.type.partition(".")[0] != "fuse":
        return None
    if mount.type != control.FILESYSTEM_TYPE:
        raise MountError(
            f"{mountpoint} already holds a {mount.type} mount. Choose another folder, or remove it with "
            f"`fusermount3 -u {shlex.quote(str(mountpoint))}`."
        )
    return mount


def clear_dead_mounts(mountpoint: Path) -> None:
    while (mount := control.mount_table().get(str(mountpoint))) and mount.type == control.FILESYSTEM_TYPE:
        if not control.is_dead(mount):
            return
        _remove(mount, lazy=True)


def hide_folder(mountpoint: Path) -> None:
    """Take the right to list it, where `reveal_folder` can work out the old mode: 0755 becomes 0311."""
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(mountpoint.stat().st_mode)
        if mode & 0o700 == 0o700 and mode & 0o444 == (mode & 0o111) << 2:
            mountpoint.chmod(mode & ~0o444)


def reveal_folder(mountpoint: Path) -> None:
    if str(mountpoint) not in control.mount_table():
        with contextlib.suppress(OSError):
            mode = mountpoint.stat().st_mode
            if stat.S_ISDIR(mode) and mode & 0o744 == 0o300:
                mountpoint.chmod(stat.S_IMODE(mode) | (mode & 0o111) << 2)


def check_folder(mountpoint: Path, notify: Callable[[str], None]) -> None:
    reveal_folder(mountpoint)  # A reboot or `fusermount3 -u` may have taken a dead mount away.
    try:
        with os.scandir(mountpoint) as entries:
            empty = next(entries, None) is None
    except FileNotFoundError:
        raise MountError(
            f"The mountpoint {mountpoint} does not exist. "
            f"Create it with `mkdir -p {shlex.quote(str(mountpoint))}`."
        ) from None
    except OSError as error:
        raise MountError(
            f"Cannot mount on {mountpoint}: {error.strerror}. Choose a folder of yours."
        ) from None
    if os.geteuid() != 0 and not os.access(mountpoint, os.W_OK):
        raise MountError(f"Mounting on {mountpoint} needs write permission. Choose a folder of yours.")
    if not empty:
        notify(f"{mountpoint} is not empty. Its files are hidden until you unmount.")
    with contextlib.suppress(FileNotFoundError):
        if Path.cwd() == mountpoint:
            notify(f"{mountpoint} is the working directory. Enter it again to see the mount.")


def unmount(mount: MountInfo, *, lazy: bool) -> None:
    """Remove `mount`. A lazy unmount always works, and lets open files be read until they are closed."""
    # If it is gone, whatever is there now is not ours to remove.
    if control.mount_table().get(mount.mountpoint) == mount:
        _remove(mount, lazy)
        clear_dead_mounts(Path(mount.mountpoint))  # Those that it had covered.
        reveal_folder(Path(mount.mountpoint))


def _remove(mount: MountInfo, lazy: bool) -> None:
    failure = (syscalls.unmount if os.geteuid() == 0 else _unmount_as_user)(mount.mountpoint, lazy=lazy)
    if not failure or control.mount_table().get(mount.mountpoint) != mount:
        return
    if "busy" in failure:
        raise MountError(
            f"{mount.mountpoint} is busy.\n{describe_holders(mount)}\n"
            "End them, or detach the mount now with --lazy."
        )
    raise MountError(f"Cannot unmount {mount.mountpoint}: {failure}. Only its owner and root can.")


def _unmount_as_user(mountpoint: str, lazy: bool) -> str:
    result = run_fusermount(["-uz" if lazy else "-u", "--", mountpoint])
    return (result.stderr.strip() or "fusermount3 failed") if result.returncode else ""


def run_fusermount(arguments: list[str], channel: int | None = None) -> subprocess.CompletedProcess[str]:
    """It sends the descriptor of a new mount over the socket `channel`."""
    return when_there_is_room(
        lambda: subprocess.run(
            [checks.fusermount(), *arguments],
            env={"LC_ALL": "C"} | ({} if channel is None else {"_FUSE_COMMFD": str(channel)}),
            pass_fds=[] if channel is None else [channel],
            capture_output=True,
            text=True,
            errors="replace",
        )
    )
