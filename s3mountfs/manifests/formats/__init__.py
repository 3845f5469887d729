"""The reader of each format, and which format a file is in. That follows from its bytes, name and flags."""

import re
from collections.abc import Callable
from functools import partial

from s3mountfs.manifests import limits
from s3mountfs.manifests.documents.cells import SPACE
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import TooManyValues, parse_line
from s3mountfs.manifests.errors import ParseError
from s3mountfs.manifests.formats import (
    imaginaire,
    index,
    inventory,
    json_rows,
    ls,
    parquet,
    plain_list,
    table,
)
from s3mountfs.manifests.keys import columns_of
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows

WITH_FIELDS = {
    "parquet": parquet.read,
    "json-object": json_rows.read_object,
    "jsonl": json_rows.read_lines,
    "json": json_rows.read_array,
    "columns": table.read,
    "csv": table.read,
}
READERS: dict[str, Callable[[Document, Context], Rows]] = WITH_FIELDS | {
    "index": index.read,
    "inventory": inventory.read,
    "imaginaire": imaginaire.read,
    "sagemaker": json_rows.read_sagemaker,
    "aws-ls": ls.read_aws,
    "ls": ls.read,
    "list": plain_list.read,
}
"""Each streams the rows, and raises ParseError while `document.line` is at the fault."""


def format_of(document: Document, options: ManifestOptions) -> str:
    has_columns = options.separator or any(map(columns_of, options.fields))
    if options.format == "list" and has_columns:
        return "columns"
    if options.format == "json" and document.head.startswith("{"):
        return "json-object"
    if options.format:
        return options.format
    # A list of names may begin with "PAR1" too, but in Parquet the next byte is not text.
    if document.magic.startswith(b"PAR1") and not document.magic[4:5].decode("latin-1").isprintable():
        return "parquet"
    head, name = document.head, document.name.lower()
    if re.match(r"""\{\s*["'}]""", head) or (head.startswith("{") and name.endswith((".json", ".jsonl"))):
        return _format_of_object(document, options)
    # A plain list may begin with a name such as "[2020] talk.mp4".
    if re.match(r"""\[\s*(["'{[\]]|$|[-\d.]+\s*,)""", head) or name.endswith(".json"):
        if re.match(r'\[\s*\{\s*"prefix"\s*:\s*"(\\.|[^"\\])*+"\s*\}', head, re.IGNORECASE):
            return "sagemaker"
        return "jsonl" if re.match(r"\[[^\r\n]*\][ \t]*+[\r\n]\s*+\[", head) else "json"
    if name.endswith(".jsonl"):
        return "jsonl"
    if header := table.find_header(document, options):
        return "columns" if header.separator == SPACE else "csv"
    if has_columns:
        return "columns"
    if "\0" in head or head[:14].lower().startswith(("<?xml", "<!doctype", "<html")):
        raise ParseError("this is not a manifest in any known format.")
    return ls.recognise(document) or ("csv" if _has_other_header(document) else "list")


def _format_of_object(document: Document, options: ManifestOptions) -> str:
    if re.match(rf'\{{[^\n]*"format"\s*:\s*"{index.FORMAT}"', document.head):
        return "index"
    if re.search(r'"(destinationBucket|fileSchema)"\s*:', document.head):
        return "inventory"
    if imaginaire.recognise(document, options):
        return "imaginaire"
    # An object that ends on its first line, within the limits, is read as JSON Lines.
    with document.open_text() as text:
        lines = filter(str.strip, iter(partial(text.readline, limits.MAX_LINE + 1), ""))
        if len(line := next(lines)) > limits.MAX_LINE:
            return "json-object"
        try:
            parse_line(line.strip())
        except ParseError as error:
            return "jsonl" if isinstance(error, TooManyValues) and next(lines, "") else "json-object"
    return "jsonl"


def _has_other_header(document: Document) -> bool:
    """One without a known column. As a table, the file is refused with the columns that it has."""
    lines = [line for line in document.first_lines if line.strip()]
    if not lines or re.search(r"[./\\]", lines[0]):
        return False
    delimiter = max(table.DELIMITERS, key=lines[0].count)
    return all(delimiter in line for line in lines[:3])
