"""One module per format. Each is a `Format`."""

from typing import Protocol

from s3mountfs.manifests.context import Context, Rows
from s3mountfs.manifests.document import Document
from s3mountfs.manifests.formats import (
    aws_ls,
    csv_rows,
    imaginaire,
    index,
    inventory,
    json_list,
    jsonl,
    parquet,
    plain_list,
    sagemaker,
)
from s3mountfs.manifests.options import ManifestOptions


class Format(Protocol):
    def recognise(self, document: Document, options: ManifestOptions) -> bool:
        """Whether the start of the file is in this format, given that no earlier format claimed it."""

    def read(self, document: Document, context: Context) -> Rows:
        """Stream the rows. Raises Flaw while `document.line` is at the fault."""


BY_NAME: dict[str, Format] = {
    "parquet": parquet,
    "index": index,
    "inventory": inventory,
    "imaginaire": imaginaire,
    "jsonl": jsonl,
    "sagemaker": sagemaker,
    "json": json_list,
    "aws-ls": aws_ls,
    "csv": csv_rows,
    "list": plain_list,
}


def format_of(document: Document, options: ManifestOptions) -> str:
    return options.format or next(name for name, kind in BY_NAME.items() if kind.recognise(document, options))
