"""A bucket's objects at one time, sorted on disk, to write an index from or to compare one with."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Literal

from s3mountfs.errors import ManifestError
from s3mountfs.manifests.catalog.builder import scratch_database
from s3mountfs.manifests.formats.index import Objects
from s3mountfs.model import Version

Change = Literal["added", "changed", "removed", "expired"]


class Snapshot:
    def __init__(self) -> None:
        self._database = scratch_database()
        for table in ("live", "indexed"):
            self._database.execute(f"CREATE TABLE {table} (key BLOB, size, etag, mtime, cold, id)")

    def add(self, objects: Objects) -> None:
        self._insert("live", objects)

    def clear(self) -> None:
        """Undo every `add`."""
        self._database.execute("DELETE FROM live")

    def add_indexed(self, objects: Objects) -> None:
        """What `differences` compares with."""
        self._insert("indexed", objects)

    def objects(self) -> Objects:
        rows = self._database.execute("SELECT * FROM live ORDER BY key")
        for key, size, etag, mtime, cold, version_id in rows:
            yield _text(key), Version(size, etag, mtime, bool(cold), version_id)

    def differences(self) -> Iterable[tuple[Change, str]]:
        """By key. An object that was written again with the same bytes has not changed."""
        query = """
            SELECT key, min(side), max(side)
            FROM (SELECT *, 0 AS side FROM indexed UNION ALL SELECT *, 1 FROM live)
            GROUP BY key
            HAVING min(side) = max(side) OR min(size) != max(size) OR min(etag) != max(etag)
            ORDER BY key
        """
        for key, lowest, highest in self._database.execute(query):
            yield "changed" if lowest != highest else "added" if lowest else "removed", _text(key)

    def expired(self) -> Iterable[tuple[Change, str]]:
        """The indexed versions that were not among those added."""
        query = "SELECT key, id, etag FROM indexed EXCEPT SELECT key, id, etag FROM live ORDER BY key"
        for key, _, _ in self._database.execute(query):
            yield "expired", _text(key)

    def close(self) -> None:
        self._database.close()

    def _insert(self, table: str, objects: Objects) -> None:
        rows = ((key.encode(errors="surrogatepass"), *version) for key, version in objects)
        self._database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)", rows)


@contextmanager
def scratch_snapshot() -> Iterator[Snapshot]:
    try:
        with closing(Snapshot()) as snapshot:
            yield snapshot
    except sqlite3.Error as error:
        raise ManifestError(f"Cannot sort the keys: {error}. Point TMPDIR at a disk with room.") from None


def _text(key: bytes) -> str:
    return key.decode(errors="surrogatepass")
