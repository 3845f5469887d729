"""A lane makes single attempts at HEAD and GET. The store checks the replies and retries."""

import re
import time
from collections.abc import Generator, Iterable
from typing import NamedTuple, Protocol

from s3mountfs.model import KIB, Bytes, ObjectRef, Version
from s3mountfs.store.failures import Transient

STALL_SECONDS = 10.0
"""How long a request may go without progress."""
_LEAST_PROGRESS = 16 * KIB
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_NO_ETAG = "modified:"


class Reply(NamedTuple):
    version: Version
    start: int
    """The offset of the first piece: 0 where the server ignored Range."""
    pieces: Generator[Bytes, None, None]


class Lane(Protocol):
    """Raises Transient for a failure that is worth another attempt."""

    def head(self, ref: ObjectRef) -> Version: ...

    def get(self, ref: ObjectRef, start: int, stop: int, etag: str | None) -> Reply: ...


def stall_seconds(retry_deadline: float) -> float:
    """A short deadline shortens the patience with a single attempt too."""
    return min(STALL_SECONDS, max(retry_deadline, 2.0))


def version_of(size: int, etag: str | None, mtime: float, storage_class: str | None = None) -> Version:
    """Build a version from what a store said. Where it gave no ETag, time and size stand in."""
    etag = etag.removeprefix("W/").strip('"') if etag else f"{_NO_ETAG}{int(mtime)}:{size}"
    return Version(size, etag, int(mtime), storage_class in _COLD_CLASSES)


_COLD_CLASSES = frozenset(
    ("STANDARD_IA", "ONEZONE_IA", "GLACIER_IR", "GLACIER", "DEEP_ARCHIVE", "NEARLINE", "COLDLINE", "ARCHIVE")
)


def is_real_etag(etag: str) -> bool:
    return not etag.startswith(_NO_ETAG)


def parse_content_range(header: str | None, start: int, length: int | None) -> int:
    """Check that a 206 reply begins at `start` and agrees with its own length. Returns the object's size."""
    if match := _CONTENT_RANGE.fullmatch(header or ""):
        first, last, size = map(int, match.groups())
        if first == start and first <= last < size and length in (None, last - first + 1):
            return size
    raise Transient(f"asked for bytes from {start}, but got {length} bytes with Content-Range {header!r}")


def paced(pieces: Iterable[bytes], patience: float) -> Generator[bytes, None, None]:
    """Give up on a body that trickles, which no socket timeout notices."""
    since, received = time.monotonic(), 0
    for piece in pieces:
        yield piece
        received += len(piece)
        if received >= _LEAST_PROGRESS:
            since, received = time.monotonic(), 0
        elif time.monotonic() - since > patience:
            raise Transient(f"the body trickled in at {received} bytes in {patience:g} s")
