"""--manifest-label: each file shows as <label>/<name>."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from xxhash import xxh3_64_hexdigest

from s3mountfs.manifests.catalog.builder import check_count, scratch_database
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.paths import Named, PathMapper, why_unshowable
from s3mountfs.manifests.rows.names import extension
from s3mountfs.model import ObjectRef, split

# A % is escaped only where it could pass for one of these escapes, so different labels stay different.
_ESCAPED = re.compile(r"[/\0]|\A\.(?=\.?\Z)|%(?=2F|00|2E|25)")
_BATCH = 900
"""Values in one INSERT, within SQLite's oldest limit."""
_LONGEST_STEM = 216
"""Bytes. That leaves room for a digest and an extension."""


def folders_of(value: object) -> list[str]:
    """The folder for each label in a field. Null, NaN and the empty string are no label."""
    if isinstance(value, str):
        return [folder] if (folder := _folder_of(value)) else []
    if isinstance(value, list):
        return [folder for item in value for folder in folders_of(item)]
    if isinstance(value, dict | bytes):
        raise ParseError(f"the label {quoted(value)} is not text or a number. Check --manifest-label.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return []
    if isinstance(value, float) and value.is_integer():  # pandas makes these of a column with a gap.
        value = int(value)
    return folders_of(json.dumps(value) if isinstance(value, bool) else str(value))


@lru_cache(maxsize=32_768)
def _folder_of(label: str) -> str:
    text = label.strip()
    folder = _ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", text)
    if folder and why_unshowable(folder):
        raise ParseError(f"the label {quoted(text)} is over 255 bytes, or not UTF-8. Check --manifest-label.")
    return folder


def labelled(files: list[Named], folders: list[str], mapper: PathMapper) -> list[Named]:
    return [
        Named(f"{folder}/{name}", mapper.ref_of(named))
        for named in files
        if (name := named.path.rpartition("/")[2])
        for folder in folders
    ]


class DistinctNames:
    """Holds labelled files on disk until all are known, and then tells apart those that share a path."""

    def __init__(self, mapper: PathMapper) -> None:
        self._mapper = mapper
        self._database = scratch_database()
        self._database.execute("CREATE TABLE files (path TEXT, bucket TEXT, key TEXT)")
        self._batch: list[str] = []
        self._count = 0

    def add_row(self, row: Sequence[Named]) -> None:
        for named in row:
            self._batch += (named.path, *self._mapper.ref_of(named))
            if len(self._batch) >= _BATCH:
                self._flush()

    def files(self) -> Iterator[tuple[Named, bool]]:
        """In the order of the rows, each with whether it was renamed."""
        self._flush()
        self._database.executescript(
            "CREATE TABLE clashes (path TEXT PRIMARY KEY);"
            "INSERT INTO clashes SELECT path FROM files GROUP BY path "
            "HAVING min(key) < max(key) OR min(bucket) < max(bucket)"
        )
        query = "SELECT path, bucket, key, path IN (SELECT path FROM clashes) FROM files ORDER BY rowid"
        for path, bucket, key, clashes in self._database.execute(query):
            ref = ObjectRef(bucket, key)
            yield Named(_with_digest(path, ref) if clashes else path, ref), bool(clashes)

    def close(self) -> None:
        self._database.close()

    def _flush(self) -> None:
        if rows := len(self._batch) // 3:
            self._count += rows
            check_count(self._count)
            self._database.execute("INSERT INTO files VALUES " + ",".join(["(?,?,?)"] * rows), self._batch)
        self._batch = []


def _with_digest(path: str, ref: ObjectRef) -> str:
    """From the object's key, so that a name does not depend on the order of the rows."""
    folder, name = split(path)
    ending = extension(name)
    stem = name.removesuffix(ending).encode()[:_LONGEST_STEM].decode(errors="ignore")
    return f"{folder}/{stem}~{xxh3_64_hexdigest('/'.join(ref).encode())}{ending}"
