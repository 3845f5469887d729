"""Our own index: gzipped JSON Lines, with a header, a row for each object, and a count at the end."""

import gzip
import io
import json
import re
import time
from collections.abc import Iterable, Iterator
from typing import IO

from s3mountfs.manifests.context import Context, Rows
from s3mountfs.manifests.document import Document, Flaw, quoted
from s3mountfs.manifests.json_stream import parse_line
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.places import parse_uri
from s3mountfs.model import Source, Version

DEFAULT_NAME = "s3mountfs.index.gz"
_FORMAT = "s3mountfs-index"
_VERSION = 1
_AGAIN = "Write it again with `s3mountfs index`."

Objects = Iterable[tuple[str, Version]]
"""Full keys, with their versions."""


def recognise(document: Document, options: ManifestOptions) -> bool:
    return bool(re.match(rf'\{{[^\n]*"format"\s*:\s*"{_FORMAT}"', document.head))


def read(document: Document, context: Context) -> Rows:
    source, objects = parse(document)
    for key, version in objects:
        yield context.listed(document, source.bucket, key, version)


def write(file: IO[bytes], source: Source, objects: Objects) -> None:
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    header = {"format": _FORMAT, "version": _VERSION, "source": str(source), "created": created}
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    packed = gzip.GzipFile("", "wb", 6, file)
    # A key that is not UTF-8 has lone surrogates, and Python's escape for those is JSON's too.
    with io.TextIOWrapper(packed, "utf-8", "backslashreplace", newline="\n") as text:
        text.write(f"{encode(header)}\n")
        count = 0
        for key, (size, etag, mtime, cold) in objects:
            text.write(f"{encode([key[len(source.prefix) :], size, etag, mtime, int(cold)])}\n")
            count += 1
        text.write(f"{encode({'objects': count})}\n")


def parse(document: Document) -> tuple[Source, Objects]:
    """What was indexed, and a stream of its objects that ends in a Flaw if any are missing."""
    values = map(parse_line, filter(None, map(str.strip, document.lines())))
    header = next(values, None)
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise Flaw("this is not an index that `s3mountfs index` wrote.")
    if header.get("version") != _VERSION:
        version = quoted(header.get("version"))
        raise Flaw(
            f"the index has version {version}, and this s3mountfs reads {_VERSION}. Upgrade s3mountfs."
        )
    uri = str(header.get("source"))
    if not (root := parse_uri(uri)):
        raise Flaw(f"the header names no source. {_AGAIN}")
    source = Source(uri.partition(":")[0], root.bucket, f"{root.key.rstrip('/')}/" if root.key else "")
    return source, _objects(values, source.prefix)


def _objects(values: Iterator[object], prefix: str) -> Objects:
    for count, value in enumerate(values):
        if type(value) is dict:
            if value.get("objects") != count or next(values, None) is not None:
                raise Flaw(f"the rows do not add up to the count at the end. {_AGAIN}")
            return
        if type(value) is not list or tuple(map(type, value)) != (str, int, str, int, int):
            raise Flaw(f"expected [key, size, ETag, time, cold], and found {quoted(value)}.")
        key, size, etag, mtime, cold = value
        if not (0 <= size < 1 << 63 and abs(mtime) < 1 << 40 and etag and etag.isprintable()):
            raise Flaw(f"the size, ETag or time of {quoted(key)} is not valid. {_AGAIN}")
        yield prefix + key, Version(size, etag, mtime, bool(cold))
    raise Flaw(f"the index is cut short. {_AGAIN}")
