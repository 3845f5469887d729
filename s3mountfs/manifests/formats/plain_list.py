"""One name or URI on each line."""

from collections.abc import Iterator
from functools import partial

from s3mountfs.manifests.documents.cells import unquoted
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.formats.table import is_comment
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.names import read_names

_CURE = (
    "Each line must be a whole path, as `find -type f` prints it. Give their folder with "
    "--manifest-key 1=FOLDER, or their column if the lines hold more."
)


def read(document: Document, context: Context) -> Rows:
    return read_names(document, context, partial(_lines, document), _CURE, is_text=True)


def _lines(document: Document) -> Iterator[str]:
    for line in document.lines():
        if name := line.strip(" \t\r\n\ufeff"):
            if name[-1] == '"':  # As a spreadsheet saves one column.
                name = unquoted(name)
            elif name[-1] == ":" and name.endswith("/:") and "://" in name:
                name = name[:-1]  # As `gsutil ls -r` heads a folder.
            yield "" if name[:1] == "#" and is_comment(name) else name
