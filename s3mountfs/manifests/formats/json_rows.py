"""Rows in JSON: one on each line, the items of one array, or the parts of one object of any size."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import Event, array_items, build, events, parse_line, skip
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.keys import WELL_KNOWN, after, columns_of, plain, shared_parent
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import parse_uri
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import Record, is_well_known, read_records
from s3mountfs.manifests.rows.names import read_names

_EXAMPLES = 200_000


def read_lines(document: Document, context: Context) -> Rows:
    return read_records(document, context, partial(_lines, document))


def read_array(document: Document, context: Context) -> Rows:
    def rows() -> Iterator[Record]:  # A bare name is a row of one column.
        return (row if isinstance(row, dict | list) else [row] for row in array_items(document))

    if isinstance(next(array_items(document), None), dict | list) or "1" in context.options.fields:
        return read_records(document, context, rows)
    if context.options.label:
        raise ParseError("the array has only names. Leave out --manifest-label.")
    cure = "Give their folder with --manifest-key 1=FOLDER."
    return read_names(document, context, partial(_array_names, document), cure)


def read_object(document: Document, context: Context) -> Rows:
    records = partial(_Walk(context.options).records, document)
    examples = islice(_Walk(ManifestOptions(keys=("*.*",))).records(document), _EXAMPLES)
    return read_records(document, context, records, examples=examples)


def read_sagemaker(document: Document, context: Context) -> Rows:
    """A ManifestFile: an array of a prefix, and then what to append to it."""
    sample = context.new_sample(document, "Check the prefix, and its last slash: names are appended as text.")
    prefix = None
    for item in array_items(document):
        if isinstance(item, dict) and [name.lower() for name in item] == ["prefix"]:
            prefix = parse_uri(str(*item.values()))
        elif prefix is None or not isinstance(item, str):
            raise ParseError(
                f'expected {{"prefix": "s3://BUCKET/PREFIX"}} and names, and found {quoted(item)}.'
            )
        else:
            folder, slash, stem = prefix.key.rpartition("/")
            named = context.mapper.of_name(stem + item, prefix._replace(key=folder + slash))
            yield sample.see_row((named,) if named else ())


def _lines(document: Document) -> Iterator[Record]:
    for line in document.lines():
        # A byte order mark turns up in the middle where files were concatenated.
        if text := line.strip(" \t\r\n\ufeff"):
            record = parse_line(text)
            if not isinstance(record, dict | list):
                raise ParseError(f"expected a JSON object, and found {quoted(record)}.")
            yield record


def _array_names(document: Document) -> Iterator[str]:
    for item in array_items(document):
        if not isinstance(item, str | None):
            raise ParseError(f"expected a name, and found {quoted(item)}.")
        yield item or ""


class _Walk:
    """Streams an object as records, each of which is the object with all but one branch cut off.

    A branch ends at a selected value or, where several fields go together, at what holds them all.
    """

    def __init__(self, options: ManifestOptions) -> None:
        self._ends: list[str] = []
        self._has_columns = False
        self._keeps_arrays = not options.url_keys  # A rewritten copy has one item on each line.
        for key in options.selection or [WELL_KNOWN]:
            if len(key.fields) > 1 or options.label or options.url_keys:
                parent, has_columns = shared_parent(key, options.label)
                self._ends.append(parent)
                self._has_columns |= has_columns
            else:
                self._ends += map(plain, key.fields)

    def records(self, document: Document) -> Iterator[Record]:
        stream, is_empty = events(document, several=True), True
        for event in stream:
            for record in self._branches(event, stream, self._ends or None):
                is_empty = False
                yield record
        if is_empty:
            yield {}

    def _branches(self, first: Event, stream: Iterator[Event], paths: list[str] | None) -> Iterator[object]:
        """`paths` lead from this value to the ends. None stands for the well-known fields."""
        if first[0] == "start_array":
            yield from self._items(stream, paths)
        elif paths and "" in paths:
            yield build(first, stream)
        elif first[0] == "start_map":
            for kind, name in stream:
                if kind == "end_map":
                    return
                event = next(stream)
                if paths is None:
                    inner = [""] if is_well_known(name, event[1]) else None
                else:
                    inner = [rest for path in paths if (rest := after(path, name)) is not None]
                if inner != []:
                    yield from ({name: branch} for branch in self._branches(event, stream, inner))
                else:
                    skip(event, stream)

    def _items(self, stream: Iterator[Event], paths: list[str] | None) -> Iterator[object]:
        steps = [path.partition(".") for path in paths or ()]
        first = next(stream)
        if first[0] != "start_array" and any(
            columns_of(step) or (not step and self._has_columns) for step, _, _ in steps
        ):
            yield build(("start_array", None), chain([first], stream))  # A column keeps its place in its row.
            return
        inner = paths and [rest if step == "*" else step + dot + rest for step, dot, rest in steps]
        holds_rows = any(step and not dot for step, dot, _ in steps)
        for event in chain([first], stream):
            if event[0] == "end_array":
                return
            is_empty = True
            if inner or event[1] is None:  # Numbers and strings hold no field.
                for branch in self._branches(event, stream, inner):
                    is_empty = False
                    yield [branch] if self._keeps_arrays else branch
            if is_empty and holds_rows:
                yield [{}]
