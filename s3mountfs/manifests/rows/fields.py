"""Finds the files in rows with named fields, whether those came from JSON, CSV or Parquet.

The fields are those that --manifest-key selects or, without it, the well-known ones: Hugging Face's
`file_name` and SageMaker's `*-ref`. The rows are read twice. A sample settles which fields those are, and
where their names start from, and then all rows are streamed.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import Named, is_url, object_path
from s3mountfs.manifests.rows import labels
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.names import SAMPLED_ROWS, NameResolver, rules_for
from s3mountfs.model import join, split

Record = dict[str, Any]
Slot = tuple[str, Record, str]
"""A selected field, as: the key that selected it, the object that holds it, its name there."""

_WELL_KNOWN = ""
"""Stands for the key of fields that need none. One in a list of objects has its dotted path instead."""
_MOST_TABLES = 4
"""Such lists whose names are looked for apart. In COCO's panoptic files, each has a folder of its own."""


class NoFileField(ParseError):
    """The rows are sound, but nothing says which of their fields name files."""


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A field's name as it is compared."""
    return name.strip().casefold()


@lru_cache(maxsize=4096)
def _is_hugging_face(name: str) -> bool:
    return f"_{plain(name)}".endswith(("_file_name", "_file_names"))


def given_keys(options: ManifestOptions) -> list[str]:
    return list(dict.fromkeys(key.partition("=")[0] for key in options.keys + options.url_keys))


def may_name_files(column: str, options: ManifestOptions) -> bool:
    """Whether a top-level field is, or leads to, one that is selected."""
    name = plain(column)
    given = any(f"{plain(key)}.".startswith(f"{name}.") for key in given_keys(options))
    return given or _is_hugging_face(column) or name.endswith("-ref")


def is_well_known(name: str, value: object) -> bool:
    """Whether a field names files without being selected."""
    return _is_hugging_face(name) or (type(value) is str and "://" in value and plain(name).endswith("-ref"))


@lru_cache(maxsize=256)
def shared_parent(key: str, label: str) -> str:
    """The dotted path of the innermost object that holds both fields. A well-known one has no key."""
    parents = [plain(field).split(".")[:-1] for field in (key or label, label)]
    return ".".join(
        each for each, _ in takewhile(lambda pair: pair[0] == pair[1], zip(*parents, strict=False))
    )


def read_records(
    document: Document,
    context: Context,
    records: Callable[[], Iterable[Record]],
    *,
    hand_written: bool = False,
    scattered: bool = False,
) -> Rows:
    """`records` is called for a look at the first rows, and then for all.

    `hand_written` is as in `NameResolver`. Where the keys are `scattered`, each may first turn up anywhere
    in the file.
    """
    options = context.options
    sample = list(islice(records(), SAMPLED_ROWS))
    if not sample:
        return
    keys = given_keys(options)
    for key in keys if scattered and len(sample) == SAMPLED_ROWS else ():
        if not any(_given_slots(record, [key]) for record in sample):
            sample += islice((record for record in records() if _given_slots(record, [key])), SAMPLED_ROWS)
    document.line = 0
    # With several manifests, keys that are meant for one must not hide the well-known fields of another.
    if not any(_given_slots(record, keys) for record in sample):
        if not any(map(_well_known_slots, sample)):
            hint = " If those are not the names of columns, give a column's number." if hand_written else ""
            raise NoFileField(_no_field_message(keys, sample[0]) + hint)
        keys = []
    reader = _Reader(document, context, keys, sample, hand_written)
    yield from map(reader.row, records())
    reader.finish()


class _Reader:
    """Without keys, it takes the well-known fields."""

    def __init__(
        self, document: Document, context: Context, keys: list[str], sample: list[Record], hand_written: bool
    ) -> None:
        self._document, self._context, self._keys = document, context, keys
        self._url_keys = set(context.options.url_keys).intersection(keys)
        self._copy_path = _copy_path(document, context)
        self._hand_written = hand_written
        self._takes_numbers = {
            key for key in keys if all(rule.template for rule in rules_for(key, document, context))
        }
        slots = [slot for record in sample for slot in self._slots(record)]
        keys = keys or list(dict.fromkeys(key for key, _, _ in slots))[:_MOST_TABLES]
        self._names = {key: self._resolvers(key, slots) for key in keys}

    def row(self, record: Record) -> list[Named]:
        context, slots = self._context, self._slots(record)
        if not slots and not _has_empty_field(record, context.options):
            fields = " or ".join(map(quoted, self._keys)) or "that names a file"
            raise ParseError(
                f"the row has no field {fields}. If it is meant to name no file, give that as null."
            )
        if context.options.label:
            row = self._labelled_files(record, slots, context.options.label)
        else:
            row = []
            for slot in slots:
                row += self._files(slot)
        if self._url_keys:
            line = f"{json.dumps(record, default=_as_json)}\n".encode()
            context.write_copy(self._copy_path, self._document, line)
        if not row:
            lacks = "Rows without a file or a label" if context.options.label else "Rows that name no file"
            context.tally(lacks, self._document)
        return row

    def finish(self) -> None:
        for key, resolvers in self._names.items():
            for names in resolvers:
                names.finish(key or "FIELD")

    def _slots(self, record: Record) -> list[Slot]:
        if self._keys:
            return _given_slots(record, self._keys)
        slots = _well_known_slots(record)
        return [(_WELL_KNOWN, *slot[1:]) for slot in slots] if self._context.options.label else slots

    def _resolvers(self, key: str, slots: list[Slot]) -> list[NameResolver]:
        document, context = self._document, self._context
        return [
            NameResolver(
                document, context, self._first_names(key, slots), rule, hand_written=self._hand_written
            )
            for rule in rules_for(key, document, context)
        ]

    def _late_resolvers(self, slot: Slot) -> list[NameResolver]:
        """For a well-known field that was not in the sample."""
        if len(self._names) == _MOST_TABLES:
            return next(iter(self._names.values()))
        return self._names.setdefault(slot[0], self._resolvers(slot[0], [slot]))

    def _first_names(self, key: str, slots: list[Slot]) -> Iterator[str]:
        for _, holder, name in (slot for slot in slots if slot[0] == key):
            with suppress(ParseError):  # It is reported, with its line, once the rows are read.
                yield from _texts(name, holder[name], key in self._takes_numbers)

    def _files(self, slot: Slot, folders: list[str] | None = None) -> list[Named]:
        """With `folders`, each file shows in those. URLs are rewritten to their paths in the record."""
        key, holder, name = slot
        context = self._context
        context.used_keys.add(key)
        is_url_key = key in self._url_keys
        files: list[Named] = []
        paths: list[str | None] = []
        for text in _texts(name, holder[name], key in self._takes_numbers):
            first = len(files)
            if is_url_key and is_url(text.lstrip()):
                files.append(context.mapper.of_url(text.strip()))
            else:
                for names in self._names.get(key) or self._late_resolvers(slot):
                    if named := names.resolve(text):
                        files.append(named)
            if folders is not None:
                files[first:] = labels.labelled(files[first:], folders, context.mapper)
            if is_url_key:
                paths.append(f"{context.mountpoint}/{files[first].path}" if len(files) > first else None)
        if is_url_key:
            holder[name] = _replaced(holder[name], iter(paths))
        return files

    def _labelled_files(self, record: Record, slots: list[Slot], label: str) -> list[Named]:
        if len(slots) == 1 and type(value := record.get(label)) is str:  # Nearly every row is this simple.
            return self._files(slots[0], labels.folders_of(value))
        files = []
        for key in self._names:
            for part in _parts(record, shared_parent(key, label)):
                if slots := [slot for slot in self._slots(part) if slot[0] == key]:
                    folders = _label_folders(part, slots, label)
                    files += [named for slot in slots for named in self._files(slot, folders)]
        return files


def _label_folders(record: Record, slots: list[Slot], label: str) -> list[str]:
    values = [holder[name] for _, holder, name in _given_slots(record, [label])]
    if not values:
        fields = ", ".join(map(quoted, islice(slots[0][1], 20)))
        raise ParseError(f"there is no field {quoted(label)} for --manifest-label beside these: {fields}.")
    folders = labels.folders_of(values)
    if len(folders) > 1 and len(_texts(slots[0][2], [holder[name] for _, holder, name in slots], True)) > 1:
        raise ParseError(
            "the row has several files and several labels, and does not say which go together. "
            "Give --manifest-label a field that stands beside each file's name."
        )
    return folders


def _parts(record: Record, parent: str) -> list[Record]:
    """The record, cut into one for each object at a dotted path."""
    if not parent:
        return [record]
    values = [holder[name] for holder, name in _follow(record, parent)]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return [{parent: item} for item in items] or [record]


def _given_slots(record: Record, keys: Iterable[str]) -> list[Slot]:
    slots = []
    for key in keys:
        if key in record:
            slots.append((key, record, key))
        else:
            slots += [(key, holder, name) for holder, name in _follow(record, plain(key))]
    return slots


def _follow(value: object, dotted: str) -> Iterator[tuple[Record, str]]:
    """The fields that a name such as `views.left` leads to, in any letter case and through lists."""
    if isinstance(value, list):
        for item in value:
            yield from _follow(item, dotted)
    elif isinstance(value, dict):
        for name, inner in value.items():
            if plain(name) == dotted:
                yield value, name
            elif dotted.startswith(f"{plain(name)}."):
                yield from _follow(inner, dotted[len(plain(name)) + 1 :])


def _well_known_slots(record: Record, path: str = "", in_list: bool = False) -> list[Slot]:
    slots = []
    for name, value in record.items():
        if is_well_known(name, value):
            slots.append((path + name if in_list else _WELL_KNOWN, record, name))
        elif type(value) is dict:
            slots += _well_known_slots(value, f"{path}{name}.", in_list)
        elif type(value) is list and value and type(value[0]) is dict:
            for item in value:
                slots += _well_known_slots(item, f"{path}{name}.", True) if type(item) is dict else ()
    return slots


def _has_empty_field(record: Record, options: ManifestOptions) -> bool:
    """Whether a `*-ref`, or what would hold a nested field, is there but empty."""
    return any(value in (None, "", []) and may_name_files(name, options) for name, value in record.items())


def _texts(field: str, value: object, takes_numbers: bool) -> list[str]:
    """The names in a field. Null and the empty string name nothing."""
    if isinstance(value, str):
        return [value] if value else []
    if isinstance(value, list):
        return [text for item in value for text in _texts(field, item, takes_numbers)]
    if value is None:
        return []
    if takes_numbers and type(value) is int:
        return [str(value)]
    raise ParseError(f"the field {quoted(field)} holds {quoted(value)}, which is not a file's name.")


def _replaced(value: object, paths: Iterator[str | None]) -> object:
    if isinstance(value, list):
        return [_replaced(item, paths) for item in value]
    return value and (next(paths) or value)


def _copy_path(document: Document, context: Context) -> str:
    name = f"{document.name.rpartition('.')[0] or document.name}.local.jsonl"
    if document.stored is None or not context.shows(document) or context.options.label:
        return name
    return join(split(object_path(context.mapper.source, document.stored.ref))[0], name)


def _as_json(value: object) -> str:
    """Parquet has types that JSON lacks."""
    return value.hex() if isinstance(value, bytes) else str(value)


def _field_paths(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in islice(value.items(), 20):
            yield from _field_paths(inner, f"{path}.{name}" if path else name)
    elif isinstance(value, list) and value:
        yield from _field_paths(value[0], path)
    else:
        yield path


def _no_field_message(keys: list[str], record: Record) -> str:
    problem = (
        f"no row has a field {' or '.join(map(quoted, keys))}" if keys else "no field is known to name files"
    )
    fields = ", ".join(map(quoted, islice(dict.fromkeys(_field_paths(record)), 20))) or "none"
    return f"{problem}. Choose with --manifest-key or --manifest-url-key among these: {fields}."
