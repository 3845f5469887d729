"""Learns rules that give a sample's paths: fields of the sample, with fixed text between them.

An anchor is a field whose text turns up in an opened path for nearly every sample. One such path is cut
into the anchor, other fields and fixed text. That is a rule if it gives opened paths for the other samples.
"""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from ..mounts import Mounts
from .fields import Field, FieldSearch, Getter
from .spellings import Spelling, folder_spellings, spellings

ENOUGH = 0.9
"""The share of a rule's paths that must have been opened. Other ranks open many of a wrong rule's too."""
FEWEST_FILES = 3
MOST_RULES = 64
_SECONDS = 0.6
_SECONDS_AFTER_SUCCESS = 0.1
_IN_ORDER = 0.75
_PROBES = 3
_MOST_WIDTHS = 4


class _Slot(NamedTuple):
    """A field's text, less a head and a tail that all samples share."""

    get: Getter
    head: str
    tail: str

    def text(self, dataset: Any, index: Any) -> str | None:
        text: str | None = self.get(dataset, index)
        if not text or not text.startswith(self.head) or not text.endswith(self.tail):
            return None
        return text[len(self.head) : len(text) - len(self.tail)]


class Rule(NamedTuple):
    parts: tuple[str | _Slot, ...]

    def path(self, dataset: Any, index: Any) -> str | None:
        """None for a sample that lacks one of the fields."""
        path = ""
        for part in self.parts:
            text = part if isinstance(part, str) else part.text(dataset, index)
            if text is None:
                return None
            path += text
        return path


def learn(dataset: Any, indices: list[Any], opened: Mapping[str, int], mounts: Mounts) -> list[Rule]:
    """`opened` has the paths of those samples among others, and their order. The rules come in that order."""
    return _Learner(dataset, indices, opened, mounts).run()


def paths_by(rule: Rule, dataset: Any, indices: list[Any], mounts: Mounts) -> list[str | None]:
    """As a mount would report them, and None where the rule gives none on our mounts."""
    paths = (rule.path(dataset, index) for index in indices)
    return [mounts.resolve(path) if path else None for path in paths]


def is_in_order(paths: list[str | None], opened: Mapping[str, int]) -> bool:
    """A worker reads its samples in turn. Files that another job happens to have opened come in any order."""
    places = [opened[path] for path in dict.fromkeys(paths) if path and path in opened]
    return sum(first < second for first, second in zip(places, places[1:])) >= _IN_ORDER * (len(places) - 1)


class _Piece:
    """A field in one spelling. Its cores are its texts without the words that all begin or end with."""

    def __init__(self, field: Field, spelled: Field, is_folder: bool) -> None:
        self.field, self.get, self.texts = field, spelled.get, spelled.values
        distinct = list({text for text in self.texts if text})
        self.is_constant = len(distinct) < 2
        self.is_folder = is_folder
        self.head = 0 if self.is_constant else _shared_words(distinct)
        tail = 0 if self.is_constant else _shared_words([text[self.head :][::-1] for text in distinct])
        self.cores: list[str] = [text[self.head : len(text) - tail] if text else "" for text in self.texts]

    def places(self, sample: int, text: str) -> Iterator[int]:
        """Where the sample's core stands in `text`, and not by mere chance."""
        core = self.cores[sample]
        if not core or (self.is_constant and not self.is_folder and len(core) < 3):
            return
        at = text.find(core)
        while at >= 0:
            before, after = text[at - 1 : at], text[at + len(core) : at + len(core) + 1]
            if self.is_folder and self.is_constant:
                is_apart = before in ("", "/") and after == "/"
            elif self.is_folder or self.is_constant:
                is_apart = not _is_one_word(before, core[0]) and not _is_one_word(core[-1], after)
            else:
                is_apart = not (before + core[0]).isdigit() or not before
                is_apart = is_apart and (not (core[-1] + after).isdigit() or not after)
            if is_apart:
                yield at
            at = text.find(core, at + 1)

    def varies_there(self, sample: int, path: str, at: int, texts: list[str]) -> bool:
        """Whether the samples with other cores have theirs between the same neighbours, in their `texts`."""
        own = self.cores[sample]
        before, after = path[at - 1 : at], path[at + len(own) : at + len(own) + 1]
        others = [(core, text) for core, text in zip(self.cores, texts) if text and core and core != own]
        return sum(before + core + after in text for core, text in others) >= ENOUGH * len(others)


class _Learner:
    def __init__(self, dataset: Any, indices: list[Any], opened: Mapping[str, int], mounts: Mounts) -> None:
        self._dataset, self._indices, self._opened, self._mounts = dataset, indices, opened, mounts
        self._deadline = time.thread_time() + _SECONDS
        self._text = "\0" + "\0".join(opened) + "\0"
        padded = Counter(map(len, re.findall(r"(?<!\d)0\d+", self._text)))
        self._widths = [0, *(width for width, _ in padded.most_common(_MOST_WIDTHS))]
        self._pieces: list[_Piece] = []
        self._anchors: list[tuple[_Piece, list[list[str]]]] = []
        """Each with the paths that it turns up in, for each sample."""

    def run(self) -> list[Rule]:
        rules: list[Rule] = []
        known = 0
        for fields in FieldSearch(self._dataset, self._indices, self._has_time).rounds():
            if len(fields) == known:
                continue
            for field in fields[known:]:
                if self._has_time():
                    self._add(field)
            known, had_rules = len(fields), bool(rules)
            rules = max(self._choose(), rules, key=self._files_explained)
            if had_rules:  # One round more finds a second file whose name lies deeper.
                break
            if rules:
                self._deadline = min(self._deadline, time.thread_time() + _SECONDS_AFTER_SUCCESS)
        return rules

    def _files_explained(self, rules: list[Rule]) -> int:
        named = (paths_by(rule, self._dataset, self._indices, self._mounts) for rule in rules)
        return len({path for paths in named for path in paths if path in self._opened})

    def _has_time(self, grace: float = 0.0) -> bool:
        return time.thread_time() < self._deadline + grace

    def _add(self, field: Field) -> None:
        for piece in _pieces_of(field, spellings(_first(field), self._widths, self._mounts)):
            self._pieces.append(piece)
            if not piece.is_constant and (matches := self._matches(piece)):
                self._anchors.append((piece, matches))

    def _matches(self, piece: _Piece) -> list[list[str]] | None:
        allowed_misses = (1 - ENOUGH) * sum(map(bool, piece.cores))
        matches = []
        for sample, core in enumerate(piece.cores):
            places = islice(piece.places(sample, self._text), 2 * MOST_RULES)
            matches.append(list(dict.fromkeys(map(self._path_at, places))))
            allowed_misses -= bool(core) and not matches[-1]
            if allowed_misses < 0:
                return None
        return matches

    def _path_at(self, at: int) -> str:
        return self._text[self._text.rfind("\0", 0, at) + 1 : self._text.find("\0", at)]

    def _choose(self) -> list[Rule]:
        """The fewest rules that explain the most. An id goes before an index that equals it so far."""
        candidates: list[tuple[Rule, set[str]]] = []
        in_order: list[tuple[Rule, set[str]]] = []
        settled: set[str] = set()
        for anchor, matches in sorted(self._anchors, key=lambda each: _doubt(*each)):
            for rule in self._drafts(anchor, matches, settled):
                named = paths_by(rule, self._dataset, self._indices, self._mounts)
                paths = [path for path, expected in zip(named, matches) if path or expected]
                hits = [path for path in paths if path and path in self._opened]
                # Samples that share a few large files gain nothing from announcing those.
                if len(hits) >= ENOUGH * len(paths) and 4 * len(set(hits)) >= len(hits):
                    candidates.append((rule, set(hits)))
                    if len(set(hits)) >= FEWEST_FILES and is_in_order(named, self._opened):
                        in_order.append(candidates[-1])
                    if len(hits) == len(paths) >= FEWEST_FILES:
                        settled.update(hits)
        chosen: list[tuple[Rule, set[str]]] = []
        explained: set[str] = set()
        for rule, found in sorted(in_order or candidates, key=lambda each: -len(each[1])):
            if len(found - explained) >= max(FEWEST_FILES, ENOUGH * len(found)):
                explained |= found
                chosen.append((rule, found))
        chosen.sort(key=lambda each: min(self._opened[path] for path in each[1]))
        return [rule for rule, _ in chosen[:MOST_RULES]]

    def _drafts(self, anchor: _Piece, matches: list[list[str]], settled: set[str]) -> Iterator[Rule]:
        probes = [sample for sample, paths in enumerate(matches) if not settled.issuperset(paths)]
        if not probes:
            return
        folders = _pieces_of(anchor.field, folder_spellings(_first(anchor.field), self._widths), True)
        texts = ["\0".join(paths) for paths in matches]
        for sample in sorted(probes, key=lambda sample: len(matches[sample]))[:_PROBES]:
            for path in matches[sample]:
                if path in settled or not self._has_time(grace=_SECONDS_AFTER_SUCCESS):
                    continue
                own = [(anchor, at) for at in anchor.places(sample, path)]
                others = [
                    (piece, at)
                    for piece in (*self._pieces, *folders)
                    for at in piece.places(sample, path)
                    if piece.varies_there(sample, path, at, texts)
                ]
                yield _cut(path, sample, others)
                if path not in settled:
                    yield _cut(path, sample, own[-1:])


def _doubt(anchor: _Piece, matches: list[list[str]]) -> tuple[bool, int]:
    return anchor.field.is_index, -len({core for core, paths in zip(anchor.cores, matches) if paths})


def _pieces_of(field: Field, ways: Iterable[Spelling], is_folder: bool = False) -> list[_Piece]:
    distinct: dict[tuple[Any, ...], Field] = {}
    for spelled in map(field.then, ways):
        distinct.setdefault(tuple(spelled.values), spelled)
    return [_Piece(field, spelled, is_folder) for spelled in distinct.values() if any(spelled.values)]


def _cut(path: str, sample: int, places: list[tuple[_Piece, int]]) -> Rule:
    """Those that explain the most of the path get their place first."""
    free = [True] * len(path)

    def span(piece: _Piece, at: int) -> tuple[int, int]:
        text, start, stop = piece.texts[sample], at, at + len(piece.cores[sample])
        shift = piece.head - at
        while start > max(0, -shift) and free[start - 1] and path[start - 1] == text[start - 1 + shift]:
            start -= 1
        while stop < min(len(path), len(text) - shift) and free[stop] and path[stop] == text[stop + shift]:
            stop += 1
        return start, stop

    def rank(place: tuple[_Piece, int]) -> tuple[bool, bool, int]:
        start, stop = span(*place)
        return place[0].is_constant, place[0].field.is_index, start - stop

    slots = []
    for piece, at in sorted(places, key=rank):
        if all(free[at : at + len(piece.cores[sample])]):
            (start, stop), text, shift = span(piece, at), piece.texts[sample], piece.head - at
            free[start:stop] = [False] * (stop - start)
            slots.append((start, stop, _Slot(piece.get, text[: start + shift], text[stop + shift :])))
    parts: list[str | _Slot] = []
    end = 0
    for start, stop, slot in sorted(slots, key=lambda each: each[0]):
        parts += [path[end:start], slot]
        end = stop
    return Rule(tuple(part for part in (*parts, path[end:]) if part))


def _first(field: Field) -> str | int:
    value: str | int = next(value for value in field.values if value is not None)
    return value


def _shared_words(texts: list[str]) -> int:
    """The length of what all begin with, up to the end of a separator."""
    shared = os.path.commonprefix(texts)  # noqa: RUF071 (by character, on purpose)
    return next((end for end in range(len(shared), 0, -1) if not shared[end - 1].isalnum()), 0)


def _is_one_word(left: str, right: str) -> bool:
    return bool(left and right) and ((left + right).isdigit() or (left + right).isalpha())
