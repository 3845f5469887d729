"""The attributes that no object has a say in."""

from typing import NamedTuple

from s3mountfs.model import KIB

BLOCK_SIZE = 128 * KIB
"""Python sizes its read buffer by this."""
CAPACITY_BLOCKS = 1 << 38
"""A bucket has no capacity, but tools misread zeros. This shows as an empty petabyte."""


class Ownership(NamedTuple):
    """The modes include the type."""

    uid: int
    gid: int
    file_mode: int
    folder_mode: int
