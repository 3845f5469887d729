"""CSV with a header, as programs and spreadsheets save it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest

from s3mountfs.manifests.documents.cells import cut, first_lines, parse_cells
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.formats.columns import holds_more_than_a_name
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import (
    NoFileField,
    Record,
    given_keys,
    may_name_files,
    plain,
    read_records,
)
from s3mountfs.manifests.rows.names import extension

_DELIMITERS = ",;\t|"
_MOST_COLUMNS = 50_000
"""That are searched for a selected one."""


def recognise(document: Document, options: ManifestOptions) -> bool:
    if _find_header(document, options):
        return True
    # Without a known field, tell a table from a list of names. Read as a list, it would invent files.
    lines = [line for line in first_lines(document) if line.strip()]
    if not lines or "\0" in document.head:
        return False
    is_wordy = not re.search(r"[./\\]", lines[0])
    delimiter = _likeliest_delimiter(lines[0])
    if document.name.lower().endswith((".csv", ".tsv")):
        return is_wordy or delimiter in lines[0]
    return (is_wordy or delimiter == "\t") and all(delimiter in line for line in lines[:3])


def read(document: Document, context: Context) -> Rows:
    lines = first_lines(document)
    start = next((number for number, line in enumerate(lines) if line.strip()), None)
    if start is None:
        return iter(())
    header = _find_header(document, context.options)
    skipped, delimiter = header or (start, _likeliest_delimiter(lines[start]))
    if header is None:
        _refuse_a_row_as_header(document, cut(lines[start].strip(), delimiter).cells, start)
    if any(line.strip(f"{_DELIMITERS} \r\n") and not line.startswith("sep=") for line in lines[:skipped]):
        context.notes.append(f"Its header is on line {skipped + 1}. The lines above are taken as a title.")
    records = partial(_records, document, context.options, skipped, delimiter)
    return read_records(document, context, records, hand_written=True)


def _refuse_a_row_as_header(document: Document, cells: list[str], index: int) -> None:
    for number, cell in enumerate(cells, 1):
        if extension(cell.strip()):
            document.line = index + 1
            raise NoFileField(
                f"{quoted(cells)} has no known column. Give its name to --manifest-key. "
                f"If this is a row, give --manifest-key {number}, or add a header line."
            )


def _records(document: Document, options: ManifestOptions, skipped: int, delimiter: str) -> Iterator[Record]:
    rows = parse_cells(islice(document.lines(), skipped, None), delimiter)
    header = [cell.strip() for cell in next(rows, [])]
    while header and not header[-1]:
        header.pop()
    selected = [name for name in header if may_name_files(name, options)]
    labels = [name for name in header if options.label and plain(name) == plain(options.label)]
    for names in (selected, labels):
        if len(set(map(plain, names))) < len(names):
            raise ParseError(
                f"the header repeats one of the columns {quoted(names)}. Give each its own name."
            )
    width = len(header)
    for cells in rows:
        if not "".join(cells).strip():
            continue
        if len(cells) != width and (
            "".join(cells[width:]).strip() or _lacks_its_name(cells, header, selected)
        ):
            raise ParseError(
                f"the row has {len(cells)} cells and the header has {width}. "
                f"Give every column a cell, and quote values that hold {delimiter!r}."
            )
        record = dict(zip_longest(header, cells[:width], fillvalue=""))
        for name in selected:
            record[name] = record[name].strip()
        if selected and record[selected[0]].lstrip("\ufeff") == selected[0]:
            continue  # The header again, where files were concatenated.
        yield record


def _lacks_its_name(cells: list[str], header: list[str], selected: list[str]) -> bool:
    """Programs may leave out a row's last, empty cells. A row with another separator is short too."""
    if len(cells) >= len(header) or not selected:
        return False
    names = [cell for name, cell in zip(header, cells, strict=False) if name in selected]
    return not names or any(holds_more_than_a_name(name.strip()) for name in names)


def _find_header(document: Document, options: ManifestOptions) -> tuple[int, str] | None:
    """How many lines come before the first one that has a selected column, and its delimiter."""
    given = set(map(plain, given_keys(options)))
    for number, line in enumerate(first_lines(document)):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            with suppress(ParseError):
                for cell in dict.fromkeys(next(parse_cells([line], delimiter), [])[:_MOST_COLUMNS]):
                    is_word = plain(cell) in given or re.fullmatch(r"[\w -]+", cell.strip())
                    if is_word and may_name_files(cell, options):
                        return number, delimiter
    return None


def _likeliest_delimiter(line: str) -> str:
    return max(_DELIMITERS, key=line.count)
