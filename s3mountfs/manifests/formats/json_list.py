"""One JSON array, of names or of rows."""

import re
from collections.abc import Iterator
from typing import TypeVar

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import array_items
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import Record, given_keys, read_records
from s3mountfs.manifests.rows.names import NameResolver, NameRule

T = TypeVar("T")


def recognise(document: Document, options: ManifestOptions) -> bool:
    # A plain list may begin with a name such as "[2020] talk.mp4".
    looks_like_json = re.match(r"""\[\s*(["'{[\]]|$|[-\d.]+\s*,)""", document.head)
    return bool(looks_like_json) or document.name.lower().endswith(".json")


def read(document: Document, context: Context) -> Rows:
    first = next(array_items(document), None)
    if isinstance(first, dict | list) or "1" in given_keys(context.options):
        yield from read_records(document, context, lambda: _records(document, type(first)))
        return
    if context.options.label:
        raise ParseError("the array has only names. Leave out --manifest-label.")
    names = NameResolver(document, context, filter(None, _items(document, str, "a name")), NameRule())
    for name in _items(document, str, "a name"):
        if not name:
            context.tally("Rows that name no file", document)
        named = names.resolve(name) if name else None
        yield (named,) if named else ()
    names.finish("1")


def _records(document: Document, kind: type) -> Iterator[Record]:
    """The fields of a row that is an array, or a bare name, are called by their numbers."""
    if kind is dict:
        return _items(document, dict, "an object")
    rows = (
        _items(document, list, "an array")
        if kind is list
        else ([name] for name in _items(document, str, "a name"))
    )
    return ({str(number): value for number, value in enumerate(row, 1)} for row in rows)


def _items(document: Document, kind: type[T], description: str) -> Iterator[T]:
    for item in array_items(document):
        if not isinstance(item, kind):
            raise ParseError(f"expected {description}, and found {quoted(item)}.")
        yield item
