"""--manifest-label: each file shows as <label>/<name>."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice

from xxhash import xxh3_64_hexdigest

from s3mountfs.errors import ManifestError
from s3mountfs.manifests.catalog.builder import check_count, scratch_database
from s3mountfs.manifests.documents.cells import extension
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import LABEL_SEPARATORS
from s3mountfs.manifests.paths import Named, why_unshowable
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.model import ObjectRef

# A % is escaped only where it could pass for one of these escapes, so different labels stay different.
_ESCAPED = re.compile(r"[/\0]|\A\.(?=\.?\Z)|%(?=2F|00|2E|25)")
_SEVERAL = re.compile(r".*?([|;\t]).*|\d+([, ])[\d, ]+|\[[^,]*(,).*\]", re.DOTALL)
_ITEM = re.compile(r"""([\d.]++)|'([^']*+)'|"([^"]*+)\"""")
_is_printed_list = re.compile(rf"[\[(]\s*+(?:(?:{_ITEM.pattern}),?\s*+)*+[\])]").fullmatch
"""As pandas writes a list, a tuple or an array."""
_is_number = re.compile(r"[0-9]{1,30}(\.[0-9]+)?([eE][+-][0-9]{1,2})?").fullmatch
"""pandas writes 3.0 in a column that has a gap, and numpy 3.0e+00."""
_BATCH = 240
"""Rows in one INSERT, within SQLite's oldest limit."""
_LONGEST_STEM = 216
"""Bytes. That leaves room for a digest and an extension."""
_MOST_COMPARED = 100_000


def folders_of(value: object, separator: str | None) -> Sequence[str]:
    """The folder for each label in a field. Null, NaN and the empty string are no label."""
    if isinstance(value, str):
        return _folders_in(value, separator)
    if isinstance(value, list):
        return [folder for item in value for folder in folders_of(item, separator)]
    if isinstance(value, dict | bytes):
        raise ParseError(f"the label is {quoted(value)}, and not text or a number. Check --manifest-label.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return []
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _folders_in(json.dumps(value) if isinstance(value, bool) else str(value), separator)


@lru_cache(maxsize=32_768)
def _folders_in(cell: str, separator: str | None) -> Sequence[str]:
    if separator is None and (name := _separator_in(cell.strip())):
        raise ParseError(
            f"{quoted(cell)} seems to hold several labels. Give --manifest-label-separator {name} "
            "to split it, or --manifest-label-separator none if it is one."
        )
    between = LABEL_SEPARATORS[separator or "none"]
    if between and _is_printed_list(cell):
        labels = list(map("".join, _ITEM.findall(cell)))
    elif between and re.fullmatch(r"\[.*\]", cell):
        labels = [label.strip(" []'\"") for label in cell.split(between)]
    else:
        labels = cell.split(between) if between else [cell]
    labels = list(filter(None, map(str.strip, labels)))
    folders = [_ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", label) for label in labels]
    if any(map(why_unshowable, folders)):
        raise ParseError(f"the label {quoted(cell)} is over 255 bytes, or not UTF-8. Check --manifest-label.")
    return folders


def _separator_in(cell: str) -> str | None:
    """Its name, if the cell looks like several labels."""
    if _is_printed_list(cell):
        return "comma" if "," in cell else "space"
    several = _SEVERAL.fullmatch(cell)
    return several and next(name for name, each in LABEL_SEPARATORS.items() if each in several.groups())


def labelled(named: Named, folders: Sequence[str], context: Context) -> list[Named]:
    name, ref = named.path.rpartition("/")[2], context.mapper.ref_of(named)
    return [Named(f"{_padded(folder, context.label_width)}/{name}", ref) for folder in folders if name]


def _padded(folder: str, width: int) -> str:
    if not (width and _is_number(folder)):
        return folder
    return (folder if folder.isdigit() else f"{float(folder):.0f}").zfill(width)


class LabelledFiles:
    """Holds them on disk until all are known. Then it pads numbers, and tells apart files of one path."""

    def __init__(self, context: Context, rows: Rows) -> None:
        self._context = context
        self._database = scratch_database()
        self._database.execute("CREATE TABLE files (label TEXT, name TEXT, bucket TEXT, key TEXT)")
        self._database.execute("CREATE TABLE labels (label TEXT)")  # Spares each check a scan of the files.
        self._rows = rows

    def width(self) -> int:
        """Of the longest whole number. 0 if other numbers show that these are no class numbers."""
        self._take_rows()
        width = 0
        for label in filter(_is_number, self._labels()):
            if not float(label).is_integer():
                return 0
            width = max(width, len(_padded(label, 1)))
        return width

    def files(self) -> Iterator[Named]:
        """In the order of the rows."""
        if width := self.width():
            self._database.create_function("padded", 2, lru_cache(32_768)(_padded))
            for table in ("files", "labels"):
                self._database.execute(f"UPDATE {table} SET label = padded(label, ?)", (width,))
        if any(map(_is_number, self._labels())):
            self._warn_of_other_numbers()
        self._refuse_one_hot_labels()
        if self._context.options.label_separator is None:
            self._warn_of_joined_labels()
        self._database.executescript(
            "CREATE TABLE clashes (path TEXT PRIMARY KEY);"
            "INSERT INTO clashes SELECT label || '/' || name FROM files GROUP BY 1 "
            "HAVING min(key) < max(key) OR min(bucket) < max(bucket)"
        )
        query = "SELECT *, label || '/' || name IN (SELECT path FROM clashes) FROM files ORDER BY rowid"
        for label, name, bucket, key, clashes in self._database.execute(query):
            ref = ObjectRef(bucket, key)
            path = f"{label}/{_with_digest(name, ref) if clashes else name}"
            if clashes:
                self._context.tally("Files renamed, as they share a label and a name", quoted(path))
            yield Named(path, ref)

    def close(self) -> None:
        self._database.close()

    def _labels(self) -> Iterator[str]:
        return (label for (label,) in self._database.execute("SELECT DISTINCT label FROM labels ORDER BY 1"))

    def _refuse_one_hot_labels(self) -> None:
        """Read as a list of labels, [1, 0, 0] would put every file into the class 0."""
        per_file = "SELECT max(label = '0') AS has_zero FROM files GROUP BY bucket, key"
        query = f"SELECT count(*), min(has_zero) FROM ({per_file})"
        if list(islice(self._labels(), 3)) == ["0", "1"]:
            files, all_have_zero = self._database.execute(query).fetchone()
            if files > 1 and all_have_zero:
                raise ManifestError(
                    "Every file has the label 0, and some also 1, so the labels seem to be one-hot. "
                    "Give --manifest-label a field with each class's name or number."
                )

    def _warn_of_other_numbers(self) -> None:
        for index, label in enumerate(self._labels()):
            if not _is_number(label) or float(label) != index:
                self._context.notes.append(
                    f"Warning: the labels are not the numbers from 0 up, so ImageFolder gives "
                    f"{quoted(label)} the class number {index}."
                )
                return

    def _warn_of_joined_labels(self) -> None:
        labels = dict.fromkeys(islice(self._labels(), _MOST_COMPARED))
        for label in labels:
            parts = re.split(r", *| +", label)
            if len(parts) > 1 and all(part in labels for part in parts):
                self._context.notes.append(
                    f"Warning: {quoted(label)} is one folder. If it holds several labels, "
                    f"give --manifest-label-separator {'comma' if ',' in label else 'space'}."
                )
                return

    def _take_rows(self) -> None:
        ref_of, count = self._context.mapper.ref_of, 0
        files = ((*named.path.split("/"), *ref_of(named)) for row in self._rows for named in row)
        while batch := list(islice(files, _BATCH)):
            check_count(count := count + len(batch))
            places = ",".join(["(?,?,?,?)"] * len(batch))
            self._database.execute(f"INSERT INTO files VALUES {places}", list(chain.from_iterable(batch)))
        self._database.execute("INSERT INTO labels SELECT DISTINCT label FROM files")


def _with_digest(name: str, ref: ObjectRef) -> str:
    """From the object's key, so that a name does not depend on the order of the rows."""
    ending = extension(name.lower()) and name[name.rindex(".") :]
    stem = name.removesuffix(ending).encode()[:_LONGEST_STEM].decode(errors="ignore")
    return f"{stem}~{xxh3_64_hexdigest('/'.join(ref).encode())}{ending}"
