"""Finds the values that a dataset holds for each sample.

The index is looked up in every table of the dataset. What that gives is looked up in turn, as an id is in
COCO's table of images. Each value is kept with the way to it from the dataset, so it follows a table that
the job replaces or reorders, and holds on to none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from . import containers
from .containers import Place, scalar

Getter = Callable[[Any, Any], Any]
"""From a dataset and an index."""
Lookup = Callable[[Any, Any], Any]
_MOST_ROUNDS = 5
_DEEPEST = 6


class Field(NamedTuple):
    get: Getter
    values: list[Any]
    """For the samples that we learn from."""
    is_index: bool = False

    def then(self, step: containers.Step) -> Field:
        get = self.get
        values = [None if value is None else step(value) for value in self.values]
        return Field(lambda dataset, index: step(get(dataset, index)), values, self.is_index)


class _Table(NamedTuple):
    field: Field
    lookup: Lookup
    positions: int = 0
    """How many it has, if it goes by position."""


class FieldSearch:
    def __init__(self, dataset: Any, indices: list[Any], has_time: Callable[[], bool]) -> None:
        self._has_time = has_time
        self._fields: list[Field] = []
        self._keys: list[Field] = []
        self._tables: list[_Table] = []
        self._seen: dict[tuple[object, ...], Field] = {}
        places = [containers.unwrap(dataset, index) for index in indices]
        self._add_place(Field(containers.unwrap, places, is_index=True))

    def rounds(self) -> Iterator[list[Field]]:
        """All the fields that one lookup reaches, then those that two do, and so on. Unlikely ones wait."""
        tried: set[tuple[int, int]] = set()
        for _ in range(_MOST_ROUNDS):
            likely: list[tuple[_Table, Field]] = []
            unlikely: list[tuple[_Table, Field]] = []
            for key in self._keys:
                for table in self._tables:
                    if (id(table), id(key)) not in tried and self._has_time():
                        (likely if _is_likely(table, key) else unlikely).append((table, key))
            for table, key in likely or unlikely:
                if self._has_time():
                    tried.add((id(table), id(key)))
                    self._look_up(table.field, table.lookup, key)
            yield self._fields

    def _look_up(self, table: Field, lookup: Lookup, key: Field) -> None:
        if key.is_index and lookup is containers.item:
            lookup = _repeating_item
        get_table, get_key = table.get, key.get
        values = [lookup(table.values[sample], key.values[sample]) for sample in range(len(key.values))]
        found = Field(lambda data, index: lookup(get_table(data, index), get_key(data, index)), values)
        if lookup is _unwrap:
            self._add_place(found._replace(is_index=key.is_index))
        else:
            self._add(found, is_of_sample=True, has_tables=False)

    def _add_place(self, place: Field) -> None:
        is_part = any(value.is_part for value in place.values if value)
        self._add(place.then(partial(_of_place, 1)), is_of_sample=True, has_tables=False)
        self._add(place.then(partial(_of_place, 0))._replace(is_index=False), is_part, has_tables=True)

    def _add(self, field: Field, is_of_sample: bool, has_tables: bool, depth: int = 0) -> None:
        present = list({id(value): value for value in field.values if value is not None}.values())
        if not present or depth > _DEEPEST or not self._has_time():
            return
        if any(scalar(value) is not None for value in present):
            if is_of_sample and self._is_new(field := field.then(scalar), (field.is_index, *field.values)):
                self._fields.append(field)
                if not has_tables:
                    self._keys.append(field)
            return
        if not self._is_new(field, (None, has_tables, *map(id, field.values))):
            return
        if has_tables and any(map(containers.is_wrapper, present)):
            self._tables.append(_Table(field, _unwrap))
            return
        if has_tables and (size := max(containers.length(value) or 0 for value in present)):
            is_dict = any(issubclass(type(value), dict) for value in present)
            self._tables.append(_Table(field, containers.item, 0 if is_dict else size))
            if any(map(containers.has_labels, present)):
                self._tables.append(_Table(field, containers.labelled_item, size))
        for step in {name: step for value in present for name, step in containers.members(value)}.values():
            self._add(field.then(step), is_of_sample, has_tables, depth + 1)

    def _is_new(self, field: Field, signature: tuple[object, ...]) -> bool:
        return self._seen.setdefault(signature, field) is field  # The field keeps those ids in use.


def _is_likely(table: _Table, key: Field) -> bool:
    """Numbers that are all small beside a table, such as labels, are seldom positions in it."""
    numbers = [value for value in key.values if type(value) is int]
    return key.is_index or not numbers or 4 * (max(numbers) + 1) >= table.positions


def _of_place(position: int, place: Place | None) -> Any:
    return place and place[position]


def _unwrap(dataset: Any, key: Any) -> Place | None:
    return None if dataset is None or key is None else containers.unwrap(dataset, key)


def _repeating_item(table: Any, index: Any) -> Any:
    """A dataset that claims to be longer than its table starts over."""
    found = containers.item(table, index)
    if found is None and type(index) is int and not issubclass(type(table), dict):
        return containers.item(table, index % (containers.length(table) or 1))
    return found
