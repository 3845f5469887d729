"""An S3 Inventory report: a manifest.json, and the CSV or Parquet parts that it points to."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import unquote_plus

from s3mountfs.manifests.context import Context, Rows
from s3mountfs.manifests.document import Document, Flaw, quoted
from s3mountfs.manifests.fields import Record
from s3mountfs.manifests.formats import csv_rows, parquet
from s3mountfs.manifests.json_stream import load_object
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.places import checked_bucket
from s3mountfs.model import Version
from s3mountfs.store.lane import version_of

_COLUMNS = ("key", "size", "lastmodifieddate", "islatest", "isdeletemarker", "storageclass")


def recognise(document: Document, options: ManifestOptions) -> bool:
    head = document.head
    return head.startswith("{") and bool(re.search(r'"(destinationBucket|fileSchema)"\s*:', head))


def read(document: Document, context: Context) -> Rows:
    report = load_object(document)
    try:
        bucket = checked_bucket(report["sourceBucket"])
        destination = checked_bucket(report["destinationBucket"].rpartition(":")[2])
        kind, keys = report["fileFormat"].upper(), [str(part["key"]) for part in report["files"]]
        schema = [_plain(column) for column in report["fileSchema"].split(",")] if kind == "CSV" else []
    except KeyError as missing:
        raise Flaw(f"an inventory's manifest.json needs the field {missing}.") from None
    except (AttributeError, TypeError):
        raise Flaw("a field has the wrong type for an inventory's manifest.json.") from None
    if kind not in ("CSV", "PARQUET"):
        raise Flaw(f"the report is in the format {quoted(kind)}. Have S3 write it as CSV or Parquet.")
    for key in keys:
        part = context.shelf.get(f"{context.places.source.scheme}://{destination}/{key}")
        with part.blamed():
            for record in _csv_records(part, schema) if kind == "CSV" else _parquet_records(part):
                if not isinstance(record.get("key"), str):
                    raise Flaw("the row has no key.")
                if _says(record, "islatest", "false") or _says(record, "isdeletemarker", "true"):
                    context.tally("Old versions and delete markers left out", part)
                else:
                    yield context.listed(part, bucket, record["key"], _version(record))


def _csv_records(part: Document, schema: list[str]) -> Iterator[Record]:
    for cells in filter(None, csv_rows.parse_cells(part.lines())):
        if len(cells) != len(schema):
            raise Flaw(f"the row has {len(cells)} cells, and the report's fileSchema has {len(schema)}.")
        record = dict(zip(schema, cells, strict=True))
        if "key" in record:
            record["key"] = unquote_plus(record["key"], errors="surrogateescape")
        yield record


def _parquet_records(part: Document) -> Iterator[Record]:
    for record in parquet.records(part, lambda leaves: [name for name in leaves if _plain(name) in _COLUMNS]):
        yield {_plain(name): value for name, value in record.items()}


def _plain(column: str) -> str:
    """CSV has LastModifiedDate where Parquet has last_modified_date."""
    return column.strip().replace("_", "").lower()


def _says(record: Record, column: str, word: str) -> bool:
    return str(record.get(column)).lower() == word


def _version(record: Record) -> Version | None:
    """The ETag is left out, because a report is days old and only the store's word is used to read."""
    size, modified = record.get("size"), record.get("lastmodifieddate")
    if size in (None, "") or not modified:
        return None
    try:
        time = modified if isinstance(modified, datetime) else datetime.fromisoformat(modified)
        mtime = int(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
    except (ValueError, TypeError):
        raise Flaw(f"{quoted(modified)} is not a time.") from None
    if not re.fullmatch(r"[0-9]{1,18}", str(size)):
        raise Flaw(f"{quoted(size)} is not a size.")
    return version_of(int(str(size)), None, mtime, str(record.get("storageclass")))._replace(etag="")
