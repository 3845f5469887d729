"""The output of `aws s3 ls --recursive`."""

import re

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.rows.context import Context, Rows

_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
_ROW = re.compile(rf"\s*{_TIME}[ \t]+(\d{{1,20}})[ \t](.+)")
_ROUNDED = re.compile(rf"\s*{_TIME} +(\d+ Bytes?|[\d.]+ [KMGTPE]iB) ")
_FOOTER = re.compile(r"\s*(Total (Objects|Size): .*)?")


def recognise(document: Document) -> bool:
    return bool(re.match(rf"{_TIME}[ \t]+\d|PRE .*/\s", document.head))


def read(document: Document, context: Context) -> Rows:
    bucket = context.mapper.source.bucket
    sample = context.new_sample(document, "The listing may be old, or of another bucket.")
    for line in document.lines():
        line = line.rstrip("\r\n")  # Spaces at either end of a key are part of it.
        if _ROUNDED.match(line):
            raise ParseError("the sizes have units. List again without --human-readable.")
        if row := _ROW.fullmatch(line):
            yield sample.see_row(context.listed(document, bucket, row[2], size=int(row[1])))
        elif line.lstrip().startswith("PRE "):
            raise ParseError("this lists only one folder. List again with --recursive.")
        elif not _FOOTER.fullmatch(line):
            raise ParseError(f"expected a time, a size and a key, and found {quoted(line)}.")
