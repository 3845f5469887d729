"""The file that holds a catalog: numbered, compressed blocks in SQLite, and a header with their checksums.

SQLite itself would answer from a damaged page, so it is trusted with nothing but finding a block.
"""

import json
import sqlite3
import tempfile
import threading
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_digest, xxh3_64_intdigest

from s3mountfs.eventloop import WouldBlock, is_on_loop
from s3mountfs.files import PRIVATE, replacing
from s3mountfs.model import MIB
from s3mountfs.threads import DiskThreads, Stalled

VERSION = 2
"""Of the file and all that is in it. Raising it has every manifest parsed again."""
MOST_IN_MEMORY = 256 * MIB
_PATIENCE = 0.5
_HEADER = -1
_CHECKSUM_SIZE = 8


class Damaged(Exception):
    """The file is missing, of another version, or not as it was written."""


class BlockWriter:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path)
        # No journal and no sync: the file takes its final name once complete, and checksums catch the rest.
        self._database.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = {VERSION};"
            "CREATE TABLE blocks (number INTEGER PRIMARY KEY, data BLOB)"
        )
        self._checksums: list[int] = []

    def add(self, data: bytes) -> int:
        number, packed = len(self._checksums), zlib.compress(data, 1)
        self._checksums.append(xxh3_64_intdigest(packed))
        self._database.execute("INSERT INTO blocks VALUES (?, ?)", (number, packed))
        return number

    def finish(self, header: dict[str, Any]) -> None:
        packed = zlib.compress(json.dumps([header, self._checksums]).encode(), 1)
        self._database.execute("INSERT INTO blocks VALUES (?, ?)", (_HEADER, xxh3_64_digest(packed) + packed))
        self._database.commit()

    def close(self) -> None:
        self._database.close()


class BlockReader:
    """Thread-safe. It keeps the file open, so the file's name may go at any time.

    The compressed blocks stay in memory as far as they fit, so that a stalled disk holds up no lookup.
    """

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._in_memory: dict[int, bytes] = {}
        self._thread = DiskThreads("catalog", _PATIENCE)
        try:
            self.file = path.open("rb", buffering=0)
            """Another process can be given this."""
            uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
            self._database = sqlite3.connect(uri, uri=True, check_same_thread=False)
        except (sqlite3.Error, OSError) as error:
            raise Damaged(error) from None
        try:
            self.header, self.checksums = self._read_header()
            room = MOST_IN_MEMORY
            for number in range(len(self.checksums)):
                packed = self._packed(number)
                if (room := room - len(packed)) >= 0:
                    self._in_memory[number] = packed
        except Damaged:
            self.close()
            raise

    def read(self, number: int) -> bytes:
        return zlib.decompress(self._in_memory.get(number) or self._from_disk(number))

    def close(self) -> None:
        with self._lock:
            self._database.close()
            self.file.close()

    def _from_disk(self, number: int) -> bytes:
        if not is_on_loop():
            return self._packed(number)
        try:
            return self._thread.call(partial(self._packed, number))
        except Stalled:
            raise WouldBlock from None

    def _read_header(self) -> tuple[dict[str, Any], list[int]]:
        stored = self._block(_HEADER)
        packed = stored[_CHECKSUM_SIZE:]
        if self._value("PRAGMA user_version") != VERSION or xxh3_64_digest(packed) != stored[:_CHECKSUM_SIZE]:
            raise Damaged("the header is damaged, or of another version")
        header, checksums = json.loads(zlib.decompress(packed))
        return header, checksums

    def _packed(self, number: int) -> bytes:
        packed = self._block(number)
        if xxh3_64_intdigest(packed) != self.checksums[number]:
            raise Damaged(f"block {number} fails its checksum")
        return packed

    def _block(self, number: int) -> bytes:
        data = self._value("SELECT data FROM blocks WHERE number = ?", number)
        if not isinstance(data, bytes):
            raise Damaged(f"block {number} is missing")
        return data

    def _value(self, query: str, *parameters: int) -> object:
        try:
            with self._lock:
                row = self._database.execute(query, parameters).fetchone()
        except (sqlite3.Error, UnicodeDecodeError, MemoryError) as error:
            raise Damaged(error) from None
        return row and row[0]


def write_blocks(
    write: Callable[[Path], object], path: Path | None = None, *, scratch: Path | None = None
) -> BlockReader:
    """Have `write` fill a new file, and verify that before it takes the place of `path`.

    Without a path, the file is a temporary one in `scratch`, which lasts as long as it is open.
    """
    if path is None:
        with tempfile.NamedTemporaryFile(prefix="s3mountfs-", dir=scratch) as file:
            write(Path(file.name))
            return BlockReader(Path(file.name))
    with replacing(path, PRIVATE) as draft:
        write(draft)
        return BlockReader(draft)
