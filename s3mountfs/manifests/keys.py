"""What --manifest-key and --manifest-label select in a row, in any format.

A field is a dotted path. A step is a name in any letter case, `*` for every value, or a column's number in
an array. Other arrays are passed through, item by item.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

Slot = tuple[Any, str | int]
"""An object or an array, and the place of a value in it."""

_NUMBER = re.compile(r"([1-9][0-9]{0,5})(-?)")
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


class Key(NamedTuple):
    text: str
    """As the user wrote it."""
    fields: tuple[str, ...]
    around: tuple[str, ...] = ()
    """The text before, between and after the fields of a template."""
    folder: str | None = None
    """None is a folder yet to be found."""


WELL_KNOWN = Key("", ())
"""Stands for the fields that need no key."""


def parse_key(text: str) -> Key:
    """FIELD, FIELD=FOLDER, FIELD=FOLDER/{}.jpg, or a template such as fold{fold}/{clip}."""
    field, equals, folder = text.partition("=")
    if "{}" in folder:
        cut = folder.rfind("/", 0, folder.index("{")) + 1
        parts = _PLACEHOLDER.split(folder[cut:])
        fields = tuple(each or field for each in parts[1::2])
        return Key(text, fields, tuple(parts[::2]), folder[:cut] or None)
    if len(parts := _PLACEHOLDER.split(text)) > 1:
        return Key(text, tuple(parts[1::2]), tuple(parts[::2]))
    return Key(text, (field,), (), folder if equals else None)


@lru_cache(maxsize=4096)
def plain(name: Hashable) -> str:
    """A field's name as it is compared."""
    return str(name).strip().casefold()


@lru_cache(maxsize=4096)
def columns_of(step: str) -> slice | None:
    """`2` is the second column, and `2-` that and all after it. None for a name."""
    number = _NUMBER.fullmatch(step)
    return slice(int(number[1]) - 1, None if number[2] else int(number[1])) if number else None


@lru_cache(maxsize=4096)
def after(path: str, name: Hashable) -> str | None:
    """What is left of a path inside the field `name`, which may have dots of its own."""
    for step in (plain(name), "*"):
        if f"{path}.".startswith(f"{step}."):
            return path[len(step) + 1 :]
    return None


def follow(value: object, path: str) -> Iterator[Slot]:
    """The places that a path leads to. It has been through `plain`."""
    if isinstance(value, list) and value and type(value[0]) is tuple:  # A map in Parquet.
        value = dict(value)
    if isinstance(value, dict):
        for name, inner in value.items():
            if (rest := after(path, name)) is not None:
                yield from follow(inner, rest) if rest else [(value, name)]
    elif isinstance(value, list):
        step, _, rest = path.partition(".")
        if columns := slice(None) if step == "*" else is_row(value) and columns_of(step):
            for index in range(len(value))[columns]:
                yield from follow(value[index], rest) if rest else [(value, index)]
        else:
            for item in value:
                yield from follow(item, path)


def is_row(array: Sequence[object]) -> bool:
    """Whether numbers count its own items. In an array of arrays they count those of each."""
    return not all(type(item) is list for item in array)


def shared_parent(key: Key, label: str | None) -> tuple[str, bool]:
    """The path of the innermost value that holds all the fields, and whether they are columns of that."""
    paths = [plain(field).split(".") for field in (*key.fields, label) if field]
    steps = zip(*(path[:-1] for path in paths), strict=False)
    parent = [each[0] for each in takewhile(lambda each: len(set(each)) == 1, steps)]
    return ".".join(parent), any(path[len(parent)] == "*" or columns_of(path[len(parent)]) for path in paths)
