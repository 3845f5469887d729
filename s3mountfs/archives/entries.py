"""What the tar and zip parsers yield: a name, and one of these."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

MAX_MEMBERS = 10_000_000
MAX_PATH = 4096
FREE_FOLDERS = 50_000
FOLDERS_PER_MEMBER = 8
"""Allowed beyond FREE_FOLDERS. A folder takes two bytes in a name, and hundreds in memory."""


class Kind(IntEnum):
    """The values are stored in index files."""

    FOLDER = 0
    TAR = 1
    SPARSE_TAR = 2
    ZIP = 3


class Record(NamedTuple):
    """Where a file lies in its archive. For a zip, that range includes the member's own header."""

    kind: Kind
    start: int
    stop: int
    size: int
    packed_size: int = 0
    method: int = 0
    crc: int = 0
    name_crc: int = 0
    extents: Sequence[tuple[int, int]] = ()
    """Offset and length of each stored run of a sparse file."""


class Directory(NamedTuple):
    """A folder that the archive names, which may be empty."""


class Symlink(NamedTuple):
    target: str


class HardLink(NamedTuple):
    target: str


class Special(NamedTuple):
    """A device or a pipe."""


Item = Record | Directory | Symlink | HardLink | Special
