"""Finds the newest folder in a mount whose files are those that its marker names."""

import errno
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from s3mountfs.checkpoints.marker import MARKER_NAME, Marker, decode
from s3mountfs.checkpoints.mounts import refresh
from s3mountfs.errors import ConfigError, MountError, printable

log = logging.getLogger(__name__)

ETAG_ATTRIBUTE = "user.s3.etag"
_GONE = (errno.ENOENT, errno.ESTALE)
"""An upload or a clean-up is at work on the folder. Any other failure says nothing about it."""


def latest_checkpoint(path: str | os.PathLike[str]) -> Path | None:
    """The newest complete folder that `upload` has stored below `path`, which is in a mount, or None.

        if folder := s3mountfs.latest_checkpoint(root / "run7"):
            model.load_state_dict(torch.load(folder / "model.pt"))

    The newest is the one whose files were saved last. The listing is current, whatever the TTL. A folder
    that is half uploaded or half replaced is passed over. If the mount or the store fails, this raises an
    S3MountError rather than give an older checkpoint.
    """
    refresh(path)
    root = Path(path)
    try:
        marked = sorted(_marked_below(root), key=lambda pair: (pair[1].saved, pair[1].uploaded))
        for folder, marker in reversed(marked):
            if (problem := disagreement(folder, marker)) is None:
                return folder
            _pass_over(folder, problem)
        if not marked and (root / MARKER_NAME).exists():
            log.warning("%r is itself an uploaded folder. To find it, search the one above.", str(root))
    except NotADirectoryError:
        raise ConfigError(f"{str(root)!r} is not a folder. Name the one above the checkpoints.") from None
    except OSError as error:
        raise MountError(
            f"Cannot tell which checkpoint is the latest: {printable(str(error))}. "
            "`s3mountfs stats` shows the mount's latest errors."
        ) from None
    return None


def disagreement(folder: Path, marker: Marker) -> str | None:
    """How the folder differs from what its marker says, if it does."""
    try:
        present = set(_names_below(folder)) - {MARKER_NAME}
        if missing := marker.files.keys() - present:
            return f"{min(missing)!r} is missing"
        if not marker.alone and (others := present - marker.files.keys()):
            return f"{min(others)!r} may be left from an earlier checkpoint. Delete it from the bucket"
        marked_at = (folder / MARKER_NAME).stat().st_mtime
        for name, (size, etag) in marker.files.items():
            status, shown = (folder / name).stat(), _etag_of(folder / name)
            replaced = shown != etag if shown and etag else status.st_mtime > marked_at
            if replaced or status.st_size != size:
                return f"{name!r} has been replaced since the upload"
    except OSError as error:
        if error.errno not in _GONE:
            raise
        return "it is being replaced or deleted"
    return None


def _marked_below(folder: Path) -> Iterator[tuple[Path, Marker]]:
    for child in (folder / entry.name for entry in _entries(folder) if entry.is_dir()):
        # By listing, since a mount may remember for some seconds that a name does not exist.
        has_marker = any(entry.name == MARKER_NAME and entry.is_file() for entry in _entries(child))
        if has_marker and (marker := _read_marker(child)):
            yield child, marker
        yield from _marked_below(child)


def _read_marker(folder: Path) -> Marker | None:
    try:
        return decode((folder / MARKER_NAME).read_bytes(), repr(str(folder / MARKER_NAME)))
    except ValueError as error:
        _pass_over(folder, str(error))
    except OSError as error:
        if error.errno not in _GONE:
            raise
    return None


def _names_below(folder: Path) -> Iterator[str]:
    for entry in _entries(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in _names_below(folder / entry.name))
        else:
            yield entry.name


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError as error:
        if error.errno not in _GONE:
            raise
        return []


def _etag_of(file: Path) -> str | None:
    try:
        return os.getxattr(file, ETAG_ATTRIBUTE).decode(errors="replace").strip('"')
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP, errno.ENOSYS):
            raise
        return None


def _pass_over(folder: Path, problem: str) -> None:
    log.warning("passing over the checkpoint %r: %s.", str(folder), problem)
