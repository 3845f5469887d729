"""The completion marker of an uploaded folder. It is a stored format, which docs/checkpoints.md describes."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from s3mountfs.errors import S3MountError
from s3mountfs.model import is_valid_name

MARKER_NAME = ".s3mountfs-complete.json"
VERSION = 1
WITHDRAWN = json.dumps({"version": VERSION, "withdrawn": True}).encode()
"""Takes the place of a marker that may not be deleted."""


class Stored(NamedTuple):
    size: int
    etag: str
    """Without quotes. Empty if the store gave none."""


@dataclass(frozen=True)
class Marker:
    files: dict[str, Stored]
    saved: datetime
    """When the last of the local files was written."""
    uploaded: datetime
    alone: bool
    """A listing proved that the folder held nothing else, so other files in it are not leftovers."""

    def encode(self) -> bytes:
        document = {
            "version": VERSION,
            "saved": self.saved.isoformat(),
            "uploaded": self.uploaded.isoformat(),
            "alone": self.alone,
            "files": {name: stored._asdict() for name, stored in sorted(self.files.items())},
        }
        return json.dumps(document, indent=1).encode() + b"\n"


def decode(content: bytes, where: str) -> Marker | None:
    """None for a withdrawn marker, and ValueError for a damaged one."""
    try:
        document = json.loads(content)
        if document["version"] > VERSION:
            # Passing over it would resume from an older checkpoint than the user has.
            raise S3MountError(f"{where} was written by a newer s3mountfs. Upgrade to read it.")
        if document.get("withdrawn"):
            return None
        files = {name: Stored(int(row["size"]), str(row["etag"])) for name, row in document["files"].items()}
        saved, uploaded = (datetime.fromisoformat(document[field]) for field in ("saved", "uploaded"))
        names_are_valid = all(is_valid_name(part) for name in files for part in name.split("/"))
        if files and names_are_valid and saved.tzinfo and uploaded.tzinfo:
            return Marker(files, saved, uploaded, document["alone"] is True)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise ValueError("its marker is damaged")
