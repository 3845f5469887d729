"""One name or URI on each line."""

from collections.abc import Iterator

from s3mountfs.manifests.context import Context, Rows
from s3mountfs.manifests.document import Document, Flaw
from s3mountfs.manifests.names import Names
from s3mountfs.manifests.options import ManifestOptions


def recognise(document: Document, options: ManifestOptions) -> bool:
    if "\0" in document.head or document.head[:14].lower().startswith(("<?xml", "<!doctype", "<html")):
        raise Flaw("this is not a manifest in any known format.")
    return True


def read(document: Document, context: Context) -> Rows:
    place = Names(document, context, _names(document), typed=True).place
    for name in _names(document):
        if named := place(name):
            yield (named,)


def _names(document: Document) -> Iterator[str]:
    for line in document.lines():
        name = line.strip(" \t\r\n\ufeff")
        if len(name) > 1 and name[0] == name[-1] == '"':  # As a spreadsheet saves one column.
            name = name[1:-1].replace('""', '"')
        if name.endswith("/:") and "://" in name:  # As `gsutil ls -r` heads each folder.
            name = name[:-1]
        if name:
            yield name
