"""Parses LIST replies, at a tenth of the CPU that botocore's parser takes."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from s3mountfs.model import Version
from s3mountfs.store.failures import Transient
from s3mountfs.store.http.replies import version_of


class Page(NamedTuple):
    """One reply to LIST, with full keys."""

    objects: list[tuple[str, Version]]
    prefixes: list[str]
    last: bool
    token: str | None = None
    """Where version 2 of the API goes on."""
    marker: str | None = None
    """Where version 1 goes on, if the store says so."""

    @property
    def highest(self) -> str:
        """The furthest key or prefix on a sorted page, or "" on an empty one."""
        return max(self.objects[-1][0] if self.objects else "", self.prefixes[-1] if self.prefixes else "")


def parse_page(body: bytes) -> Page:
    try:
        return _parse(ElementTree.fromstring(body))
    except (ElementTree.ParseError, ValueError) as error:
        raise Transient(f"the reply to LIST is not a listing ({error})") from None


def _parse(root: ElementTree.Element) -> Page:
    space = root.tag.removesuffix("ListBucketResult")
    if space == root.tag:
        raise ValueError(f"it is a {root.tag!r} document")
    decode: Callable[[str], str] = _unquote if root.findtext(space + "EncodingType") == "url" else str
    key, size, etag, modified, storage_class = (
        space + name for name in ("Key", "Size", "ETag", "LastModified", "StorageClass")
    )
    objects = []
    for item in root.findall(space + "Contents"):
        text = item.findtext
        mtime = datetime.fromisoformat(text(modified, "")).timestamp()
        version = version_of(int(text(size, "")), text(etag), mtime, text(storage_class))
        objects.append((decode(text(key, "")), version))
    prefixes = [decode(item.text or "") for item in root.iterfind(f"{space}CommonPrefixes/{space}Prefix")]
    token = root.findtext(space + "NextContinuationToken") or None
    marker = decode(root.findtext(space + "NextMarker", "")) or None
    # Some stores leave IsTruncated out. A place to go on from then says the same.
    truncated = root.findtext(space + "IsTruncated", "").strip().lower()
    last = truncated != "true" if truncated else not (token or marker)
    return Page(objects, prefixes, last, token, marker)


def _unquote(text: str) -> str:
    return unquote_plus(text, errors="surrogateescape") if "%" in text or "+" in text else text
