"""Our own index: gzipped JSON Lines, with a header, a row for each object, and a count at the end."""

import gzip
import io
import json
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, NamedTuple

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import parse_line
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.paths import parse_uri
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.model import Source, Version

DEFAULT_NAME = "s3mountfs.index.gz"
FORMAT = "s3mountfs-index"
_PLAIN, _WITH_IDS = 1, 2
"""The versions of the format. The first is written wherever it will do, so that old releases can read it."""
_COLUMNS = {_PLAIN: (str, int, str, int, int), _WITH_IDS: (str, int, str, int, int, str)}
_AGAIN = "Write it again with `s3mountfs index`."

Objects = Iterable[tuple[str, Version]]
"""Full keys, with their versions."""


class Index(NamedTuple):
    source: Source
    has_ids: bool
    lost: int
    """Files that it lacks, because their versions had expired when it was written."""
    objects: Objects
    """A stream that ends in a ParseError if any are missing."""


def read(document: Document, context: Context) -> Rows:
    source, has_ids, lost, objects = parse(document)
    if lost:
        context.notes.append(f"Warning: files that it lacks, as their versions had expired: {lost:,}.")
    context.pinned_manifests += has_ids
    for key, version in objects:
        yield context.listed(document, source.bucket, key, version)


def write(
    file: IO[bytes],
    source: Source,
    objects: Objects,
    *,
    with_ids: bool = False,
    as_of: datetime | None = None,
    lost: int = 0,
) -> None:
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    header: dict[str, object] = {
        "format": FORMAT,
        "version": _WITH_IDS if with_ids else _PLAIN,
        "source": str(source),
        "created": created,
    }
    if as_of:
        header["as_of"] = as_of.isoformat().replace("+00:00", "Z")
    if lost:
        header["lost"] = lost
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    packed = gzip.GzipFile("", "wb", 6, file)
    # A key that is not UTF-8 has lone surrogates, and Python's escape for those is JSON's too.
    with io.TextIOWrapper(packed, "utf-8", "backslashreplace", newline="\n") as text:
        text.write(f"{encode(header)}\n")
        count = 0
        for key, version in objects:
            row = [key[len(source.prefix) :], version.size, version.etag, version.mtime, int(version.cold)]
            text.write(f"{encode([*row, version.id] if with_ids else row)}\n")
            count += 1
        text.write(f"{encode({'objects': count})}\n")


def parse(document: Document) -> Index:
    values = map(parse_line, filter(None, map(str.strip, document.lines())))
    header = next(values, None)
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise ParseError("this is not an index that `s3mountfs index` wrote.")
    if (version := header.get("version")) not in (_PLAIN, _WITH_IDS):
        raise ParseError(
            f"the index has version {quoted(version)}, and this s3mountfs reads {_PLAIN} and {_WITH_IDS}. "
            "Upgrade s3mountfs."
        )
    uri = str(header.get("source"))
    if not (root := parse_uri(uri)):
        raise ParseError(f"the header names no source. {_AGAIN}")
    source = Source(uri.partition(":")[0], root.bucket, f"{root.key.rstrip('/')}/" if root.key else "")
    has_ids, lost = version == _WITH_IDS, header.get("lost")
    return Index(source, has_ids, lost if type(lost) is int else 0, _objects(values, source.prefix, has_ids))


def _objects(values: Iterator[object], prefix: str, has_ids: bool) -> Objects:
    columns = _COLUMNS[_WITH_IDS if has_ids else _PLAIN]
    for count, value in enumerate(values):
        if type(value) is dict:
            if value.get("objects") != count or next(values, None) is not None:
                raise ParseError(f"the rows do not add up to the count at the end. {_AGAIN}")
            return
        if type(value) is not list or tuple(map(type, value)) != columns:
            expected = f"[key, size, ETag, time, cold{', version id' * has_ids}]"
            raise ParseError(f"expected {expected}. {_AGAIN}")
        version_id = value.pop() if has_ids else ""
        key, size, etag, mtime, cold = value
        if not (0 <= size < 1 << 63 and abs(mtime) < 1 << 40 and etag and etag.isprintable()):
            raise ParseError(f"the size, ETag or time of {quoted(key)} is not valid. {_AGAIN}")
        if has_ids and not (0 < len(version_id) <= 1024 and version_id.isprintable()):
            raise ParseError(f"the version id of {quoted(key)} is not valid. {_AGAIN}")
        yield prefix + key, Version(size, etag, mtime, bool(cold), version_id)
    raise ParseError(f"the index is cut short. {_AGAIN}")
