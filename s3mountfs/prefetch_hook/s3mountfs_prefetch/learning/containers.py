"""Looks into a dataset's objects without running any of its code, and without importing any library.

Subclasses of list and dict are read through the base class. Arrays, frames and tables count only if their
class is the library's own. Whatever does not apply gives None.
"""

from __future__ import annotations

import os
import sys
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

Step = Callable[[Any], Any]
_LONGEST_PATH = 4096
_MOST_MEMBERS = 64
_MOST_COLUMNS = 256
_MANY_LABELS = 1_000_000
_ARROW_TEXTS = ("StringScalar", "LargeStringScalar", "StringViewScalar", "DictionaryScalar")
_LIBRARIES = ("numpy", "pandas", "pyarrow", "torch", "pathlib")
_positions: dict[int, Any] = {}


class Place(NamedTuple):
    """Where a sample lies, beneath the wrappers that we know."""

    dataset: Any
    key: Any
    is_part: bool
    """Whether other samples lie in other datasets."""


class _Row(NamedTuple):
    table: Any
    position: int


def scalar(value: Any) -> str | int | None:
    """A value that can be a key or part of a path, as a plain str or int."""
    kind = type(value)
    if issubclass(kind, str):
        return str.__str__(value) if str.__len__(value) < _LONGEST_PATH else None
    if issubclass(kind, int):
        return None if kind is bool else int.__index__(value)
    if issubclass(kind, bytes):
        return bytes.decode(value, errors="surrogateescape") if bytes.__len__(value) < _LONGEST_PATH else None
    library, name = _library(value), kind.__name__
    if kind is os.DirEntry or (library == "pathlib" and issubclass(kind, os.PathLike)):
        return os.fsdecode(value)
    if library == "numpy" and issubclass(kind, sys.modules["numpy"].integer):
        return int(value)
    if library == "pyarrow" and (name in _ARROW_TEXTS or ("Int" in name and name.endswith("Scalar"))):
        return scalar(value.as_py())
    if _is_tensor(value) and value.ndim == 0:
        return scalar(value.item())
    return None


def length(table: Any) -> int | None:
    """Of something that `item` can look into."""
    kind = type(table)
    if kind is _Row or kind is Place:
        return None
    for base in (list, tuple, dict, range):
        if issubclass(kind, base):
            return base.__len__(table)
    library, name = _library(table), kind.__name__
    if library == "numpy" and name in ("ndarray", "recarray", "memmap"):
        # Mapped numbers are the data itself, and reading them could mean a request.
        is_usable = table.ndim in (1, 2) and table.dtype.kind in ("SUV" if name == "memmap" else "SUVOiu")
    elif library == "pandas":
        is_usable = name in ("DataFrame", "Series") or name.endswith(("Index", "Array", "Categorical"))
    elif library == "pyarrow":
        is_usable = name in ("Table", "RecordBatch") or name.endswith("Array")
    else:
        is_usable = _is_tensor(table) and table.ndim in (1, 2) and not table.is_floating_point()
    return len(table) if is_usable else None


def item(table: Any, key: Any) -> Any:
    """By key from a dict, and by position from the rest."""
    kind = type(table)
    if issubclass(kind, dict):
        found = dict.get(table, key)
        return dict.get(table, str(key)) if found is None and type(key) is int else found  # JSON's keys.
    size = length(table)
    if type(key) is not int or size is None or not -size <= key < size:
        return None
    for base in (list, tuple):
        if issubclass(kind, base):
            return base.__getitem__(table, key)
    if kind.__name__ in ("DataFrame", "Table", "RecordBatch"):
        return _Row(table, key % size)
    return table.iat[key] if kind.__name__ == "Series" else table[key]


def has_labels(table: Any) -> bool:
    return _library(table) == "pandas" and type(table).__name__ in ("DataFrame", "Series")


def labelled_item(table: Any, key: Any) -> Any:
    """As by `loc`."""
    if not has_labels(table) or key is None:
        return None
    labels = table.index
    if len(labels) > _MANY_LABELS and type(labels).__name__ != "RangeIndex":
        return item(table, scalar(item(_positions_by_label(labels), key)))
    return item(table, scalar(labels.get_loc(key))) if key in labels else None


def _positions_by_label(labels: Any) -> Any:
    """For a shuffled frame's labels, which pandas would take seconds to hash. Other labels give nothing."""
    if id(labels) not in _positions:
        numpy, values = sys.modules["numpy"], labels.to_numpy() if labels.dtype.kind in "iu" else None
        positions = ()
        if (
            values is not None
            and values.dtype.kind in "iu"
            and 0 <= values.min() <= values.max() < 8 * len(values)
        ):
            positions = numpy.full(int(values.max()) + 1, len(values), "uint32")
            positions[values] = numpy.arange(len(values), dtype="uint32")
        _positions[id(labels)] = positions
        weakref.finalize(labels, _positions.pop, id(labels), None)
    return _positions[id(labels)]


def members(value: Any) -> Iterator[tuple[object, Step]]:
    """The attributes, columns or few items of `value`: each with a name, and the way to it in its like."""
    kind = type(value)
    if kind is _Row:
        is_frame = _library(value.table) == "pandas"
        for column in range(min(len(value.table.columns), _MOST_COLUMNS)):
            yield (_Row, column), partial(_cell, column)
        if is_frame:
            yield (_Row, None), partial(_cell, None)
    elif (names := _field_names(value)) is not None:
        for name in names:
            yield (kind, name), partial(_field, name)
    elif (size := length(items := _list_scalar(value))) and size <= _MOST_MEMBERS:
        for key in list(dict.keys(items)) if issubclass(kind, dict) else range(size):
            if type(key) is str or type(key) is int:
                yield key, partial(_member, key)
    if _library(value) not in _LIBRARIES or _has_base(value, "torch", "Dataset"):
        for name in _attribute_names(value):
            yield (kind, name), partial(_attribute_of, kind, name)


def is_wrapper(dataset: Any) -> bool:
    return _unwrap_once(dataset, 0) is not None


def unwrap(dataset: Any, key: Any) -> Place:
    """Goes through Subset, ConcatDataset and Hugging Face's Dataset."""
    place = Place(dataset, key, False)
    while inner := _unwrap_once(place.dataset, place.key):
        place = Place(inner.dataset, inner.key, place.is_part or inner.is_part)
    return place


def attribute(holder: Any, name: str) -> Any:
    """Passes by properties and `__getattr__`."""
    variables = _variables(holder)
    if name in variables:
        return variables[name]
    for base in type(holder).__mro__:
        if type(slot := vars(base).get(name)) is MemberDescriptorType:
            try:
                return slot.__get__(holder)
            except AttributeError:
                return None
    return None


def _unwrap_once(dataset: Any, key: Any) -> Place | None:
    variables = _variables(dataset)
    if "indices" in variables and _has_base(dataset, "torch", "Subset"):
        return Place(variables.get("dataset"), scalar(item(variables["indices"], scalar(key))), False)
    if "cumulative_sizes" in variables and "datasets" in variables:
        ends, position = variables["cumulative_sizes"], scalar(key)
        if type(ends) is not list or not ends or not isinstance(position, int):
            return None
        position += ends[-1] if position < 0 else 0
        part = bisect_right(ends, position)
        return Place(item(variables["datasets"], part), position - (ends[part - 1] if part else 0), True)
    if "_indices" in variables and _has_base(dataset, "datasets", "Dataset"):
        if variables["_indices"] is not None:
            key = scalar(_cell(0, item(attribute(variables["_indices"], "table"), scalar(key))))
        return Place(attribute(variables.get("_data"), "table"), key, False)
    return None


def _library(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _has_base(value: Any, library: str, name: str) -> bool:
    bases = type(value).__mro__
    return any(base.__name__ == name and base.__module__.startswith(f"{library}.") for base in bases)


def _is_tensor(value: Any) -> bool:
    return _library(value) == "torch" and type(value).__name__ == "Tensor" and value.device.type == "cpu"


def _variables(holder: Any) -> dict[str, Any]:
    for base in type(holder).__mro__:
        if descriptor := vars(base).get("__dict__"):
            is_plain = type(descriptor).__name__ in ("getset_descriptor", "member_descriptor")
            variables = descriptor.__get__(holder) if is_plain else None
            return variables if type(variables) is dict else {}
    return {}


def _attribute_names(holder: Any) -> list[str]:
    if issubclass(type(holder), (type, ModuleType, FunctionType, MethodType)):
        return []
    names = [name for name in list(_variables(holder)) if type(name) is str]
    for base in type(holder).__mro__:
        if "__slots__" in vars(base):
            names += [name for name, slot in vars(base).items() if type(slot) is MemberDescriptorType]
    return names[:_MOST_COLUMNS]


def _attribute_of(kind: type, name: str, holder: Any) -> Any:
    return attribute(holder, name) if type(holder) is kind else None


def _cell(column: int | None, row: Any) -> Any:
    """Column None is a frame's index."""
    if type(row) is not _Row:
        return None
    table, position = row
    if _library(table) == "pandas":
        if column is None:
            return table.index[position]
        return table.iat[position, column] if column < len(table.columns) else None
    return table.column(column)[position] if column is not None and column < table.num_columns else None


def _field_names(record: Any) -> list[str] | None:
    library, name = _library(record), type(record).__name__
    if library == "pyarrow" and name == "StructScalar":
        return [field.name for field in record.type] if record.is_valid else []
    return list(record.dtype.names or ()) if library == "numpy" and name in ("void", "record") else None


def _field(name: str, record: Any) -> Any:
    return record[name] if name in (_field_names(record) or ()) else None


def _list_scalar(value: Any) -> Any:
    return value.values if _library(value) == "pyarrow" and "ListScalar" in type(value).__name__ else value


def _member(key: str | int, value: Any) -> Any:
    return item(_list_scalar(value), key)
