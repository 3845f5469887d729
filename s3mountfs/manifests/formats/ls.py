"""The long, recursive listings of S3 tools other than the AWS CLI."""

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


def recognise(document: Document) -> bool:
    lines = document.head[:65536].splitlines()
    first = next(
        (line for line in lines if not _NO_FILE.fullmatch(line) and not _ONE_FOLDER.fullmatch(line)), ""
    )
    return any(row.fullmatch(first) for row in _ROWS)


def read(document: Document, context: Context) -> Rows:
    return read_names(document, context, lambda: _names(document), "Mount the folder that was listed.")


def _names(document: Document) -> Iterator[str]:
    pattern = _ROWS[0]
    for line in document.lines():
        line = line.rstrip("\r\n")
        if row := pattern.fullmatch(line) or next(
            filter(None, (each.fullmatch(line) for each in _ROWS)), None
        ):
            pattern = row.re
            if row["size"] != "0" or not row["name"].endswith(HADOOP_MARKER):
                yield row["name"]
        elif _ONE_FOLDER.fullmatch(line):
            raise ParseError("this lists only one folder. List again recursively.")
        elif not _NO_FILE.fullmatch(line):
            raise ParseError(f"expected a line of {', '.join(_BEFORE_THE_NAME)}, and found {quoted(line)}.")
