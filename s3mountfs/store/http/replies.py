"""What the headers of a reply say about an object."""

import re
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache

from s3mountfs.model import Version, new_tuple
from s3mountfs.store.failures import Transient

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_NO_ETAG = "modified:"
_COLD_CLASSES = frozenset(
    ("STANDARD_IA", "ONEZONE_IA", "GLACIER_IR", "GLACIER", "DEEP_ARCHIVE", "NEARLINE", "COLDLINE", "ARCHIVE")
)


def version_of(size: int, etag: str | None, mtime: float, storage_class: str | None = None) -> Version:
    """Build a version from what a store said. Where it gave no ETag, time and size stand in."""
    etag = etag.removeprefix("W/").strip('"') if etag else f"{_NO_ETAG}{int(mtime)}:{size}"
    return new_tuple(Version, (size, etag, int(mtime), storage_class in _COLD_CLASSES, ""))


def version_in(headers: dict[str, str], size: int) -> Version:
    storage_class = headers.get("x-amz-storage-class") or headers.get("x-goog-storage-class")
    return version_of(size, headers.get("etag"), parse_time(headers.get("last-modified")), storage_class)


def is_real_etag(etag: str) -> bool:
    return not etag.startswith(_NO_ETAG)


@lru_cache(256)
def parse_time(header: str | None) -> int:
    """0 if it is missing or makes no sense."""
    try:
        parsed = parsedate_tz(header)
        return max(mktime_tz(parsed), 0) if parsed else 0
    except (ValueError, OverflowError):
        return 0


def parse_content_range(header: str | None, start: int, length: int | None) -> tuple[int, int]:
    """Check that a 206 reply begins at `start` and agrees with its length. Gives its end, and the size."""
    if match := _CONTENT_RANGE.fullmatch(header or ""):
        first, last, size = map(int, match.groups())
        if first == start and first <= last < size and length in (None, last - first + 1):
            return last + 1, size
    raise Transient(f"asked for bytes from {start}, but got {length} bytes with Content-Range {header!r}")
