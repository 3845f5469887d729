"""Finds the files in rows with named fields, whether those came from JSON, CSV or Parquet."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from s3mountfs.manifests.context import Context, Rows
from s3mountfs.manifests.document import Document, Flaw, quoted
from s3mountfs.manifests.names import SAMPLED_ROWS, Names
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.places import Named, is_url, object_path
from s3mountfs.model import ObjectRef, join, split

Record = dict[str, Any]
Slot = tuple[str, Record, str]
"""A selected field, as: the key that selected it, the object that holds it, its name there."""

_WELL_KNOWN = ""
"""Stands for the key of fields that need none."""


class NoFileField(Flaw):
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


def read_records(
    document: Document, context: Context, records: Callable[[], Iterable[Record]], *, typed: bool = False
) -> Rows:
    """`records` is called twice: for a look at the first rows, and then for all. `typed` is as in `Names`."""
    options, places = context.options, context.places
    sample = list(islice(records(), SAMPLED_ROWS))
    if not sample:
        return
    document.line = 0
    keys = given_keys(options)
    # With several manifests, keys that are meant for one must not hide the well-known fields of another.
    if not any(_given_slots(record, keys) for record in sample):
        if any(map(_well_known_slots, sample)):
            keys = []
        else:
            hint = " If those are not the names of columns, add a header line." if typed else ""
            raise NoFileField(_no_field_message(keys, sample[0]) + hint)

    def slots_of(record: Record) -> list[Slot]:
        return _given_slots(record, keys) if keys else _well_known_slots(record)

    names = {
        key: [
            Names(document, context, _names_for(key, map(slots_of, sample)), folder, typed=typed)
            for folder in _folders_of(key, document, context)
        ]
        for key in keys or [_WELL_KNOWN]
    }
    url_keys = set(options.url_keys).intersection(keys)
    copy_path = _copy_path(document, context)

    for record in records():
        slots = slots_of(record)
        if not slots and not _has_empty_field(record, options):
            fields = " or ".join(map(quoted, keys)) or "that names a file"
            raise Flaw(f"the row has no field {fields}. If it is meant to name no file, give that as null.")
        row: list[Named] = []
        for key, holder, name in slots:
            context.used_keys.add(key)
            paths: list[str | None] = []
            for text in _texts(name, holder[name]):
                first = len(row)
                if key in url_keys and is_url(text.lstrip()):
                    row.append(places.of_url(text.strip()))
                else:
                    for each in names[key]:
                        if named := each.place(text):
                            row.append(named)
                paths.append(row[first].path if len(row) > first else None)
            if key in url_keys:
                absolute = (path and f"{context.mountpoint}/{path}" for path in paths)
                holder[name] = _replaced(holder[name], absolute)
        if url_keys:
            context.write_copy(copy_path, document, f"{json.dumps(record, default=_as_json)}\n".encode())
        if not row:
            context.tally("Rows that name no file", document)
        yield row


def _folders_of(key: str, document: Document, context: Context) -> list[ObjectRef | None]:
    """A field that is given with several folders names a file in each. None is a folder yet to be found."""
    parts = (each.partition("=") for each in dict.fromkeys(context.options.keys))
    return [
        context.places.of_folder(folder, context.folder_of(document)) if equals else None
        for field, equals, folder in parts
        if field == key
    ] or [None]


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


def _well_known_slots(record: Record) -> list[Slot]:
    slots = []
    for name, value in record.items():
        if _is_hugging_face(name) or (type(value) is str and "://" in value and plain(name).endswith("-ref")):
            slots.append((_WELL_KNOWN, record, name))
        elif type(value) is dict:
            slots += _well_known_slots(value)
        elif type(value) is list and value and type(value[0]) is dict:
            slots += [slot for item in value if type(item) is dict for slot in _well_known_slots(item)]
    return slots


def _has_empty_field(record: Record, options: ManifestOptions) -> bool:
    """Whether a `*-ref`, or what would hold a nested field, is there but empty."""
    return any(value in (None, "", []) and may_name_files(name, options) for name, value in record.items())


def _texts(field: str, value: object) -> list[str]:
    """The names in a field. Null and the empty string name nothing."""
    if isinstance(value, str):
        return [value] if value else []
    if isinstance(value, list):
        return [text for item in value for text in _texts(field, item)]
    if value is None:
        return []
    raise Flaw(f"the field {quoted(field)} holds {quoted(value)}, which is not a file's name.")


def _replaced(value: object, paths: Iterator[str | None]) -> object:
    if isinstance(value, list):
        return [_replaced(item, paths) for item in value]
    return value and (next(paths) or value)


def _names_for(wanted: str, rows: Iterable[list[Slot]]) -> Iterator[str]:
    for slots in rows:
        for key, holder, name in slots:
            values = holder[name] if isinstance(holder[name], list) else [holder[name]]
            yield from (value for value in values if key == wanted and value and isinstance(value, str))


def _copy_path(document: Document, context: Context) -> str:
    name = f"{document.name.rpartition('.')[0] or document.name}.local.jsonl"
    if document.stored is None or not context.shows(document):
        return name
    return join(split(object_path(context.places.source, document.stored.ref))[0], name)


def _as_json(value: object) -> str:
    """Parquet has types that JSON lacks."""
    return value.hex() if isinstance(value, bytes) else str(value)


def _no_field_message(keys: list[str], record: Record) -> str:
    problem = (
        f"no row has a field {' or '.join(map(quoted, keys))}" if keys else "no field is known to name files"
    )
    fields = ", ".join(map(quoted, islice(record, 20))) or "none"
    return f"{problem}. Choose with --manifest-key or --manifest-url-key among these: {fields}."
