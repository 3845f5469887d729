"""CSV with a header, as programs and spreadsheets save it."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from s3mountfs.manifests import limits
from s3mountfs.manifests.context import Context, Rows
from s3mountfs.manifests.document import Document, Flaw, quoted
from s3mountfs.manifests.fields import Record, given_keys, may_name_files, plain, read_records
from s3mountfs.manifests.options import ManifestOptions

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20


def recognise(document: Document, options: ManifestOptions) -> bool:
    if _find_header(document, options):
        return True
    # Without a known field, tell a table from a list of names. Read as a list, it would invent files.
    lines = [line for line in _first_lines(document) if line.strip()]
    if not lines or "\0" in document.head:
        return False
    is_wordy = not re.search(r"[./\\]", lines[0])
    delimiter = _likeliest_delimiter(lines[0])
    if document.name.lower().endswith((".csv", ".tsv")):
        return is_wordy or delimiter in lines[0]
    return (is_wordy or delimiter == "\t") and all(delimiter in line for line in lines[:3])


def read(document: Document, context: Context) -> Rows:
    lines = _first_lines(document)
    start = next((number for number, line in enumerate(lines) if line.strip()), 0)
    skipped, delimiter = _find_header(document, context.options) or (
        start,
        _likeliest_delimiter(lines[start]),
    )
    if any(line.strip(f"{_DELIMITERS} \r\n") and not line.startswith("sep=") for line in lines[:skipped]):
        context.notes.append(f"Its header is on line {skipped + 1}. The lines above are taken as a title.")
    records = partial(_records, document, context.options, skipped, delimiter)
    return read_records(document, context, records, typed=True)


def parse_cells(lines: Iterable[str], delimiter: str = ",") -> Iterator[list[str]]:
    csv.field_size_limit(limits.MAX_LINE)
    try:
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    except csv.Error as error:
        raise Flaw(f"this is not valid CSV: {error}. Look for a stray quote here or above.") from None


def _records(document: Document, options: ManifestOptions, skipped: int, delimiter: str) -> Iterator[Record]:
    rows = parse_cells(islice(document.lines(), skipped, None), delimiter)
    header = [cell.strip() for cell in next(rows, [])]
    while header and not header[-1]:
        header.pop()
    selected = [name for name in header if may_name_files(name, options)]
    if len(set(map(plain, selected))) < len(selected):
        raise Flaw(f"the header repeats one of the columns {quoted(selected)}. Give each its own name.")
    width = len(header)
    for cells in rows:
        if not "".join(cells).strip():
            continue
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            raise Flaw(
                f"the row has {len(cells)} cells and the header has {width}. "
                f"Give every column a cell, and quote values that hold {delimiter!r}."
            )
        record = dict(zip(header, cells, strict=False))
        for name in selected:
            record[name] = record[name].strip()
        if selected and record[selected[0]].lstrip("\ufeff") == selected[0]:
            continue  # The header again, where files were concatenated.
        yield record


def _first_lines(document: Document) -> list[str]:
    with document.open_text() as text:
        return [text.readline(limits.MAX_LINE) for _ in range(_TITLE_LINES)]


def _find_header(document: Document, options: ManifestOptions) -> tuple[int, str] | None:
    """How many lines come before the first one that has a selected column, and its delimiter."""
    given = set(map(plain, given_keys(options)))
    for number, line in enumerate(_first_lines(document)):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            with suppress(Flaw):
                for cell in next(parse_cells([line], delimiter), []):
                    is_word = plain(cell) in given or re.fullmatch(r"[\w -]+", cell.strip())
                    if is_word and may_name_files(cell, options):
                        return number, delimiter
    return None


def _likeliest_delimiter(line: str) -> str:
    return max(_DELIMITERS, key=line.count)
