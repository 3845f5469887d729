"""Cuts lines into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from s3mountfs.manifests import limits
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError
from s3mountfs.model import MIB

SPACE = " "
"""As a separator, any run of white space."""
has_separator = re.compile(r"[ \t,;|]").search
_WORD = re.compile(r'"[^"]*"(?!\S)|\S+')
_FIRST_LINES = 20


class Cells(NamedTuple):
    line: str
    separator: str
    cells: list[str]

    def text(self, start: int, stop: int) -> str:
        """Of neighbouring cells, with what stands between them."""
        if stop == start + 1:
            return self.cells[start].strip()
        if self.separator != SPACE:
            return self.separator.join(self.cells[start:stop]).strip()
        words = list(_WORD.finditer(self.line))
        return self.line[words[start].start() : words[stop - 1].end()]


def cut(line: str, separator: str, later_lines: Iterable[str] | None = None) -> Cells:
    """In CSV, a quoted cell may go on in `later_lines`. With other separators a stray quote is just text."""
    if '"' not in line:
        return Cells(line, separator, line.split(None if separator == SPACE else separator))
    if separator == SPACE:
        return Cells(line, separator, [unquoted(word) for word in _WORD.findall(line)])
    if separator in ",;" and later_lines is not None:
        return Cells(line, separator, next(parse_cells(chain([line], later_lines), separator)))
    with suppress(ParseError):
        return Cells(line, separator, next(parse_cells([line], separator)))
    return Cells(line, separator, line.split(separator))


def unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text


def parse_cells(lines: Iterable[str], delimiter: str = ",") -> Iterator[list[str]]:
    csv.field_size_limit(limits.MAX_LINE)
    try:
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    except csv.Error as error:
        raise ParseError(f"this is not valid CSV: {error}. Look for a stray quote here or above.") from None


def first_lines(document: Document) -> list[str]:
    """To find a header in. Lines of absurd length are cut, and end the search."""
    lines: list[str] = []
    with document.open_text() as text:
        while len(lines) < _FIRST_LINES and (line := text.readline(MIB)):
            lines.append(line)
            if len(line) == MIB:
                break
    return lines
