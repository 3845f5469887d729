"""The parsed form of a mount's manifests: a tree of paths that stays on disk.

Entries are sorted by folder and then by name, so that a folder is a run of positions. Paths are kept
a second time in the order of the rows, where a path's index is its rank.
"""

import logging
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, overload
from urllib.parse import quote, unquote

from s3mountfs.errors import ManifestError
from s3mountfs.eventloop import refuse_on_loop
from s3mountfs.manifests.catalog.blocks import BlockReader, Damaged
from s3mountfs.manifests.paths import Named
from s3mountfs.model import (
    KIB,
    Bytes,
    File,
    Listing,
    ObjectRef,
    ReadRange,
    Source,
    Version,
    join,
)

log = logging.getLogger(__name__)

BLOCK_ENTRIES = 128
COPY_BLOCK_SIZE = 256 * KIB
NO_RANK = -1
IS_FOLDER = ""
"""The details of a folder."""
_QUOTED = "%"
"""Goes before the bucket of a key that is percent-encoded."""
_HAS_CONTENT = "!"
"""Follows the rank of a file without a version. See `Named`."""
_CACHED_BLOCKS = 1024
_MOST_NAMES_IN_MEMORY = 10_000


@dataclass
class Contents:
    """Where everything is among the blocks."""

    entries: int = 0
    files: int = 0
    """Those that the rows name, each counted once."""
    outside: int = 0
    """Those of them that show under OTHER_BUCKETS."""
    entry_blocks: list[int] = field(default_factory=list)
    first_keys: list[str] = field(default_factory=list)
    folder_counts: list[int] = field(default_factory=list)
    order_blocks: list[int] = field(default_factory=list)
    copies: dict[str, tuple[int, str, int, list[int]]] = field(default_factory=dict)
    """The size, digest, time and blocks of each rewritten manifest."""


class CatalogItem(NamedTuple):
    position: int
    rank: int = NO_RANK
    ref: ObjectRef | None = None
    """None for a folder."""
    version: Version | None = None
    """As in `Named`."""


def sort_key(path: str) -> str:
    """No path has two slashes in a row, so the keys of one folder share a prefix that no others have."""
    folder, _, name = path.rpartition("/")
    return f"{folder}//{name}"


def path_of(key: str) -> str:
    folder, _, name = key.rpartition("//")
    return join(folder, name)


def details_of(named: Named, rank: int) -> str:
    _, ref, version, is_object = named
    if ref and "\0" in ref.key:  # NULs separate the entries.
        ref = ObjectRef(_QUOTED + ref.bucket, quote(ref.key))
    if version is None:
        if ref is None:
            return f"{rank}{_HAS_CONTENT}" if is_object else str(rank)
        return f"{rank}{_HAS_CONTENT * is_object}\t\t\t\t\t{ref.bucket}\t{ref.key}"
    (bucket, key), (size, etag, mtime, cold, version_id) = ref or ("", ""), version
    marks = f"{cold:d}{version_id}" if version_id else "1" if cold else ""
    return f"{rank}\t{size}\t{etag}\t{mtime}\t{marks}\t{bucket}\t{key}"


def has_content(details: str) -> bool:
    version = parse_details(details)[2]
    return version.size > 0 if version else details.partition("\t")[0].endswith(_HAS_CONTENT)


def parse_details(details: str) -> tuple[int, ObjectRef | None, Version | None]:
    if "\t" not in details:
        return int(details.removesuffix(_HAS_CONTENT)), None, None
    rank, size, etag, mtime, marks, bucket, key = details.split("\t", 6)
    version = Version(int(size), etag, int(mtime), marks == "1") if size else None
    if marks and version:  # A digit for `cold`, and then the version id if there is one.
        version = version._replace(cold=marks[0] == "1", id=marks[1:])
    if bucket[:1] == _QUOTED:
        bucket, key = bucket[1:], unquote(key)
    return int(rank.removesuffix(_HAS_CONTENT)), ObjectRef(bucket, key) if key else None, version


class Catalog:
    """Thread-safe. Where a block turns out to be damaged, `rebuild` parses the manifests again."""

    def __init__(
        self, blocks: BlockReader, source: Source, rebuild: Callable[[], BlockReader] | None = None
    ) -> None:
        self.contents = Contents(**blocks.header["contents"])
        self.is_pinned = bool(blocks.header.get("is_pinned"))
        """It is all of a dataset at one time, with a version for every file."""
        self.inputs: list[tuple[str, str]] = blocks.header.get("inputs", [])
        """The location and identity of each file that it was made from."""
        self._blocks = blocks
        self._source = source
        self._rebuild = rebuild
        self._repair_lock = threading.Lock()
        self._entries = lru_cache(_CACHED_BLOCKS)(self._read_entries)
        self._order = lru_cache(_CACHED_BLOCKS // 16)(self._read_order)
        self._copy_block = lru_cache(16)(self._read)
        self.listing = lru_cache(64)(self._listing)

    @property
    def descriptor(self) -> int:
        return self._blocks.file.fileno()

    def find(self, path: str) -> CatalogItem | None:
        key = sort_key(path)
        block = bisect_right(self.contents.first_keys, key) - 1
        if block < 0:
            return None
        keys, details = self._entries(block)
        index = bisect_left(keys, key)
        if index == len(keys) or keys[index] != key:
            return None
        position = block * BLOCK_ENTRIES + index
        if details[index] == IS_FOLDER:
            return CatalogItem(position)
        rank, ref, version = parse_details(details[index])
        return CatalogItem(
            position, rank, ref or ObjectRef(self._source.bucket, self._source.prefix + path), version
        )

    def is_folder(self, path: str) -> bool:
        return not path or ((item := self.find(path)) is not None and item.ref is None)

    def paths_by_position(self, start: int, stop: int) -> Iterator[str]:
        """Files only."""
        return (path_of(key) for key, details in self.entries(start, stop) if details != IS_FOLDER)

    def paths_by_rank(self, start: int, stop: int) -> list[str]:
        paths: list[str] = []
        first, offset = divmod(start, BLOCK_ENTRIES)
        for block in range(first, min(-(-stop // BLOCK_ENTRIES), len(self.contents.order_blocks))):
            paths += self._order(block)
        return paths[offset : offset + stop - start]

    def following(self, path: str, count: int) -> Sequence[str]:
        """The files that the rows name next."""
        item = self.find(path)
        if item is None or item.rank == NO_RANK:
            return ()
        # Many rows may name one file, so look further until there are enough different ones.
        for reach in (count, 8 * count):
            ranked = self.paths_by_rank(item.rank + 1, item.rank + 1 + reach)
            paths = [each for each in dict.fromkeys(ranked) if each != path]
            if len(paths) >= count or len(ranked) < reach:
                break
        return paths[:count]

    def key_at(self, position: int) -> str:
        return self._entries(position // BLOCK_ENTRIES)[0][position % BLOCK_ENTRIES]

    def entries(self, start: int, stop: int) -> Iterator[tuple[str, str]]:
        """Sort keys with their details."""
        stop = min(stop, self.contents.entries)
        while start < stop:
            block, offset = divmod(start, BLOCK_ENTRIES)
            keys, details = self._entries(block)
            end = min(len(keys), offset + stop - start)
            yield from zip(keys[offset:end], details[offset:end], strict=True)
            start += end - offset

    def copy(self, path: str) -> File | None:
        """The rewritten manifest that shows at `path`, if any."""
        if path not in self.contents.copies:
            return None
        size, digest, mtime, blocks = self.contents.copies[path]
        ref = ObjectRef(self._source.bucket, self._source.prefix + path)
        return File(
            ref, Version(0, digest, mtime), _Copy(size, lambda index: self._copy_block(blocks[index]))
        )

    def _listing(self, folder: str) -> Listing:
        start, stop = map(self._position_from, (f"{folder}//", f"{folder}/0"))  # "0" follows "/".
        names = _Names(self, folder, range(start, stop))
        folders = _Subfolders(self, folder, range(start, stop))
        blocks = self.contents.folder_counts[start // BLOCK_ENTRIES : stop // BLOCK_ENTRIES + 1]
        return Listing(
            list(names) if len(names) <= _MOST_NAMES_IN_MEMORY else names,
            frozenset(folders) if sum(blocks) <= _MOST_NAMES_IN_MEMORY else folders,
        )

    def _position_from(self, key: str) -> int:
        block = bisect_right(self.contents.first_keys, key) - 1
        return 0 if block < 0 else block * BLOCK_ENTRIES + bisect_left(self._entries(block)[0], key)

    def _read_entries(self, block: int) -> tuple[list[str], list[str]]:
        texts = self._read(self.contents.entry_blocks[block]).decode().split("\0")
        return texts[: len(texts) // 2], texts[len(texts) // 2 :]

    def _read_order(self, block: int) -> list[str]:
        return self._read(self.contents.order_blocks[block]).decode().split("\0")

    def _read(self, number: int) -> bytes:
        blocks = self._blocks
        try:
            return blocks.read(number)
        except Damaged as damage:
            refuse_on_loop()
            with self._repair_lock:
                if self._blocks is blocks:
                    self._repair(damage)
        return self._blocks.read(number)

    def _repair(self, damage: Damaged) -> None:
        if self._rebuild:
            log.warning("the parsed manifest in the cache is damaged (%s), and is being rebuilt", damage)
            rebuilt = self._rebuild()
            if rebuilt.checksums == self._blocks.checksums:
                self._blocks, damaged = rebuilt, self._blocks
                damaged.close()
                return
            rebuilt.close()
            self._rebuild = None
        raise ManifestError("The parsed manifest is damaged, and cannot be restored. Mount again.")


class _Names(Sequence[str]):
    """The names of a folder, read as they are needed. One folder may hold the whole dataset."""

    def __init__(self, catalog: Catalog, folder: str, positions: range) -> None:
        self._catalog = catalog
        self._skip = len(sort_key(join(folder, "")))
        self._positions = positions

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[str]:
        entries = self._catalog.entries(self._positions.start, self._positions.stop)
        return (key[self._skip :] for key, _ in entries)

    def __contains__(self, name: object) -> bool:
        return (
            isinstance(name, str) and (index := bisect_left(self, name)) < len(self) and self[index] == name
        )

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        chosen = self._positions[index]
        if isinstance(chosen, int):
            return self._catalog.key_at(chosen)[self._skip :]
        return [self._catalog.key_at(position)[self._skip :] for position in chosen]


@dataclass(frozen=True)
class _Subfolders(Collection[str]):
    catalog: Catalog
    folder: str
    positions: range

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.catalog.is_folder(join(self.folder, name))

    def __iter__(self) -> Iterator[str]:
        start, stop = self.positions.start, self.positions.stop
        for block in range(start // BLOCK_ENTRIES, -(-stop // BLOCK_ENTRIES)):
            if self.catalog.contents.folder_counts[block]:
                first = block * BLOCK_ENTRIES
                entries = self.catalog.entries(max(start, first), min(stop, first + BLOCK_ENTRIES))
                yield from (key.rpartition("/")[2] for key, details in entries if details == IS_FOLDER)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return any(islice(self, 1))


@dataclass(frozen=True)
class _Copy:
    """A `Derived` whose bytes are in the catalog, and need nothing from the store."""

    size: int
    block: Callable[[int], bytes]
    span: tuple[int, int] = (0, 0)

    def open(self, read_object: ReadRange) -> ReadRange:
        return self._read

    def _read(self, start: int, stop: int) -> list[Bytes]:
        return [
            memoryview(self.block(offset // COPY_BLOCK_SIZE))[max(start - offset, 0) : stop - offset]
            for offset in range(start - start % COPY_BLOCK_SIZE, stop, COPY_BLOCK_SIZE)
        ]
