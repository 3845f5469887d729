"""Tells local mounts that the bucket has changed."""

import logging
import os

from s3mountfs import control
from s3mountfs.errors import S3MountError, printable
from s3mountfs.model import is_below

log = logging.getLogger(__name__)


def refresh(path: str | os.PathLike[str]) -> None:
    """Make the next stat, open or listing at or below `path`, which is in a mount, current.

    Cached data stays, and is used again for objects that have not changed. Raises a MountError if the
    path is in no mount, or if the mount does not answer.
    """
    mount, inside = control.require_mount(path)
    list(control.call(mount, "refresh", path=inside))


def refresh_mounts_showing(bucket: str, key: str) -> None:
    """Refresh an object or a folder in each of this user's mounts that shows it.

    Endpoints are not compared: one store has many addresses, and a needless refresh costs only a listing.
    """
    own = {mount.device: mount for mount in control.our_mounts() if mount.owner == os.getuid()}
    for mount in own.values():
        path = _path_in(mount, f"{bucket}/{key}".rstrip("/"))
        try:
            if path is not None:
                list(control.call(mount, "refresh", path=path))
        except S3MountError as error:  # The upload itself has succeeded.
            log.warning("a mount may not show the upload yet: %s", printable(str(error)))


def _path_in(mount: control.MountInfo, changed: str) -> str | None:
    # The mount table has the source in its printable form.
    shown, parts = mount.source.partition("://")[2], changed.split("/")
    if is_below(shown, printable(changed)):
        return ""
    if is_below(printable(changed), shown):
        return "/".join(parts[shown.count("/") + 1 :])
    return None
