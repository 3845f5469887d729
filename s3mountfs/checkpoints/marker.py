"""The completion marker of an uploaded folder. It is a stored format, which docs/formats.md describes."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from s3mountfs.errors import S3MountError
from s3mountfs.model import Version, is_valid_name

MARKER_NAME = ".s3mountfs-complete.json"
VERSION = 2
WITHDRAWN = json.dumps({"version": 1, "withdrawn": True}).encode()
"""Takes the place of a marker that may not be deleted. It means the same in every version."""


class Stored(NamedTuple):
    size: int
    etag: str
    """Without quotes. Empty if the store gave none, or if the file has not been sent yet."""
    content: str = ""
    """A hash of the bytes. Version 1 has none."""

    def matches(self, found: Version) -> bool:
        return found.size == self.size and (found.etag == self.etag or not (found.etag and self.etag))


Files = dict[str, Stored]
"""By path below the folder."""


@dataclass(frozen=True)
class Marker:
    files: Files
    saved: datetime
    """When the last of the local files was written."""
    uploaded: datetime
    alone: bool
    """Other files in the folder are no leftovers: a listing showed none, or the user has accepted them."""
    uploads: tuple[str, ...] = ()
    """The id of each part's upload. Version 1 has none, and one part."""

    @property
    def parts(self) -> int:
        return len(self.uploads) or 1

    def encode(self) -> bytes:
        return encode(
            saved=self.saved.isoformat(),
            uploaded=self.uploaded.isoformat(),
            alone=self.alone,
            uploads=self.uploads,
            files=encode_files(self.files),
        )


def decode_marker(content: bytes, where: str) -> Marker | None:
    """None for a withdrawn marker, and ValueError for a damaged one."""
    with decoding(content, where) as document:
        if document.get("withdrawn"):
            return None
        files = decode_files(document["files"])
        if not files:
            raise ValueError
        saved, uploaded = decode_time(document["saved"]), decode_time(document["uploaded"])
        uploads = tuple(map(str, document.get("uploads", ())))
        return Marker(files, saved, uploaded, document["alone"] is True, uploads)


def encode(**fields: object) -> bytes:
    return json.dumps({"version": VERSION, **fields}, indent=1).encode() + b"\n"


@contextmanager
def decoding(content: bytes, where: str) -> Iterator[dict[str, Any]]:
    """Whatever is wrong with the document, here or in the block, becomes a ValueError."""
    try:
        document = json.loads(content)
        if document["version"] > VERSION:
            # Passing over it would resume from an older checkpoint than the user has.
            raise S3MountError(f"{where} was written by a newer s3mountfs. Upgrade to read it.")
        yield document
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ValueError(f"{where} is damaged") from None


def encode_files(files: Files) -> dict[str, dict[str, object]]:
    return {name: stored._asdict() for name, stored in sorted(files.items())}


def decode_files(rows: Mapping[str, Any]) -> Files:
    # These names may get deleted, so none must lead out of the folder.
    if not all(is_valid_name(part) for name in rows for part in name.split("/")):
        raise ValueError
    return {
        name: Stored(int(row["size"]), str(row["etag"]), str(row.get("content", "")))
        for name, row in rows.items()
    }


def decode_time(text: str) -> datetime:
    if (moment := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError
    return moment
