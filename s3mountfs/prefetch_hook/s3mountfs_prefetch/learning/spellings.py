"""The ways in which datasets write a value into a path."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ..mounts import Mounts

Spelling = Callable[[Any], Any]
"""From a str, an int or None to a str, or to None if it does not apply."""
_HASH_FOLDERS = ((0, 1), (1, 2), (2, 3), (0, 2), (2, 4), (4, 6), (0, 3), (3, 6), (0, 4))
_LONGEST_NUMBER = 20


def spellings(value: str | int, widths: Iterable[int], mounts: Mounts) -> Iterator[Spelling]:
    """Those worth trying for a field that has this value. `widths` are those of numbers in opened paths."""
    if isinstance(value, str):
        yield partial(_of_text, str)
        if "/" in value:
            yield partial(_of_text, mounts.resolve)
        yield partial(_of_text, _without_extension)
        yield partial(_of_text, _stem)
        yield partial(_of_text, str.strip)
    if _as_number(value) is not None:
        for offset in (0, 1):
            for width in widths:
                yield partial(_number, 1, offset, width)


def folder_spellings(value: str | int, widths: Iterable[int]) -> Iterator[Spelling]:
    """How a file's folder may follow from the value that names the file."""
    if isinstance(value, str):
        for levels in (1, 2, 3):
            yield partial(_of_text, partial(_ancestor, levels))
            yield partial(_of_text, partial(_ancestor_name, levels))
        yield partial(_of_text, lambda text: _stem(text).partition("_")[0])
        yield partial(_of_text, lambda text: _stem(text).rpartition("_")[0])
        for start, stop in _HASH_FOLDERS:
            yield partial(_of_text, partial(_slice, start, stop))
    if _as_number(value) is not None:
        for files_in_folder in (100, 1000, 10_000):
            for width in widths:
                yield partial(_number, files_in_folder, 0, width)


def _of_text(change: Callable[[str], str | None], value: object) -> str | None:
    return change(value) if isinstance(value, str) else None


def _without_extension(text: str) -> str:
    return os.path.splitext(text)[0]


def _stem(text: str) -> str:
    return _without_extension(os.path.basename(text))


def _ancestor(levels: int, text: str) -> str:
    return "/".join(text.split("/")[:-levels])


def _ancestor_name(levels: int, text: str) -> str:
    return os.path.basename(_ancestor(levels, text))


def _slice(start: int, stop: int, text: str) -> str:
    return _stem(text)[start:stop]


def _as_number(value: object) -> int | None:
    if isinstance(value, str):
        return int(value) if value.isdecimal() and len(value) <= _LONGEST_NUMBER else None
    return value if isinstance(value, int) and abs(value) < 10**_LONGEST_NUMBER else None


def _number(divisor: int, offset: int, width: int, value: object) -> str | None:
    number = _as_number(value)
    return None if number is None else str(number // divisor + offset).zfill(width)
