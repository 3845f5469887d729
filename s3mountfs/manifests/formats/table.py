"""Lines of cells: CSV with a header, or columns by number, such as ImageNet's `path label`."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from statistics import mode
from typing import NamedTuple

from s3mountfs.manifests.documents.cells import SPACE, Cells, cut, extension, parse_row, runs_past_a_name
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.keys import columns_of, plain
from s3mountfs.manifests.options import SEPARATORS, ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import NoFileField, Record, may_name_files, read_records
from s3mountfs.manifests.rows.names import FIRST_NAMES

DELIMITERS = ",;\t|"
_is_blank = re.compile(r"[\s\ufeff,;|]*+(sep=.\s*)?").fullmatch
is_comment = re.compile(r"[\s\ufeff]*+#(\s|\Z)").match
_NAME_OF = {each: name for name, each in SEPARATORS.items()}


class Header(NamedTuple):
    lines_above: int
    separator: str
    names: list[str]


class _Column(NamedTuple):
    position: int
    field: str
    takes_the_rest: bool
    is_label: bool


def read(document: Document, context: Context) -> Rows:
    table = _Table(document, context)
    separator = None if table.header else _NAME_OF[table.separator]
    return read_records(document, context, table.records, [dict.fromkeys(table.names)], separator)


def find_header(document: Document, options: ManifestOptions) -> Header | None:
    """The first line that has a column which is selected by its name, or is well known."""
    given = {plain(field) for field in [*options.fields, options.label] if field and not columns_of(field)}
    if options.fields and not given and len(options.locations) == 1:
        return None
    # numpy writes its header as a comment, so those are tried last.
    for number, text in sorted(enumerate(document.first_lines), key=lambda each: bool(is_comment(each[1]))):
        line = text.partition("#")[2] if is_comment(text) else text
        separators = sorted(DELIMITERS, key=line.count, reverse=True)
        if given and not any(each in line for each in DELIMITERS):
            separators.append(SPACE)
        for separator in [SEPARATORS[options.separator]] if options.separator else separators:
            names = _trimmed(cut(line, separator).cells)
            is_prose = separator == SPACE and line != text and not given <= set(map(plain, names))
            if not is_prose and any(
                plain(name) in given or (re.fullmatch(r"[\w -]+", name) and may_name_files(name, ()))
                for name in dict.fromkeys(names)
            ):
                return Header(number, separator, names)
    return None


def _trimmed(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


class _Table:
    def __init__(self, document: Document, context: Context) -> None:
        self._document, self._options, self._notes = document, context.options, context.notes
        self.header = header = find_header(document, self._options)
        if header and not all(map(_is_blank, document.first_lines[: header.lines_above])):
            context.notes.append(f"The lines above line {header.lines_above + 1} are taken as a title.")
        lines = [line[:4096] for line in islice(filter(self._is_row, self._lines()), FIRST_NAMES)]
        document.line = header.lines_above + 1 if header else 0
        self._columns = self._find_columns(lines)
        parts = {field for key in self._options.selection for field in key.fields[:-1]}
        places = [(each.field in parts, each.position) for each in self._columns if not each.is_label]
        self._first = min(places, default=(False, 0))[1]
        """The place of the first column that holds a file's name, or its end."""
        given = header.separator if header else SEPARATORS.get(self._options.separator or "")
        self.separator = given or self._find_separator(lines)
        rows = [cut(line, self.separator) for line in lines]
        widths = [len(row.cells) for row in rows] or [0]
        self.names = header.names if header else [str(each + 1) for each in range(mode(widths))]
        self._width = len(self.names)
        self._is_ragged = len(set(widths)) > 1
        self._has_pairs = 2 * sum(map(self._has_second_name, rows)) > len(rows)
        self._spans_words = self.separator == SPACE and 2 * sum(map(self._has_a_name, rows)) > len(rows)

    def records(self) -> Iterator[Record]:
        lines, header, separator = self._lines(), self.header, self.separator
        headings = set(header.names) if header else set()
        taken_back: list[str] = []
        while line := taken_back.pop() if taken_back else next(lines, ""):
            if (line[0].isalnum() and line[0] != "s") or self._is_row(line):
                line = line.lstrip("\ufeff")
                row = self._with_quotes(line, lines, taken_back) if '"' in line else cut(line, separator)
                if row.cells[0].removeprefix("# ").strip() not in headings or not self._is_header_again(row):
                    yield self._record(row)
            elif self._first and self._has_a_name(cut(line, separator)) and separator != SPACE:
                self._note_named_comment()

    def _note_named_comment(self) -> None:
        note = "Lines that start with # are left out, though some name files. To keep one, quote its cell."
        if note not in self._notes:
            self._notes.append(note)

    def _is_header_again(self, row: Cells) -> bool:
        """As where files were concatenated."""
        names = _trimmed([row.cells[0].removeprefix("# "), *row.cells[1:]])
        if names != self.names and sorted(names) == sorted(self.names):
            raise ParseError("the header comes again, in another order. Give each table its own --manifest.")
        return names == self.names

    def _lines(self) -> Iterator[str]:
        return islice(self._document.lines(), self.header.lines_above + 1 if self.header else 0, None)

    def _is_row(self, line: str) -> bool:
        is_remark = is_comment(line) and not (self.header and self.header.separator in line)
        return not is_remark and not _is_blank(line)

    def _find_columns(self, lines: list[str]) -> list[_Column]:
        fields, label = self._options.fields, self._options.label
        names = self.header.names if self.header else []
        numbered = [field for field in dict.fromkeys([*fields, label]) if field and columns_of(field)]
        if not self.header and lines and not set(numbered).intersection(fields):
            separator = SEPARATORS.get(self._options.separator or "") or max(DELIMITERS, key=lines[0].count)
            cells = ", ".join(quoted(cell.strip()) for cell in cut(lines[0], separator).cells[:20])
            raise NoFileField(
                "no column is known to name files. Give --manifest-key its name, or its number "
                f"counted from 1. The first row has these: {cells}."
            )
        columns = [
            _Column(span.start, field, span.stop is None, field not in fields)
            for field in numbered
            if (span := columns_of(field))
        ]
        for position, name in enumerate(names):
            is_name = may_name_files(name, [field for field in fields if field not in numbered])
            if is_name or (label and label not in numbered and plain(name) == plain(label)):
                if list(map(plain, names)).count(plain(name)) > 1:
                    raise ParseError(f"the header repeats the column {quoted(name)}. Give each its own name.")
                columns.append(_Column(position, name, False, not is_name))
        return sorted(columns)

    def _find_separator(self, lines: list[str]) -> str:
        """Of those in most lines, the one that leaves a file's name in the key's column, or the least."""

        def merit(separator: str) -> tuple[object, ...]:
            rows = [row for line in lines if len((row := cut(line, separator)).cells) > self._first]
            names = sum(map(self._has_a_name, rows)) * 2 // len(lines)
            length = sum(len(row.text(self._first, self._first + 1)) for row in rows)
            is_space = separator == SPACE
            return bool(names), len(rows), separator == "\t", names and not is_space, -length, not is_space

        common = [each for each in _NAME_OF if 2 * sum(each in x.strip() for x in lines) >= len(lines) > 0]
        return max(common, key=merit, default="\t")

    def _has_a_name(self, row: Cells) -> bool:
        name = row.text(self._first, row.end_of_name(self._first)) if len(row.cells) > self._first else ""
        return bool(extension(name)) and not runs_past_a_name(name)

    def _has_second_name(self, row: Cells) -> bool:
        """Right after the first, and with the same extension."""
        pair = row.cells[row.end_of_name(self._first) - 1 :][:2]
        return len(pair) == 2 and extension(pair[0]) == extension(pair[1]) != ""

    def _with_quotes(self, line: str, lines: Iterator[str], taken_back: list[str]) -> Cells:
        """A quoted cell may span lines, but by default it takes in none that looks like a row of its own."""
        separator, format_name = self.separator, self._options.format
        if format_name == "csv" and separator != SPACE:
            return Cells(line, separator, parse_row(chain([line], lines), separator))
        row = cut(line, separator, ignoring_quotes=separator == "\t" and line.count("\t") + 1 == self._width)
        if line.count('"') % 2 == 0 or format_name == "columns" or not row.leaves_a_quote_open():
            return row
        following = next(lines, "")
        if separator == SPACE or self._is_like(row, following) or not (following or separator in ",;"):
            taken_back.append(following)
            return row

        def no_row(later: str) -> str:
            if self._is_like(row, later):
                raise ParseError(
                    "this looks like a row, but is within a quote that began above. Give --manifest-format "
                    "columns if each line is one row, or --manifest-format csv if cells span lines."
                )
            return later

        return Cells(line, separator, parse_row(chain([line, following], map(no_row, lines)), separator))

    def _is_like(self, row: Cells, line: str) -> bool:
        cells = cut(line, self.separator, ignoring_quotes=True).cells
        if min(len(cells), len(row.cells)) <= max(self._first, 1 if self._width > 1 else 0):
            return False
        own, other = row.cells[self._first].strip(), cells[self._first].strip()
        if extension(own):
            return bool(extension(other)) and not runs_past_a_name(other)
        is_id = any(map(str.isdigit, other)) and " " not in other
        return len(cells) >= self._width and (is_id or self.separator in "\t|")

    def _record(self, row: Cells) -> Record:
        cells, record = row.cells, {}
        width, shift, stop, is_label = len(cells), 0, 0, False
        if self.header and self._options.url_keys:
            record = dict(zip(self.names, chain(map(str.strip, cells), [""] * self._width), strict=False))
        for position, field, takes_the_rest, is_label in self._columns:
            if (start := position + shift) >= width:
                break
            stop = width if takes_the_rest else start + 1
            if self._spans_words and position >= self._first and not (is_label or takes_the_rest):
                stop = row.end_of_name(start)
                shift = stop - position - 1
            record[field] = cells[start].strip() if stop == start + 1 else row.text(start, stop)
        if width - shift != self._width or (stop < width and is_label and not self.header):
            self._check_width(row, shift, stop)
        return record

    def _check_width(self, row: Cells, shift: int, stop: int) -> None:
        """Refuses a row of which a part would be lost unnoticed. `stop` is the end of what was taken."""
        last, width = self._columns[-1], len(row.cells) - shift
        if self.header and "".join(row.cells[self._width + shift :]).strip():
            raise ParseError(
                f"the row has {width} cells and the header has {self._width}. "
                f"Quote values that hold {row.separator!r}."
            )
        if not stop and (extension(row.line.strip()) or runs_past_a_name(row.line)):
            raise ParseError("the row has too few columns. Check --manifest-key and --manifest-separator.")
        if self._spans_words and not self._has_pairs and self._has_second_name(row):
            raise ParseError("it is unclear where the name ends. Put it in quotes.")
        if self._options.separator:
            return
        is_short = self.header and row.separator == SPACE and width < self._width
        if is_short and any(each.is_label and each.position < width for each in self._columns):
            raise ParseError(
                "the row has too few cells, and spaces don't show which is empty. "
                "If it is the last, give --manifest-separator space."
            )
        if row.separator != SPACE and width == 2 * self._width - 1 > 1 and self._first < self._width:
            own, other = (extension(row.cells[self._first + at].strip()) for at in (0, self._width - 1))
            if own and own == other and not self._has_pairs:
                raise ParseError(
                    "two rows seem to share this line. Break it, or give --manifest-separator if it is one."
                )
        if self.header or not stop or not "".join(row.cells[stop:]).strip():
            return
        if last.is_label and (row.separator == SPACE or self._is_ragged or width > self._width):
            name = _NAME_OF[row.separator]
            raise ParseError(
                f"more follows the label {quoted(row.text(stop - 1, stop))}. For other columns, give "
                f"--manifest-separator {name}. For more of the label, give --manifest-label {last.field}-, "
                f"and for more labels add --manifest-label-separator {name} to that."
            )
