"""The long, recursive listings of the AWS CLI, which hold whole keys, and of other S3 tools."""

import re
from collections.abc import Iterator

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.names import read_names
from s3mountfs.model import HADOOP_MARKER

_DAY, _TIME = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d"
_ETAG = r"[0-9a-f]{32}\S*"
_CLASS = r"(?:STANDARD|REDUCED|ONEZONE|INTELLIGENT|GLACIER|DEEP|EXPRESS|NEARLINE|COLDLINE|ARCHIVE)[A-Z_]*"
_BEFORE_THE_NAME = {
    "rclone lsl": rf"(?P<size>\d+) {_DAY} {_TIME}\.\d+ ",
    "s3cmd ls": rf"{_DAY} \d\d:\d\d +(?P<size>[\d.]+[kKMGT]?) +(?:\S+ +\S+ +)?(?=s3://)",
    "s5cmd ls": rf"\d{{4}}/\d\d/\d\d {_TIME} +(?:{_CLASS} +)?(?:{_ETAG} +)?(?P<size>[\d.]+[KMGT]?)  ",
    "mc ls": rf"\[{_DAY} {_TIME} [^]]+\] +(?P<size>[\d.]+) ?(?:[KMGT]i)?B (?:{_CLASS} )?",
    "gsutil ls -l": rf"(?P<size>[\d.]+)(?: ?(?:[KMGT]i)?B)? +{_DAY}T{_TIME}Z +(?=(?:gs|s3)://)",
}
_ROWS = [re.compile(rf"\s*{start}(?P<name>.+)") for start in _BEFORE_THE_NAME.values()]
_ONE_FOLDER = re.compile(r"\s*(DIR +\S.*|(gs|s3)://.*)/")
_NO_FILE = re.compile(r"\s*(TOTAL: \d+ objects.*|Total (Size|Objects): .*|(gs|s3)://.*/:)?\s*")
_AWS_ROW = re.compile(rf"\s*{_DAY} {_TIME}[ \t]+(\d{{1,20}})[ \t](.+)")
_AWS_ROUNDED = re.compile(rf"\s*{_DAY} {_TIME} +(\d+ Bytes?|[\d.]+ [KMGTPE]iB) ")


def recognise(document: Document) -> str | None:
    if re.match(rf"{_DAY} {_TIME}[ \t]+\d|PRE .*/\s", document.head):
        return "aws-ls"
    lines = (line for line in document.head.splitlines() if not _NO_FILE.fullmatch(line))
    first = next((line for line in lines if not _ONE_FOLDER.fullmatch(line)), "")[:4096]
    return "ls" if any(row.fullmatch(first) for row in _ROWS) else None


def read_aws(document: Document, context: Context) -> Rows:
    bucket = context.mapper.source.bucket
    sample = context.new_sample(document, "The listing may be old, or of another bucket.")
    for line in document.lines():
        line = line.rstrip("\r\n")  # Spaces at either end of a key are part of it.
        if _AWS_ROUNDED.match(line):
            raise ParseError("the sizes have units. List again without --human-readable.")
        if row := _AWS_ROW.fullmatch(line):
            yield sample.see_row(context.listed(document, bucket, row[2], size=int(row[1])))
        elif line.lstrip().startswith("PRE "):
            raise ParseError("this lists only one folder. List again with --recursive.")
        elif not _NO_FILE.fullmatch(line):
            raise ParseError(f"expected a time, a size and a key, and found {quoted(line)}.")


def read(document: Document, context: Context) -> Rows:
    return read_names(document, context, lambda: _names(document), "Mount the folder that was listed.")


def _names(document: Document) -> Iterator[str]:
    pattern = _ROWS[0]
    for line in document.lines():
        line = line.rstrip("\r\n")
        matches = (each.fullmatch(line) for each in (pattern, *_ROWS))
        if row := next(filter(None, matches), None):
            pattern = row.re
            if row["size"] != "0" or not row["name"].endswith(HADOOP_MARKER):
                yield row["name"]
        elif _ONE_FOLDER.fullmatch(line):
            raise ParseError("this lists only one folder. List again recursively.")
        elif not _NO_FILE.fullmatch(line):
            raise ParseError(f"expected a line of {', '.join(_BEFORE_THE_NAME)}, and found {quoted(line)}.")
