"""One JSON object of any size and layout, such as COCO's annotations. Only what is selected is built."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice

from s3mountfs.manifests import limits
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import CLOSERS, OPENERS, Event, build, events, parse_line
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import (
    NoFileField,
    Record,
    given_keys,
    is_well_known,
    plain,
    read_records,
    shared_parent,
)

_EVENTS_FOR_ADVICE = 1_000_000


def recognise(document: Document, options: ManifestOptions) -> bool:
    """An object that ends on its first line, within the limit, is read as JSON Lines."""
    if not re.match(r'\{\s*"', document.head):
        return False
    with document.open_text() as text:
        lines = iter(partial(text.readline, limits.MAX_LINE + 1), "")
        line = next(filter(str.strip, lines))
    if len(line) > limits.MAX_LINE:
        return True
    try:
        parse_line(line.strip())
    except ParseError:
        return True
    return False


def read(document: Document, context: Context) -> Rows:
    walk, is_empty = _Walk(context.options), True
    for row in read_records(document, context, partial(walk.records, document), scattered=True):
        is_empty = False
        yield row
    if is_empty:
        fields = ", ".join(map(quoted, islice(_text_fields(document), 20))) or "none"
        document.line = 0
        raise NoFileField(f"no selected field names files. Choose with --manifest-key among these: {fields}.")


class _Walk:
    """A path is the dotted names that lead to a value. Arrays add nothing to it."""

    def __init__(self, options: ManifestOptions) -> None:
        keys = list(map(plain, given_keys(options)))
        self._rows = set(keys)
        """The paths of the values to build. With none, those of the well-known fields are."""
        if options.label:
            self._rows = {shared_parent(key, options.label) or key.rpartition(".")[0] for key in keys or [""]}
        elif options.url_keys:
            self._rows = {key.rpartition(".")[0] for key in keys}
        self._on_the_way = {row[:end] for row in self._rows for end, each in enumerate(row) if each == "."}

    def records(self, document: Document) -> Iterator[Record]:
        stream = events(document, several=True)
        for event in stream:
            yield from self._value(event, stream, "", False)

    def _value(self, first: Event, stream: Iterator[Event], path: str, in_list: bool) -> Iterator[Record]:
        is_row = path in self._rows if self._rows else is_well_known(path.rpartition(".")[2], first[1])
        if first[0] == "start_array":
            for event in stream:
                if event[0] == "end_array":
                    return
                if is_row or event[0] in OPENERS:
                    yield from self._value(event, stream, path, in_list or not is_row)
        elif is_row:
            value = build(first, stream)
            if self._rows:
                yield {path: value} if path else value
            else:
                parent, _, name = path.rpartition(".")
                yield {parent: [{name: value}]} if in_list and parent else {name: value}
        elif first[0] == "start_map":
            for kind, name in stream:
                if kind == "end_map":
                    return
                inner = f"{path}.{plain(name)}" if path else plain(name)
                if not self._rows or inner in self._rows or inner in self._on_the_way:
                    yield from self._value(next(stream), stream, inner, in_list)
                else:
                    _skip(stream)


def _skip(stream: Iterator[Event]) -> None:
    depth = 0
    for kind, value in stream:
        if value is None:
            depth += (kind in OPENERS) - (kind in CLOSERS)
        if not depth:
            return


def _text_fields(document: Document) -> dict[str, None]:
    fields: dict[str, None] = {}
    path: list[str] = []
    for kind, value in islice(events(document, several=True), _EVENTS_FOR_ADVICE):
        if kind == "start_map":
            path.append("")
        elif kind == "end_map":
            path.pop()
        elif kind == "map_key":
            path[-1] = value
        elif kind == "string":
            fields[".".join(path)] = None
    return fields
