"""The mounts of a node, and the pods' paths (targets) that are bound to them.

Each mount has a folder, named after its volume, with the mountpoint and the login's file. The kernel's table
says which targets use it. That is all the state there is, and a reboot clears it.
"""

import logging
import re
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from s3mountfs import control, files
from s3mountfs.control import MountInfo
from s3mountfs.csi import kernel
from s3mountfs.csi.logins import Login, NodeLogin
from s3mountfs.csi.mounter import MountRequest, request_mount
from s3mountfs.csi.python_volume import mount_python_code
from s3mountfs.csi.volume import MOUNT_OPTIONS, PYTHON, Volume
from s3mountfs.errors import MountError, S3MountError

log = logging.getLogger(__name__)

_MOUNTPOINT, _LOGIN = "data", "login"


class InProgress(MountError):
    """Another call is at work on the target."""


class TargetTaken(MountError):
    """The target holds another volume."""


class Node:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir, self._mounts = state_dir, state_dir / "mounts"
        self._mounts.mkdir(exist_ok=True)
        self._changed = threading.Condition()
        # Guarded by that:
        self._publishing: dict[Path, threading.Event] = {}
        """By target, what cancels the call."""
        self._busy_names: set[str] = set()
        self._remove_unused()

    def publish(self, volume: Volume, target: Path) -> None:
        """kubelet repeats this at each sync of the pod, which renews the login and replaces a dead mount."""
        with self._claim(target) as cancelled:
            bound = control.mount_table().get(str(target))
            if bound and not control.is_dead(bound):
                _write_login(self._folder_of(volume, bound), volume.login)
                return
            with self._turn(volume.name, cancelled):
                folder = self._shareable(volume) or self._mount(volume, cancelled)
                _write_login(folder, volume.login)
                if not bound:
                    target.mkdir(exist_ok=True)
                # A dead mount stays beneath: without it, a container might start on the empty folder.
                kernel.bind(folder / _MOUNTPOINT, target)
            log.info("Published %s on %s", volume.source, target)

    def unpublish(self, target: Path) -> None:
        with self._changed:
            while cancelled := self._publishing.get(target):
                cancelled.set()
                self._changed.notify_all()
                self._changed.wait()
            kernel.remove_mountpoint(target)
            self._remove_unused()
        log.info("Unpublished %s", target)

    @contextmanager
    def _claim(self, target: Path) -> Iterator[threading.Event]:
        """A start goes on when kubelet stops waiting, since a large manifest can take longer than that."""
        with self._changed:
            if target in self._publishing:
                raise InProgress("The volume is still being mounted.")
            cancelled = self._publishing[target] = threading.Event()
        try:
            yield cancelled
        finally:
            with self._changed:
                del self._publishing[target]
                self._changed.notify_all()

    @contextmanager
    def _turn(self, name: str, cancelled: threading.Event) -> Iterator[None]:
        """Be the only one who starts, joins or removes mounts of this name."""
        with self._changed:
            self._changed.wait_for(lambda: name not in self._busy_names or cancelled.is_set())
            if cancelled.is_set():
                raise MountError("The volume is no longer wanted.")
            self._busy_names.add(name)
        try:
            yield
        finally:
            with self._changed:
                self._busy_names.remove(name)
                self._changed.notify_all()
                self._remove_unused()

    def _mounts_of(self, volume: Volume) -> dict[Path, MountInfo]:
        """By folder."""
        table, folders = control.mount_table(), self._mounts.glob(f"{volume.name}-*")
        return {folder: mount for folder in folders if (mount := table.get(str(folder / _MOUNTPOINT)))}

    def _folder_of(self, volume: Volume, bound: MountInfo) -> Path:
        for folder, mount in self._mounts_of(volume).items():
            if mount.device == bound.device:
                return folder
        raise TargetTaken(f"{bound.mountpoint} holds another volume, or one with another kind of login.")

    def _shareable(self, volume: Volume) -> Path | None:
        if volume.source == PYTHON:  # Each pod gets today's version.
            return None
        for folder, mount in self._mounts_of(volume).items():
            has_same_keys = not volume.login.keys or (folder / _LOGIN).read_text() == volume.login.keys
            if has_same_keys and not control.is_dead(mount):
                return folder
        return None

    def _mount(self, volume: Volume, cancelled: threading.Event) -> Path:
        folder = self._mounts / f"{volume.name}-{secrets.token_hex(4)}"
        mountpoint, login = folder / _MOUNTPOINT, volume.login
        mountpoint.mkdir(parents=True)
        if volume.source == PYTHON:
            mount_python_code(mountpoint)
            return folder
        _write_login(folder, login)
        fixed_flags = "--allow-other", f"--cache-partition={volume.cache_partition}"
        request = MountRequest(
            f"{volume.namespace} {volume.source}",
            [volume.source, str(mountpoint), *volume.flags, *fixed_flags],
            login.variables(folder / _LOGIN),
            has_node_credentials=isinstance(login, NodeLogin),
        )
        try:
            request_mount(self._state_dir, request, cancelled)
        except S3MountError as error:
            raise type(error)(_in_terms_of_the_volume(str(error), folder / _LOGIN, login)) from None
        return folder

    def _remove_unused(self) -> None:
        """Also what a failed start or a crashed driver has left. A mount's processes end by themselves."""
        table = control.mount_table()
        used = {mount.device for path, mount in table.items() if not path.startswith(f"{self._mounts}/")}
        for folder in self._mounts.iterdir():
            mount = table.get(str(folder / _MOUNTPOINT))
            if folder.name.partition("-")[0] not in self._busy_names and not (mount and mount.device in used):
                kernel.remove_mountpoint(folder / _MOUNTPOINT)
                shutil.rmtree(folder)


def _write_login(folder: Path, login: Login) -> None:
    with files.replacing(folder / _LOGIN, files.PRIVATE) as draft:
        draft.write_text(login.content)


def _in_terms_of_the_volume(message: str, file: Path, login: Login) -> str:
    """A mount's cures name flags and files, where a pod's author has attributes and a Secret."""
    message = re.sub(
        rf"(the )?(credentials file|web identity token in) {re.escape(str(file))}", login.origin, message
    )
    message = message.replace(", or choose another --profile", "")
    return re.sub(
        r"(?<!\S)--([a-z-]+)", lambda flag: flag[1] if flag[1] in MOUNT_OPTIONS else flag[0], message
    )
