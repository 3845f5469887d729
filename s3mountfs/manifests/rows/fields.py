"""Finds the files in rows, whether those came from JSON, a table or Parquet.

The fields are those that --manifest-key selects or, without it, the well-known ones: Hugging Face's
`file_name` and SageMaker's `*-ref`.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, product
from typing import Any

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.keys import WELL_KNOWN, Key, Slot, after, follow, is_row, plain, shared_parent
from s3mountfs.manifests.paths import Named, is_url, object_path
from s3mountfs.manifests.rows import labels
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.names import FIRST_NAMES, Names
from s3mountfs.model import join, new_tuple, split

Record = Any
"""An object or an array."""
Selected = tuple[Key, str, str | None]
"""A key, a name that it gives and, if a template made that, the value of its last field."""

_MOST_TABLES = 4
"""Well-known fields whose names may each start from a folder of their own."""
_MOST_LISTED_FIELDS = 20
_encode = json.JSONEncoder(
    default=lambda value: value.hex() if isinstance(value, bytes) else str(value)
).encode
"""Parquet has types that JSON lacks."""


class NoFileField(ParseError):
    """The rows are sound, but nothing says which of their fields name files."""


@lru_cache(maxsize=4096)
def _is_hugging_face(name: str) -> bool:
    return f"_{plain(name)}".endswith(("_file_name", "_file_names"))


def is_well_known(name: str, value: object) -> bool:
    """Whether a field names files without being selected."""
    return _is_hugging_face(name) or (type(value) is str and "://" in value and plain(name).endswith("-ref"))


def may_name_files(column: str, fields: Iterable[str]) -> bool:
    """Whether a top-level field is, or leads to, one of `fields` or a well-known one."""
    return is_well_known(column, "://") or any(after(plain(field), column) is not None for field in fields)


def read_records(
    document: Document,
    context: Context,
    records: Callable[[], Iterable[Record]],
    examples: Iterable[Record] | None = None,
    separator: str | None = None,
) -> Rows:
    """`records` starts over at each call. `examples` have the fields to offer, if the first record has not.

    `separator` is that of a table without a header.
    """
    options = context.options
    reader = _Reader(document, context, records, options.selection, separator)
    # With several manifests, keys that are meant for one must not hide the well-known fields of another.
    if len(options.locations) > 1 and not any(reader.first_rows()):
        other = _Reader(document, context, records, [], separator)
        reader = other if any(other.first_rows()) else reader
    yield from reader.rows()
    if reader.count and not (reader.has_names and (reader.has_labels or not options.label)):
        paths = dict.fromkeys(path for each in examples or islice(records(), 1) for path in _paths_in(each))
        offer = ", ".join(map(quoted, islice(paths, _MOST_LISTED_FIELDS))) or "none"
        document.line = 0
        if reader.has_names:
            raise ParseError(f"no file has a label in {quoted(options.label)}. The fields are: {offer}.")
        wanted = " or ".join(map(quoted, options.fields)) or "a known field"
        raise NoFileField(
            f"no row names a file in {wanted}. Choose with --manifest-key or --manifest-url-key "
            f"among these: {offer}."
        )


class _Reader:
    """Without keys, it takes the well-known fields."""

    def __init__(
        self,
        document: Document,
        context: Context,
        records: Callable[[], Iterable[Record]],
        keys: list[Key],
        separator: str | None,
    ) -> None:
        self.count = 0
        self.has_names = self.has_labels = False
        self._document, self._context, self._options = document, context, context.options
        self._records, self._separator = records, separator
        self._url_fields = self._options.url_keys if keys else ()
        self._names: dict[str, Names] = {}
        self._paths: dict[str, str] = {}
        """Where each name of the current record shows."""
        by_parent: dict[tuple[str, bool], list[Key]] = {}
        for key in keys or [WELL_KNOWN]:
            by_parent.setdefault(shared_parent(key, self._options.label), []).append(key)
        self._groups = [(*parent, keys) for parent, keys in by_parent.items()]

    def first_rows(self) -> Iterator[list[Selected]]:
        records = islice(self._records(), self.count + FIRST_NAMES)
        return (selected for record in records for _, selected in self._parts(record))

    def rows(self) -> Rows:
        context, document = self._context, self._document
        copy_path = _copy_path(document, context)
        nothing = "Rows without a file or a label" if self._options.label else "Rows that name no file"
        for record in self._records():
            self.count += 1
            row: list[Named] = []
            lacking = 0
            for part, selected in self._parts(record):
                if not self._add_files(row, part, selected):
                    lacking += part is not record
            if self._url_fields:
                for field in self._url_fields:
                    for holder, slot in _slots(record, field):
                        holder[slot] = _replaced(holder[slot], self._paths)
                self._paths.clear()
                context.write_copy(copy_path, document, f"{_encode(record)}\n".encode())
            if lacking or not row:
                context.tally(nothing, document, lacking or 1)
            yield row

    def _parts(self, record: Record) -> list[tuple[Record, list[Selected]]]:
        """The record, cut so that fields which go together come from the same item."""
        parts = []
        for parent, has_columns, keys in self._groups:
            items = parent and [{parent: item} for item in _items(_values(record, parent), has_columns)]
            for part in items or (record,):
                selected: list[Selected] = []
                for key in keys:
                    selected += _selected(key, part)
                parts.append((part, selected))
        return parts

    def _add_files(self, row: list[Named], part: Record, selected: list[Selected]) -> bool:
        """Gives whether there were any."""
        context, label, before = self._context, self._options.label, len(row)
        for key, name, value in selected:
            if (names := self._names.get(key.text)) is None:
                names = self._new_names(key)
            if self._url_fields and key.fields[0] in self._url_fields and is_url(name.lstrip()):
                named: Named | None = context.mapper.of_url(name.strip())
            else:
                named = names.resolve(name, value)
            if named:
                shown = [named]
                if label:
                    shown = labels.labelled(named, self._folders(part, selected, label), context)
                row += shown
                if self._url_fields and shown:
                    self._paths.setdefault(value or name, f"{context.mountpoint}/{shown[0].path}")
        return len(row) > before

    def _folders(self, part: Record, selected: list[Selected], label: str) -> Sequence[str]:
        folders = labels.folders_of(_values(part, label), self._options.label_separator)
        self.has_labels |= bool(folders)
        if not folders or len(selected) == 1:
            return folders
        keys = dict.fromkeys(key for key, _, _ in selected)
        if len(keys) > 1 and not any(key.fields for key in keys):  # A mask is no sample of its image's class.
            fields = ", ".join(quoted(key.text) for key in islice(keys, _MOST_LISTED_FIELDS))
            raise ParseError(
                f"several fields name files: {fields}. Give --manifest-key for each that the label is for."
            )
        if len(folders) > 1 and len(selected) > len(keys):
            raise ParseError(
                "the row has several files and several labels, and does not say which go together. "
                "Give --manifest-label a field that stands beside each file's name."
            )
        return folders

    def _new_names(self, key: Key) -> Names:
        self.has_names = True
        self._context.used_keys.add(key.text)
        if not key.fields and len(self._names) >= _MOST_TABLES:
            return next(iter(self._names.values()))
        field = key.fields[-1] if key.fields else key.text
        cure = (
            f"Give their folder with --manifest-key {field}=FOLDER, or build each name from the row's fields "
            f"with a template such as 'fold{{fold}}/{{{field}}}.jpg'."
        )
        if self._separator:
            cure += f" The columns were cut as by --manifest-separator {self._separator}."
        first = (name for selected in self.first_rows() for each, name, _ in selected if each == key)
        names = Names(self._document, self._context, first, cure, key.folder, bool(self._separator))
        return self._names.setdefault(key.text, names)


def _slots(record: Record, field: str) -> list[Slot]:
    is_simple = type(record) is dict and field in record
    return [(record, field)] if is_simple else list(follow(record, plain(field)))


def _values(record: Record, field: str) -> list[object]:
    return [holder[slot] for holder, slot in _slots(record, field)]


def _items(values: list[object], has_columns: bool) -> Iterator[object]:
    for value in values:
        if isinstance(value, list) and not (has_columns and is_row(value)):
            yield from _items(value, has_columns)
        else:
            yield value


def _selected(key: Key, record: Record) -> list[Selected]:
    if not key.fields:
        return _well_known(record, "")
    if not key.around:
        field = key.fields[0]
        if type(record) is dict and type(name := record.get(field)) is str:
            return [(key, name, None)] if name else []
        values = _values(record, field)
        if any(type(value) is list and value and type(value[0]) is list for value in values):
            raise ParseError(f"the field holds arrays. Give {field}.1 for one column, or {field}.* for all.")
        return [(key, name, None) for name in _texts(field, values, False)]
    texts = {field: _texts(field, _values(record, field), True) for field in key.fields}
    if sum(len(found) > 1 for found in texts.values()) > 1:
        raise ParseError(f"several fields of {quoted(key.text)} hold lists. Only one may.")
    selected: list[Selected] = []
    for each in product(*texts.values()):
        chosen = dict(zip(texts, each, strict=True))
        filled = (chosen[field] + text for field, text in zip(key.fields, key.around[1:], strict=True))
        selected.append((key, key.around[0] + "".join(filled), each[-1]))
    return selected


def _well_known(value: Record, path: str) -> list[Selected]:
    selected: list[Selected] = []
    if type(value) is list:
        for item in value if value and type(value[0]) is dict else ():
            selected += _well_known(item, path)
    elif type(value) is dict:
        for name, inner in value.items():
            if is_well_known(name, inner):
                key = new_tuple(Key, (path + name, (), (), None))
                selected += [(key, text, None) for text in _texts(name, inner, False)]
            elif type(inner) in (dict, list):
                selected += _well_known(inner, f"{path}{name}.")
    return selected


def _texts(field: str, value: object, takes_numbers: bool) -> list[str]:
    """The names in a field. Null, NaN and the empty string name nothing."""
    if isinstance(value, str):
        return [value] if value else []
    if isinstance(value, list):
        return [text for item in value for text in _texts(field, item, takes_numbers)]
    if value is None or value != value:
        return []
    if takes_numbers and (type(value) is int or (type(value) is float and value.is_integer())):
        return [str(int(value))]
    cure = f" Its values are {quoted(field + '.*')}." if isinstance(value, dict) else ""
    raise ParseError(f"the field {quoted(field)} holds {quoted(value)}, which is not a file's name.{cure}")


def _replaced(value: object, paths: dict[str, str]) -> object:
    if isinstance(value, list):
        return [_replaced(item, paths) for item in value]
    return paths.get(value, value) if isinstance(value, str) else value


def _copy_path(document: Document, context: Context) -> str:
    name = f"{document.name.rpartition('.')[0] or document.name}.local.jsonl"
    if document.stored is None or not context.shows(document) or context.options.label:
        return name
    return join(split(object_path(context.mapper.source, document.stored.ref))[0], name)


def _paths_in(value: object, path: str = "", is_item: bool = True) -> Iterator[str]:
    """The keys that would select something."""
    if isinstance(value, dict):
        is_map = not is_item and any("." in name or "/" in name for name in value)
        for name, inner in islice(value.items(), _MOST_LISTED_FIELDS):
            yield from _paths_in(inner, f"{path}{'*' if is_map else name}.", False)
    elif isinstance(value, list) and value and is_item:
        for number, inner in enumerate(value[:_MOST_LISTED_FIELDS], 1):
            yield from _paths_in(inner, f"{path}{number}.", False)
    elif isinstance(value, list) and value:
        yield from _paths_in(value[0], path)
    elif path:
        yield path[:-1]
