"""Keeps an upload from changing the complete checkpoints that lie above or below its destination."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from s3mountfs.checkpoints.marker import MARKER_NAME, Marker, decode_marker
from s3mountfs.checkpoints.survey import folders_above
from s3mountfs.checkpoints.upload.transfer import AlreadyExists, Uploader
from s3mountfs.errors import CheckpointError
from s3mountfs.model import join


def read_marker(uploader: Uploader, folder: str) -> Marker | None:
    """None also for one that is withdrawn or damaged, or may not be read."""
    key = join(folder, MARKER_NAME)
    with suppress(ValueError):
        return decode_marker(uploader.get(key) or b"", uploader.uri(key))
    return None


def marked_among(uploader: Uploader, keys: Iterable[str], but: str | None = None) -> dict[str, str]:
    """Those of the keys whose present object a marker names, each with that marker's folder."""
    above = {key: set(folders_above(key)) - {but} for key in keys}
    markers = uploader.each(lambda folder: read_marker(uploader, folder), set().union(*above.values()))
    marked = {}
    for key, folders in above.items():
        for folder in folders:
            marker = markers[folder]
            stored = marker and marker.files.get(key.removeprefix(join(folder, "")))
            if stored and (head := uploader.head(key)) and head.stored[:2] == stored[:2]:
                marked[key] = folder
    return marked


@contextmanager
def refusing_blind_overwrite(uri: str) -> Iterator[None]:
    """For credentials that cannot read, which learn of a checkpoint only from a conditional write."""
    try:
        yield
    except AlreadyExists:
        raise CheckpointError(
            f"{uri} has been uploaded to before, and without s3:GetObject there is no telling what this "
            "would change. To replace it, pass --overwrite (overwrite=True)."
        ) from None


def refusal(uri: str, harm: str) -> CheckpointError:
    return CheckpointError(
        f"{uri} is a complete checkpoint, and this upload would {harm}. Nothing was sent. "
        "If several processes each bring a share of a new checkpoint, give each its --part I/N "
        "(part= in Python). To replace this one, pass --overwrite (overwrite=True)."
    )
