"""Tells local mounts that the bucket has changed, and asks them about checkpoints."""

import errno
import logging
import os
from pathlib import Path
from urllib.parse import urlsplit

from s3mountfs import control
from s3mountfs.checkpoints.survey import Found
from s3mountfs.errors import MountError, S3MountError, StoreError, printable
from s3mountfs.escaping import shown_path
from s3mountfs.model import is_below

log = logging.getLogger(__name__)

_ETAG_ATTRIBUTE = "user.s3.etag"


def refresh(path: str | os.PathLike[str]) -> None:
    """Make the next stat, open or listing at or below `path`, which is in a mount, current.

    Cached data stays, and is used again for objects that have not changed. Raises a MountError if the
    path is in no mount, or if the mount does not answer.
    """
    mount, inside = control.require_mount(path)
    control.call_as_reader(mount, "refresh", inside)


def find_in_mount(path: Path) -> list[Found]:
    """The mount's server asks the store, so the caller needs no credentials. It refreshes `path` too."""
    mount, inside = control.require_mount(path)
    try:
        return [Found.from_message(reply) for reply in control.call_as_reader(mount, "checkpoints", inside)]
    except StoreError as error:
        raise MountError(f"Cannot tell which checkpoints {str(path)!r} holds: {error}") from None


def path_in_mount(folder: Path, checkpoint: Found) -> Path:
    """Other tools store keys with `//`, which show under escaped names."""
    key = checkpoint.name if checkpoint.is_file or not checkpoint.name else f"{checkpoint.name}/"
    return folder / shown_path(key, has_content=False)


def is_shown(folder: Path, checkpoint: Found) -> bool:
    """Whether the mount gives these very files. A manifest may pin others, or put others at their paths."""
    try:
        for name, stored in checkpoint.files.items():
            file = path_in_mount(folder, checkpoint) / name
            if file.stat().st_size != stored.size or (stored.etag and _etag(file) not in ("", stored.etag)):
                return False
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE, errno.ENOTDIR):
            raise MountError(
                f"Cannot read the latest checkpoint: {printable(str(error))}. "
                "`s3mountfs stats` shows the mount's latest errors."
            ) from None
        return False
    return True


def refresh_mounts_showing(endpoint: str, bucket: str, key: str) -> None:
    """Refresh an object or a folder in each of this user's mounts that shows it."""
    own = {mount.device: mount for mount in control.our_mounts() if mount.owner == os.getuid()}
    for mount in own.values():
        path = _path_in(mount, f"{bucket}/{key}".rstrip("/"))
        try:
            if path is not None:
                list(control.call(mount, "refresh", path=path, store=store_of(endpoint)))
        except S3MountError as error:  # The upload itself has succeeded.
            log.warning("a mount may not show the upload yet: %s", printable(str(error)))


def store_of(endpoint: str) -> str:
    """The same for the addresses that are known to lead to one store."""
    url = urlsplit(endpoint)
    host = url.hostname or ""
    for amazon in (".amazonaws.com", ".amazonaws.com.cn"):
        if host.endswith(amazon) and any(label.startswith("s3") for label in host.split(".")):
            return amazon
    host = "localhost" if host in ("127.0.0.1", "::1") else host
    return f"{host}:{'' if url.port in (None, 80, 443) else url.port}{url.path.rstrip('/')}"


def _path_in(mount: control.MountInfo, changed: str) -> str | None:
    # The mount table has the source in its printable form.
    shown, parts = mount.source.partition("://")[2], changed.split("/")
    if is_below(shown, printable(changed)):
        return ""
    if is_below(printable(changed), shown):
        return "/".join(parts[shown.count("/") + 1 :])
    return None


def _etag(file: Path) -> str:
    try:
        return os.getxattr(file, _ETAG_ATTRIBUTE).decode(errors="replace").strip('"')
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP, errno.ENOSYS):
            raise
        return ""
