"""Columns that are chosen by number, such as ImageNet's `path label`, or that spaces separate.

The text alone does not say which separator is meant, nor where a name with spaces ends. So the store is
asked which reading exists: once for the separator, and once for each shape of row, which is where in it
the words with an extension stand.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from s3mountfs.manifests.documents.cells import SPACE, Cells, cut, first_lines, has_separator
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import SEPARATORS, ManifestOptions
from s3mountfs.manifests.paths import is_url
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import Record, given_keys, plain, read_records
from s3mountfs.manifests.rows.names import (
    PROBED_NAMES,
    SAMPLED_ROWS,
    NameRule,
    extension,
    found,
    rules_for,
    spread,
)

_NUMBER = re.compile(r"([1-9][0-9]{0,5})(-?)")
_NO_ROW = re.compile(r"\s*(#(\s.*)?|sep=.|[\s,;|]*)\s*", re.DOTALL)
_LONGEST_PLAIN_NAME = 8
"""In words, for a name without an extension."""
_MOST_READINGS = 16
_MOST_QUESTIONS = 200


class _Column(NamedTuple):
    position: int
    field: str
    takes_the_rest: bool
    rule: NameRule | None
    """None for the label."""


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def recognise(document: Document, options: ManifestOptions) -> bool:
    keys = given_keys(options)
    if options.separator or not keys:
        return bool(options.separator)
    first = next((line for line in first_lines(document) if not _NO_ROW.fullmatch(line)), "")
    if any(map(is_number, keys)):
        return not _has_numbers_for_names(first, options)
    is_spaced = SPACE in first.strip() and not re.search(r"[\t,;|]", first)
    return is_spaced and set(map(plain, keys)) <= set(map(plain, first.split()))


def read(document: Document, context: Context) -> Rows:
    if not given_keys(context.options):
        raise ParseError("say which column names the files, as in --manifest-key 1.")
    return read_records(document, context, _Table(document, context).records, hand_written=True)


def _has_numbers_for_names(line: str, options: ManifestOptions) -> bool:
    """Whether the line is a header such as `0,1`, which pandas writes for columns without names."""
    if options.label or any("{}" in key for key in options.keys) or re.search(r"[./\\]", line):
        return False
    cells = [cell.strip(' "\r\n') for cell in re.split(r"[\t,;|]", line)]
    numbers = [int(cell) for cell in cells if re.fullmatch(r"[0-9]{1,6}", cell)]
    counts_up = len(numbers) > 1 and numbers[0] <= 1 and numbers[1] == numbers[0] + 1
    return set(given_keys(options)) <= set(cells) and (counts_up or options.format == "csv")


class _Table:
    def __init__(self, document: Document, context: Context) -> None:
        self._document, self._context, self._options = document, context, context.options
        self._questions = 0
        self._endings: set[str] = set()
        """The extensions of the names that were found."""
        self._lengths: dict[Hashable, int] = {}
        """For each shape of row, how many cells its name takes."""
        lines = [line for line, _ in islice(self._lines(), SAMPLED_ROWS)]
        first = next(self._lines(), ("",))[0]  # This also leaves the blame with that line.
        self._separator = SEPARATORS.get(self._options.separator or "") or self._find_separator(lines)
        header = cut(first, self._separator)
        self._columns = self._columns_in(header)
        self._has_header = self._is_header(header)

    def records(self) -> Iterator[Record]:
        rows = (cut(line, self._separator, later) for line, later in self._lines())
        return map(self._record, islice(rows, self._has_header, None))

    def _lines(self) -> Iterator[tuple[str, Iterator[str]]]:
        """Each with the lines after it."""
        lines = self._document.lines()
        for line in lines:
            line = line.lstrip("\ufeff")
            if not _NO_ROW.fullmatch(line):
                yield line, lines

    def _columns_in(self, header: Cells) -> list[_Column]:
        names, columns = list(map(plain, header.cells)), []
        fields = {key: rules_for(key, self._document, self._context)[0] for key in given_keys(self._options)}
        for field in dict.fromkeys([*fields, *filter(None, [self._options.label])]):
            if number := _NUMBER.fullmatch(field):
                columns.append(_Column(int(number[1]) - 1, field, bool(number[2]), fields.get(field)))
            elif plain(field) in names:
                columns.append(_Column(names.index(plain(field)), field, False, fields.get(field)))
            elif field == self._options.label or len(self._options.locations) == 1:
                raise ParseError(
                    f"no column is called {quoted(field)}. "
                    "Give --manifest-key and --manifest-label a column's number, counted from 1."
                )
        return sorted(columns, key=lambda column: column.position)

    def _find_separator(self, lines: list[str]) -> str:
        text = "\n".join(map(str.strip, lines))
        candidates = [each for each in SEPARATORS.values() if each in text] or ["\t"]
        if len(candidates) == 1:
            return candidates[0]
        rows = spread(lines[1:] or lines, PROBED_NAMES)
        fitting = [each for each in candidates if self._fits(each, lines[0], rows)]
        if (
            not fitting
            and len(everywhere := [each for each in candidates if all(each in line for line in lines)]) == 1
        ):
            return everywhere[
                0
            ]  # What is wrong is then the column or its folder, and the rows will show that.
        if len(fitting) == 2 and SPACE in fitting:  # As in `a.jpg | cat`, where spaces are padding.
            fitting.remove(SPACE)
        if len(fitting) != 1:
            names = " or ".join(name for name, each in SEPARATORS.items() if each in (fitting or candidates))
            key = given_keys(self._options)[0]
            advice = f" With none does it name objects, so check --manifest-key {key}=FOLDER too."
            raise ParseError(
                f"the separator may be {names}. Choose with --manifest-separator.{'' if fitting else advice}"
            )
        return fitting[0]

    def _fits(self, separator: str, first: str, lines: Sequence[str]) -> bool:
        try:
            column = next(each for each in self._columns_in(cut(first, separator)) if each.rule)
        except (ParseError, StopIteration):
            return False
        rows = (cut(line, separator) for line in lines)
        return any(self._found_length(row, column.position, column) for row in rows)

    def _is_header(self, row: Cells) -> bool:
        if not all(is_number(column.field) for column in self._columns):
            return True
        column = next(each for each in self._columns if each.rule)
        if not row.line or re.search(r"[./\\]", row.line) or self._found_length(row, column.position, column):
            return False
        self._context.notes.append(f"Line {self._document.line} names no object, and is taken as a header.")
        return True

    def _record(self, row: Cells) -> Record:
        record: Record = {}
        start, shift, width = 0, 0, len(row.cells)
        for column in self._columns:
            start = column.position + shift
            if start >= width:
                record[column.field] = None
                continue
            if column.takes_the_rest:
                length = width - start
            elif column.rule:
                length = self._length_of_name(row, start, column)
            else:
                length = 1
                self._check_label(row, start, column)
            record[column.field] = row.text(start, start + length)
            shift += length - 1
        if start >= width and all(record[column.field] is None for column in self._columns if column.rule):
            raise ParseError(
                f"{quoted(row.line.strip())} has too few columns. "
                "Check --manifest-key and --manifest-separator."
            )
        return record

    def _check_label(self, row: Cells, start: int, column: _Column) -> None:
        if row.separator != SPACE or start + 1 == len(row.cells) or self._options.separator:
            return
        label = row.cells[start]
        is_closed = label.lstrip("-").isdigit() or f'"{label}"' in row.line
        if not is_closed and all(other.position != column.position + 1 for other in self._columns):
            raise ParseError(
                f"the label may be {quoted(label)} or {quoted(row.text(start, len(row.cells)))}. Give "
                "--manifest-separator space for the first, "
                f"or --manifest-label {column.position + 1}- for the second."
            )

    def _length_of_name(self, row: Cells, start: int, column: _Column) -> int:
        _, dot, ending = row.cells[start].rpartition(".")
        if (
            dot + ending in self._endings and dot and row.line.count(".") == 1
        ):  # Nearly every row is this simple.
            return 1
        if length := self._lengths.get(self._shape(row, start, column)):
            return length
        self._questions += 1
        if length := self._questions <= _MOST_QUESTIONS and self._found_length(row, start, column):
            self._endings.add(extension(row.cells[start + length - 1].strip()))
            self._lengths[self._shape(row, start, column)] = length
            return length
        self._check_missing(row, start)
        return 1

    def _shape(self, row: Cells, start: int, column: _Column) -> Hashable:
        endings = _endings(row, start)
        if known := tuple([each for each in endings if each[1] in self._endings]):
            return column.position, known
        is_clean = not has_separator(row.cells[start].strip())
        return column.position, tuple(endings), len(row.cells) - start, is_clean

    def _found_length(self, row: Cells, start: int, column: _Column) -> int:
        """The number of cells in the longest reading that exists, or 0."""
        room = len(row.cells) - start
        if room < 1 or column.rule is None:
            return 0
        if is_url(row.cells[start].strip()):
            return int(len(row.cells[start].split()) == 1 and len(row.cells) > 1)
        lengths = [room] if column.takes_the_rest else [1]
        if row.separator == SPACE and not column.takes_the_rest:
            lengths = [offset + 1 for offset, _ in _endings(row, start)[:_MOST_READINGS]]
            lengths += range(1, min(room, _LONGEST_PLAIN_NAME) + 1)
        readings = {text: length for length in lengths if (text := row.text(start, start + length))}
        existing = found(list(readings), self._document, self._context, column.rule)
        return max(map(readings.__getitem__, existing), default=0)

    def _check_missing(self, row: Cells, start: int) -> None:
        """An object may be missing, but then its row must leave no doubt about its name."""
        name = row.cells[start].strip()
        if name.endswith('"') and name.count('"') % 2:
            raise ParseError(
                f"{quoted(name)} is no object, and seems to end a cell that began above. Only commas and "
                "semicolons, or a header whose name --manifest-key gives, let a cell span lines."
            )
        is_cut_short = not extension(name) and row.separator != "\t" and _endings(row, start)
        if name and not is_url(name) and (is_cut_short or holds_more_than_a_name(name)):
            raise ParseError(
                f"no object was found for {quoted(row.line.strip())}, so it is unclear where the name ends. "
                "Check --manifest-key N=FOLDER and --manifest-separator, or put the name in quotes."
            )


def holds_more_than_a_name(text: str) -> bool:
    """Whether an extension comes before a separator, and none at the end."""
    return not extension(text) and any(map(extension, re.split(r"[ \t,;|]", text[:4096])))


def _endings(row: Cells, start: int) -> list[tuple[int, str]]:
    """The extensions from a cell on, and how far from it each stands."""
    cells = enumerate(row.cells[start:] if row.separator == SPACE else row.cells[start : start + 2])
    return [(offset, ending) for offset, cell in cells if "." in cell and (ending := extension(cell.strip()))]
