"""How a chunk is named and stored: a checksum for each block, then the bytes."""

import struct
from hashlib import blake2b
from typing import NamedTuple

from xxhash import xxh3_64_digest

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.model import KIB, Bytes, ObjectRef, new_tuple

BLOCK = 64 * KIB
CHECKSUM_SIZE = 8
_DIGEST = struct.Struct("<4sQ")
_SEEDS = (1 << 64) - 1


class Identity(NamedTuple):
    """128 bits that stand for endpoint, bucket, key, ETag and range."""

    tag: bytes
    """Finds the chunk in the index. It starts with the place."""
    seed: int
    """Goes into every checksum, so no other chunk's bytes can pass for this one's."""


def place_of(endpoint: str, ref: ObjectRef, start: int) -> bytes:
    """Four bytes that all versions of a chunk have in common."""
    return blake2b(_name(endpoint, ref, start), digest_size=4).digest()


def identify(endpoint: str, key: ChunkKey) -> Identity:
    ref, etag, start, stop = key
    name, version = _name(endpoint, ref, start), f"\0{stop}\0{etag}".encode("utf-8", "surrogatepass")
    rest, seed = _DIGEST.unpack(blake2b(name + version, digest_size=_DIGEST.size).digest())
    return new_tuple(Identity, (blake2b(name, digest_size=4).digest() + rest, seed))


def _name(endpoint: str, ref: ObjectRef, start: int) -> bytes:
    return f"{endpoint}\0{ref.bucket}\0{len(ref.key)}\0{ref.key}\0{start}".encode(errors="surrogatepass")


def table_size(chunk_size: int) -> int:
    """The size of the checksums in front of a chunk."""
    return -(-chunk_size // BLOCK) * CHECKSUM_SIZE


def checksums(data: Bytes, seed: int) -> bytes:
    """One sum for each block. The seed counts up, so a block only verifies in its own position."""
    if len(data) <= BLOCK:
        return xxh3_64_digest(data, seed & _SEEDS) if data else b""
    view = memoryview(data)
    return b"".join(
        [
            xxh3_64_digest(view[at : at + BLOCK], (seed + at // BLOCK) & _SEEDS)
            for at in range(0, len(view), BLOCK)
        ]
    )
