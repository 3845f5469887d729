"""One module per format. Each is a `Format`."""

from typing import Protocol

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.formats import (
    aws_ls,
    columns,
    csv_rows,
    imaginaire,
    index,
    inventory,
    json_list,
    json_object,
    jsonl,
    ls,
    parquet,
    plain_list,
    sagemaker,
)
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows


class Format(Protocol):
    def recognise(self, document: Document, options: ManifestOptions) -> bool:
        """Whether the start of the file is in this format, given that no earlier format claimed it."""

    def read(self, document: Document, context: Context) -> Rows:
        """Stream the rows. Raises ParseError while `document.line` is at the fault."""


BY_NAME: dict[str, Format] = {
    "parquet": parquet,
    "index": index,
    "inventory": inventory,
    "imaginaire": imaginaire,
    "json-object": json_object,
    "jsonl": jsonl,
    "sagemaker": sagemaker,
    "json": json_list,
    "columns": columns,
    "aws-ls": aws_ls,
    "ls": ls,
    "csv": csv_rows,
    "list": plain_list,
}
WITH_FIELDS = ("parquet", "json-object", "jsonl", "json", "columns", "csv")


def format_of(document: Document, options: ManifestOptions) -> str:
    if options.format in ("list", "csv") and columns.recognise(document, options):
        return "columns"
    if options.format == "json" and document.head.startswith("{"):
        return "json-object"
    return options.format or next(name for name, kind in BY_NAME.items() if kind.recognise(document, options))
