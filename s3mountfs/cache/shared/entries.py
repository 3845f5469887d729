"""How a chunk is named and stored in the shared cache. docs/formats.md describes the format."""

import os
import re
import struct
from hashlib import sha256
from typing import NamedTuple

from xxhash import xxh3_64_digest

from s3mountfs.model import KIB, Bytes, ObjectRef

FORMAT = 1
FOLDER = f"s3mountfs-v{FORMAT}/"
PROBE = f"{FOLDER}probe"
"""Mounts ask for this key to see whether the cache answers, and `doctor` writes it."""
_NAME = re.compile(rf"{FOLDER}[0-9a-f]{{2}}/[0-9a-f]{{38}}")
_BLOCK = 64 * KIB
_CHECKSUM = 8
_SEEDS = (1 << 64) - 1
_CLAIM = b"s3mountfs claim "
_CLAIM_TOKEN = 16


class Entry(NamedTuple):
    """The place of one range of one version of an object."""

    name: str
    """Its key, below the cache's prefix."""
    seed: int
    """Goes into every checksum, so no other entry's bytes can pass for this one's."""
    start: int
    stop: int

    @property
    def stored_size(self) -> int:
        return _stored_offset(self.stop - self.start)

    def blocks_around(self, start: int, stop: int) -> tuple[int, int]:
        """The smallest range of the object that holds this one, and can be verified."""
        return start - (start - self.start) % _BLOCK, min(stop + (self.start - stop) % _BLOCK, self.stop)

    def stored_range(self, start: int, stop: int) -> tuple[int, int]:
        """Where whole blocks of the object lie in the entry."""
        return _stored_offset(start - self.start), _stored_offset(stop - self.start)

    def encode(self, data: Bytes) -> bytes:
        view = memoryview(data)
        parts: list[Bytes] = []
        for at in range(0, len(view), _BLOCK):
            parts += self._checksum(block := view[at : at + _BLOCK], at), block
        return b"".join(parts)

    def decode(self, stored: Bytes, start: int, stop: int) -> bytes | None:
        """Whole blocks of the object, from their `stored_range`. None unless they all verify."""
        first, last = self.stored_range(start, stop)
        if len(stored) != last - first:
            return None
        view = memoryview(stored)
        blocks: list[Bytes] = []
        for at in range(0, len(view), _CHECKSUM + _BLOCK):
            block = view[at + _CHECKSUM : at + _CHECKSUM + _BLOCK]
            if view[at : at + _CHECKSUM] != self._checksum(block, start - self.start + len(blocks) * _BLOCK):
                return None
            blocks.append(block)
        return b"".join(blocks)

    def _checksum(self, block: Bytes, offset: int) -> bytes:
        """The seed counts up, so a block only verifies in its own position."""
        return xxh3_64_digest(block, (self.seed + offset // _BLOCK) & _SEEDS)


def entry_for(endpoint: str, ref: ObjectRef, etag: str, size: int, start: int, stop: int) -> Entry:
    digest = sha256()
    for field in (FORMAT, endpoint.rstrip("/"), ref.bucket, ref.key, etag, size, start, stop):
        encoded = str(field).encode(errors="surrogatepass")
        digest.update(struct.pack(">I", len(encoded)) + encoded)
    digits = digest.hexdigest()
    return Entry(f"{FOLDER}{digits[:2]}/{digits[2:40]}", int(digits[48:], 16), start, stop)


def is_ours(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def new_claim() -> bytes:
    """What stands in an entry's place while a node fetches it. Each differs, and so has its own ETag."""
    return _CLAIM + os.urandom(_CLAIM_TOKEN // 2).hex().encode()


def is_claim(stored: Bytes) -> bool:
    return len(stored) == len(_CLAIM) + _CLAIM_TOKEN and stored[: len(_CLAIM)] == _CLAIM


def _stored_offset(offset: int) -> int:
    return offset + -(-offset // _BLOCK) * _CHECKSUM
