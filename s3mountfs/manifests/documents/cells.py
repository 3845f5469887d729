"""Cuts lines into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from s3mountfs.manifests import limits
from s3mountfs.manifests.errors import ParseError
from s3mountfs.model import MIB, new_tuple

SPACE = " "
"""As a separator, any run of white space."""
_WORD = re.compile(r'"[^"]*"(?!\S)|\S+')
_IN_QUOTES = r'"(?:[^"]++|"")*+'
_is_quoted = re.compile(f'{_IN_QUOTES}"').fullmatch
_is_extension = lru_cache(re.compile(r"\d{0,7}(?:[a-z][a-z0-9]{0,11}|[A-Z][A-Z0-9]{0,11})").fullmatch)
_DIALECTS = {
    each: csv.reader((), delimiter=each, skipinitialspace=True, strict=True).dialect for each in ",;\t|"
}
csv.field_size_limit(limits.MAX_LINE)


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

    def leaves_a_quote_open(self) -> bool:
        cell = f'(?> *{_IN_QUOTES}"|(?! *")[^{self.separator}]*+)'
        return bool(re.fullmatch(f"(?:{cell}[{self.separator}])*+ *{_IN_QUOTES}", self.line))

    def end_of_name(self, start: int) -> int:
        """Between spaces, a name that is not in quotes runs to the first word with an extension."""
        if self.separator != SPACE or start >= len(self.cells) or f'"{self.cells[start]}"' in self.line:
            return start + 1
        for end in range(start, len(self.cells)):
            if extension(self.cells[end]):
                return end + 1
        return start + 1


def cut(line: str, separator: str, *, ignoring_quotes: bool = False) -> Cells:
    """Quotes that are not as CSV has them are just text."""
    if '"' not in line:
        return new_tuple(Cells, (line, separator, line.split(None if separator == SPACE else separator)))
    if separator != SPACE and not ignoring_quotes:
        try:
            return new_tuple(Cells, (line, separator, next(csv.reader((line,), _DIALECTS[separator]))))
        except csv.Error:
            pass
    cells = _WORD.findall(line) if separator == SPACE else line.split(separator)
    return Cells(line, separator, [unquoted(cell.strip()) for cell in cells])


def unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if _is_quoted(text) else text


def parse_row(lines: Iterable[str], separator: str = ",") -> list[str]:
    """One row of CSV, from as many of the lines as it takes."""
    try:
        return next(csv.reader(_within_limit(lines), _DIALECTS[separator]))
    except csv.Error as error:
        raise ParseError(
            f"this is not valid CSV: {error}. Look for a stray quote here or above. "
            "If each line is one row, give --manifest-format columns."
        ) from None


def _within_limit(lines: Iterable[str]) -> Iterator[str]:
    length = 0
    for count, line in enumerate(lines):
        if (length := length + len(line)) > limits.MAX_LINE:
            raise ParseError(
                f"the row that began {count:,} lines above is longer than the limit of "
                f"{limits.MAX_LINE // MIB} MiB. Look for a stray quote."
            )
        yield line


def extension(name: str) -> str:
    """With its dot, or empty. Neither a number nor a word such as `Smith` is one."""
    _, dot, ending = name.rpartition(".")
    return dot + ending if dot and _is_extension(ending[:21]) else ""


def runs_past_a_name(text: str) -> bool:
    """Whether an extension comes before a separator."""
    return any(map(extension, re.split(r"[ \t,;|]", text[:4096])[:-1]))
