"""Saving files that other processes may be reading, and where scratch files go."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xxhash import xxh3_128

PRIVATE = 0o600
_LONGEST_DRAFT_STEM = 50
"""Characters. Whatever they are, that leaves room for the rest of a draft's name."""
_MEMORY = Path("/dev/shm")
_scratch_folder: Path | None = None


def keep_scratch_in_memory() -> None:
    """From now on. This process handles data that must not reach a disk."""
    global _scratch_folder
    _scratch_folder = _MEMORY


def scratch_folder() -> Path | None:
    """For temporary files with the contents of objects. None stands for TMPDIR."""
    return _scratch_folder


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """An empty draft, which takes the place of `path` if the block ends well, and is deleted if not.

    The disk cache knows the form of a draft's name, and prunes those that a crash leaves behind.
    """
    draft = path.with_name(f".{path.name[:_LONGEST_DRAFT_STEM]}.{secrets.token_hex(8)}.tmp")
    draft.touch(mode, exist_ok=False)
    try:
        yield draft
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


def mark_used(path: Path) -> None:
    """The disk cache prunes the files that were used longest ago."""
    with suppress(OSError):
        os.utime(path)


def content_digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()
