"""One JSON array, of names or of rows."""

import re
from collections.abc import Iterator
from typing import TypeVar

from s3mountfs.manifests.context import Context, Rows
from s3mountfs.manifests.document import Document, Flaw, quoted
from s3mountfs.manifests.fields import read_records
from s3mountfs.manifests.json_stream import array_items
from s3mountfs.manifests.names import Names
from s3mountfs.manifests.options import ManifestOptions

T = TypeVar("T")


def recognise(document: Document, options: ManifestOptions) -> bool:
    # A plain list may begin with a name such as "[2020] talk.mp4".
    looks_like_json = re.match(r"""\[\s*(["'{[\]]|$|[-\d.]+\s*,)""", document.head)
    return bool(looks_like_json) or document.name.lower().endswith(".json")


def read(document: Document, context: Context) -> Rows:
    if isinstance(next(array_items(document), None), dict):
        yield from read_records(document, context, lambda: _items(document, dict, "an object"))
        return
    names = Names(document, context, filter(None, _items(document, str, "a name")))
    for name in _items(document, str, "a name"):
        if not name:
            context.tally("Rows that name no file", document)
        named = names.place(name) if name else None
        yield (named,) if named else ()


def _items(document: Document, kind: type[T], description: str) -> Iterator[T]:
    for item in array_items(document):
        if not isinstance(item, kind):
            raise Flaw(f"expected {description}, and found {quoted(item)}.")
        yield item
