"""Parses LIST replies, at a tenth of the CPU that botocore's parser takes."""

import re
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from urllib.parse import unquote_plus
from xml.etree import ElementTree

from s3mountfs.store.backend import Page
from s3mountfs.store.failures import Transient
from s3mountfs.store.http.replies import version_of

_QUOTE = '(?:"|&quot;|&#34;)'
_USUAL_OBJECT = re.compile(
    r"<Contents><Key>([^<&\r]+)</Key><LastModified>([0-9TZ:.+-]+)</LastModified>"
    rf"<ETag>{_QUOTE}([0-9a-zA-Z_-]+){_QUOTE}</ETag>(?:<Checksum\w+>\w*</Checksum\w+>)*<Size>([0-9]+)</Size>"
    r"(?:<Owner>(?:<\w+>[^<]*</\w+>)*</Owner>)?(?:<StorageClass>([A-Z_]+)</StorageClass>)?</Contents>"
)
"""Spelt-out classes match twice as fast as Unicode's."""


def parse_page(body: bytes) -> Page:
    try:
        return _parse_usual(body) or _parse(ElementTree.fromstring(body))
    except (ElementTree.ParseError, ValueError) as error:
        raise Transient(f"the reply to LIST is not a listing ({error})") from None


def parse_if_clear(body: bytes) -> Page | None:
    """None if its names may or may not be encoded.

    Some stores ignore the request to encode them, and Google's version 1 grants it without saying so.
    """
    page = parse_page(body)
    if b"EncodingType>url<" in body:
        return page
    names = "".join([*(key for key, _ in page.objects), *page.prefixes, page.marker or ""])
    return None if "%" in names or "+" in names else page


def _parse_usual(body: bytes) -> Page | None:
    """Take the objects out with one expression, which is far quicker. None unless all have the usual form."""
    if not body.isascii():
        return None
    parts = _USUAL_OBJECT.split(body.decode())
    # Each run of objects leaves a mark, which shows whether it lay in the root or, say, in a comment.
    rest = list(filter(None, parts[::6]))
    root = ElementTree.fromstring("<Taken/>".join(rest))
    page = _parse(root)
    if page.objects or len(root.findall("{*}Taken")) != len(rest) - 1:
        return None
    decode = name_decoder(root)
    fields = zip(*(parts[group::6] for group in range(1, 6)), strict=True)
    objects = [
        (decode(key), version_of(int(size), etag, _parse_time(modified), storage_class))
        for key, modified, etag, size, storage_class in fields
    ]
    return page._replace(objects=objects)


def name_decoder(root: ElementTree.Element) -> Callable[[str], str]:
    return _unquote if root.findtext("{*}EncodingType") == "url" else str


@lru_cache(1024)
def _parse_time(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp())


def _parse(root: ElementTree.Element) -> Page:
    space = root.tag.removesuffix("ListBucketResult")
    if space == root.tag:
        raise ValueError(f"it is a {root.tag!r} document")
    decode = name_decoder(root)
    key, size, etag, modified, storage_class = (
        space + name for name in ("Key", "Size", "ETag", "LastModified", "StorageClass")
    )
    objects = []
    for item in root.findall(space + "Contents"):
        text = item.findtext
        mtime = _parse_time(text(modified, ""))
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
