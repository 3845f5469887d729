"""JSON Lines: big_vision's sources, Hugging Face's metadata.jsonl and SageMaker's augmented manifests."""

import re
from collections.abc import Iterator

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import parse_line
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import Record, read_records


def recognise(document: Document, options: ManifestOptions) -> bool:
    is_called_so = document.name.lower().endswith(".jsonl") and not document.head.startswith("[")
    return is_called_so or bool(re.match(r"""\{\s*["'}]""", document.head))


def read(document: Document, context: Context) -> Rows:
    return read_records(document, context, lambda: _records(document))


def _records(document: Document) -> Iterator[Record]:
    for line in document.lines():
        # A byte order mark turns up in the middle where files were concatenated.
        if text := line.strip(" \t\r\n\ufeff"):
            if text == "{":
                raise ParseError(
                    "the object goes on past its line. JSON Lines has one whole object on each line."
                )
            record = parse_line(text)
            if not isinstance(record, dict):
                raise ParseError(f"expected a JSON object, and found {quoted(record)}.")
            yield record
