"""An S3 Inventory report: a manifest.json, and the CSV or Parquet parts that it points to."""

from collections.abc import Iterator
from itertools import chain
from urllib.parse import unquote_plus

from s3mountfs.manifests.documents.cells import parse_row
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import load_object
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.formats import parquet
from s3mountfs.manifests.paths import checked_bucket
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import Record

_COLUMNS = ("key", "size", "islatest", "isdeletemarker")
_PART_FOLDERS = ("../data/", "data/", "")
"""From the report's own. S3 writes the first."""


def read(document: Document, context: Context) -> Rows:
    report = load_object(document)
    try:
        bucket = checked_bucket(report["sourceBucket"])
        destination = checked_bucket(report["destinationBucket"].rpartition(":")[2])
        kind, keys = report["fileFormat"].upper(), [str(part["key"]) for part in report["files"]]
        schema = [_plain(column) for column in report["fileSchema"].split(",")] if kind == "CSV" else []
    except KeyError as missing:
        raise ParseError(f"an inventory's manifest.json needs the field {missing}.") from None
    except (AttributeError, TypeError):
        raise ParseError("a field has the wrong type for an inventory's manifest.json.") from None
    if kind not in ("CSV", "PARQUET"):
        raise ParseError(f"the report is in the format {quoted(kind)}. Have S3 write it as CSV or Parquet.")
    sample = context.new_sample(document, "The report may be old. Use a later one.")
    for key in keys:
        uri = f"{context.mapper.source.scheme}://{destination}/{key}"
        part = _local_part(document, context, key) or context.locator.get(uri)
        with part.locating_errors():
            for record in _csv_records(part, schema) if kind == "CSV" else _parquet_records(part):
                if not isinstance(record.get("key"), str):
                    raise ParseError("the row has no key.")
                if _says(record, "islatest", "false") or _says(record, "isdeletemarker", "true"):
                    context.tally("Old versions and delete markers left out", part)
                else:
                    size = int(text) if (text := str(record.get("size"))[:20]).isdecimal() else None
                    yield sample.see_row(context.listed(part, bucket, record["key"], size=size))


def _local_part(report: Document, context: Context, key: str) -> Document | None:
    """A report that was downloaded, or that shows in a mount, may have its parts with it."""
    if report.stored is None:
        for folder in _PART_FOLDERS:
            if part := context.locator.find(report.beside(folder + key.rpartition("/")[2])):
                context.consulted.append(part)
                return part
    return None


def _csv_records(part: Document, schema: list[str]) -> Iterator[Record]:
    lines = part.lines()
    for line in filter(str.strip, lines):
        cells = parse_row(chain([line], lines))
        if len(cells) != len(schema):
            raise ParseError(
                f"the row has {len(cells)} cells, and the report's fileSchema has {len(schema)}."
            )
        record = dict(zip(schema, cells, strict=True))
        if "key" in record:
            record["key"] = unquote_plus(record["key"], errors="surrogateescape")
        yield record


def _parquet_records(part: Document) -> Iterator[Record]:
    for record in parquet.records(part, lambda leaves: [name for name in leaves if _plain(name) in _COLUMNS]):
        yield {_plain(name): value for name, value in record.items()}


def _plain(column: str) -> str:
    """CSV has IsLatest where Parquet has is_latest."""
    return column.strip().replace("_", "").lower()


def _says(record: Record, column: str, word: str) -> bool:
    return str(record.get(column)).lower() == word
