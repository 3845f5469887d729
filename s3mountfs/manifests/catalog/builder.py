"""Turns a stream of rows into a catalog, in memory that does not grow with their number.

Paths go into the blocks of the rows' order as they come. They are also staged, with their folders, in a
scratch database. `sort` reads that back sorted, merges what was named twice, and cuts it into blocks.
"""

import heapq
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from xxhash import xxh3_128

from s3mountfs.errors import ManifestError
from s3mountfs.escaping import escape
from s3mountfs.files import scratch_folder
from s3mountfs.manifests import limits
from s3mountfs.manifests.catalog.blocks import BlockWriter
from s3mountfs.manifests.catalog.reader import (
    BLOCK_ENTRIES,
    COPY_BLOCK_SIZE,
    IS_FOLDER,
    NO_RANK,
    Contents,
    details_of,
    has_content,
    parse_details,
    path_of,
    sort_key,
)
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.paths import OTHER_BUCKETS, Named
from s3mountfs.model import ObjectRef, Source

Notify = Callable[[str], None]
_BATCH = 400
"""Rows in one INSERT. That is faster than one each, and within SQLite's oldest limit on variables."""
_REMEMBERED_FOLDERS = 50_000


def scratch_database() -> sqlite3.Connection:
    """A database in the temporary folder, which sorts on disk and leaves nothing behind. Or in memory."""
    database = sqlite3.connect(":memory:" if scratch_folder() else "")
    if scratch_folder():
        database.execute("PRAGMA temp_store = MEMORY")
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16384; PRAGMA threads = 2"
    )
    return database


def check_count(entries: int) -> None:
    if entries > limits.MAX_ENTRIES:
        raise ManifestError(f"The mount is past the limit of {limits.MAX_ENTRIES:,} entries. Mount in parts.")


@dataclass
class _GrowingCopy:
    document: Document
    size: int = 0
    digest: xxh3_128 = field(default_factory=xxh3_128)
    pending: bytearray = field(default_factory=bytearray)
    blocks: list[int] = field(default_factory=list)


class Builder:
    def __init__(self, path: Path, source: Source, on_folder: Notify = lambda path: None) -> None:
        """`on_folder` is told of each folder that has something in it."""
        self._blocks, self._source, self._on_folder = BlockWriter(path), source, on_folder
        self._displaced: list[tuple[str, str]] = []
        """A heap of the entries of files whose names folders have taken."""
        self._last_displaced = ""
        self._contents = Contents()
        self._unsorted = scratch_database()
        self._unsorted.execute("CREATE TABLE entries (key TEXT, details TEXT)")
        self._batch: list[str] = []
        self._staged = 0
        self._rank = 0
        self._order: list[str] = []
        self._folders = {""}
        self._copies: dict[str, _GrowingCopy] = {}

    def add_row(self, row: Sequence[Named]) -> None:
        for named in row:
            if named.path[-1] == "/":
                self._add_folder(named.path[:-1].rpartition("/")[0])
                self._stage_folder(named.path[:-1])
                continue
            self._add_file(named, self._rank)
            self._rank += 1
            self._order.append(named.path)
            if len(self._order) == BLOCK_ENTRIES:
                self._flush_order()

    def add_extra(self, named: Named) -> None:
        """A file that shows without being one of the dataset's, such as a manifest."""
        self._add_file(named, NO_RANK)

    def write_copy(self, path: str, document: Document, line: bytes) -> None:
        if path not in self._copies:
            self._copies[path] = _GrowingCopy(document)
            self.add_extra(Named(path))
        copy = self._copies[path]
        if copy.document is not document:
            raise ParseError(
                f"another manifest's rewritten copy is called {quoted(path)} too. Rename one of them."
            )
        copy.size += len(line)
        copy.digest.update(line)
        copy.pending += line
        while len(copy.pending) >= COPY_BLOCK_SIZE:
            copy.blocks.append(self._blocks.add(bytes(copy.pending[:COPY_BLOCK_SIZE])))
            del copy.pending[:COPY_BLOCK_SIZE]

    def sort(self, on_hidden: Notify) -> Contents:
        """`on_hidden` is told of each name that may be no file, and that a folder has taken."""
        self._on_hidden = on_hidden
        contents = self._contents
        self._flush_batch()
        self._flush_order()
        for path, copy in self._copies.items():
            blocks = [*copy.blocks, self._blocks.add(bytes(copy.pending))]
            contents.copies[path] = (copy.size, copy.digest.hexdigest(), copy.document.mtime, blocks)
        for keys, details in self._sorted_blocks():
            contents.entry_blocks.append(self._blocks.add("\0".join(keys + details).encode()))
            contents.first_keys.append(keys[0])
            contents.folder_counts.append(details.count(IS_FOLDER))
            contents.entries += len(keys)
            # Details begin with the rank, so those of folders and extras sort before any digit.
            named = [key for key, text in zip(keys, details, strict=True) if text >= "0"]
            contents.files += len(named)
            if keys[0] <= f"{OTHER_BUCKETS}0" and keys[-1] >= OTHER_BUCKETS:
                contents.outside += sum(key.startswith(f"{OTHER_BUCKETS}/") for key in named)
        return contents

    def finish(self, **header: object) -> None:
        self._blocks.finish({"contents": vars(self._contents), **header})

    def close(self) -> None:
        self._blocks.close()
        self._unsorted.close()

    def _add_file(self, named: Named, rank: int) -> None:
        folder, _, name = named.path.rpartition("/")
        if folder not in self._folders:
            self._add_folder(folder)
        self._batch += (f"{folder}//{name}", details_of(named, rank))
        if len(self._batch) >= 2 * _BATCH:
            self._flush_batch()

    def _add_folder(self, path: str) -> None:
        if len(self._folders) > _REMEMBERED_FOLDERS:
            self._folders = {""}  # A folder that is staged twice is merged later.
        while path not in self._folders:
            self._folders.add(path)
            self._on_folder(path)
            self._stage_folder(path)
            path = path.rpartition("/")[0]

    def _stage_folder(self, path: str) -> None:
        self._batch += (sort_key(path), IS_FOLDER)
        if len(self._batch) >= 2 * _BATCH:
            self._flush_batch()

    def _flush_batch(self) -> None:
        count = len(self._batch) // 2
        self._staged += count
        check_count(self._staged)
        if count:
            self._unsorted.execute("INSERT INTO entries VALUES " + ",".join(["(?,?)"] * count), self._batch)
        self._batch = []

    def _flush_order(self) -> None:
        if self._order:
            self._contents.order_blocks.append(self._blocks.add("\0".join(self._order).encode()))
        self._order = []

    def _sorted_blocks(self) -> Iterator[tuple[list[str], list[str]]]:
        entries = self._sorted_entries()
        while block := list(islice(entries, BLOCK_ENTRIES)):
            yield [key for key, _ in block], [details for _, details in block]

    def _sorted_entries(self) -> Iterator[tuple[str, str]]:
        rows, displaced = self._unsorted.execute("SELECT * FROM entries ORDER BY key, rowid"), self._displaced
        last, details = next(rows, ("", ""))
        for key, text in rows:
            if key == last:
                details = self._merged(key, details, text)
                continue
            yield last, details
            while displaced and displaced[0][0] < key:
                yield heapq.heappop(displaced)
            last, details = key, text
        if last:
            yield last, details
        yield from sorted(displaced)

    def _displace(self, key: str, details: str) -> None:
        self._last_displaced = key
        (rank, ref, version), (folder, _, name) = parse_details(details), key.rpartition("//")
        if not has_content(details):
            self._on_hidden(quoted(path_of(key)))
        else:
            ref = ref or ObjectRef(self._source.bucket, self._source.prefix + path_of(key))
            escaped = f"{folder}//{escape(name, is_folder=False)}"
            heapq.heappush(self._displaced, (escaped, details_of(Named("", ref, version), rank)))

    def _merged(self, key: str, first: str, later: str) -> str:
        """One entry for a path that was named twice, with its first rank and its first version."""
        if IS_FOLDER in (first, later):
            if first != later and key != self._last_displaced:
                self._displace(key, first or later)
            return IS_FOLDER
        (rank, ref, version), (later_rank, later_ref, later_version) = map(parse_details, (first, later))
        if ref != later_ref:
            names = (each.uri(self._source.scheme) if each else path_of(key) for each in (ref, later_ref))
            objects = " and ".join(map(quoted, names))
            raise ManifestError(f"The objects {objects} would both show as {quoted(path_of(key))}.")
        named = Named("", ref, version or later_version, has_content(first) or has_content(later))
        return details_of(named, later_rank if rank == NO_RANK else rank)
