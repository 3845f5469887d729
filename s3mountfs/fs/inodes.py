"""The inodes that the kernel knows. Each is one version of one path.

A replaced object gets a new inode, with pages of its own, while open handles keep the old one. So no size or
page can ever be mixed between versions. An inode is a record in shared memory, its node id is the record's
id, and it lasts until the kernel forgets it. A new server needs only to index the records by path again.
"""

import io
import pickle
import struct
from collections.abc import Iterator

from xxhash import xxh3_64_intdigest

from s3mountfs.archives.formats.tar_member import TarMember
from s3mountfs.ipc.heap import REFERENCES, SPARE_A, SPARE_B, RecordHeap, words_of
from s3mountfs.model import FOLDER, Entry, File, ObjectRef, Source, Version, is_below

Stat = tuple[int, int, int, int]
"""The inode number, the size (-1 for a folder), mtime and ctime."""

HAS_PAGES, SUPERSEDED, COLD, EXPIRED = (1 << bit for bit in range(4))
"""HAS_PAGES: it has been opened or pushed. EXPIRED: it is not to be trusted until a lookup finds it again."""
_OPENS, _FLAGS = SPARE_A, SPARE_B
_FIELDS = struct.Struct("=QqqHH")
"""The number, size and mtime, and the lengths of the path and the ETag, which follow. Then comes a pickle of
the rest, unless this is simply the source's object of that name."""
_SLICE = struct.Struct("=BQQ")
"""Takes the pickle's place for a tar member: a zero, the archive's size and the offset. Its name follows."""


def encode(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")


def inode_number(raw_path: bytes) -> int:
    return xxh3_64_intdigest(b"/" + raw_path) >> 1 or 1


class Inodes:
    """Only the loop changes it, but for `expire`."""

    def __init__(self, descriptor: int, source: Source, mounted_at: int) -> None:
        self._heap = heap = RecordHeap(descriptor)
        self._bucket, self._prefix, self._mounted_at = source.bucket, source.prefix, mounted_at
        self._current = {
            _FIELDS.unpack_from(heap[node])[0]: node for node in heap if not self.flags(node) & SUPERSEDED
        }
        """By inode number, which takes less memory than the path."""
        self.root = self.current("") or self.acquire("", b"", FOLDER)[0]

    def __len__(self) -> int:
        return len(self._current)

    def __contains__(self, node: int) -> bool:
        return node in self._heap

    def acquire(self, path: str, raw_path: bytes, entry: Entry) -> tuple[int, Stat]:
        """The node for what a lookup has found. It counts the lookup, which `forget` undoes."""
        number, heap = xxh3_64_intdigest(b"/" + raw_path) >> 1 or 1, self._heap
        if isinstance(entry, File):
            size, _, mtime, is_cold, _ = entry[1]
            size = size if entry[2] is None else entry[2].size
            record = self._record(number, path, raw_path, entry)
        else:
            size, mtime, is_cold = -1, self._mounted_at, False
            record = _FIELDS.pack(number, -1, mtime, len(raw_path), 0) + raw_path
        if (node := self._current.get(number)) is not None:
            at = words_of(node)
            if heap[node] == record:
                heap.words[at + REFERENCES] += 1
                heap.words[at + _FLAGS] &= ~EXPIRED
                return node, (number, size, mtime, mtime)
            heap.words[at + _FLAGS] |= SUPERSEDED
        node = self._current[number] = heap.add(record)
        if is_cold:
            heap.words[words_of(node) + _FLAGS] = COLD
        return node, (number, size, mtime, mtime)

    def forget(self, node: int, count: int) -> bool:
        """Undo `count` lookups. Returns whether none is left, so that the node is gone."""
        words, at = self._heap.words, words_of(node)
        if words[at + REFERENCES] > count:
            words[at + REFERENCES] -= count
            return False
        number = _FIELDS.unpack_from(self._heap[node])[0]
        if self._current.get(number) == node:
            del self._current[number]
        self._heap.remove(node)
        return True

    def current(self, path: str) -> int | None:
        node = self._current.get(inode_number(encode(path)))
        return node if node is not None and self.path(node) == path else None

    def closed_node_of(self, path: str, file: File) -> tuple[int, bool]:
        """The node of exactly this version, and whether it has had pages. 0 if it is missing or open."""
        raw_path, heap = path.encode("utf-8", "surrogateescape"), self._heap
        node = self._current.get(number := inode_number(raw_path))
        if node is None or heap[node] != self._record(number, path, raw_path, file):
            return 0, False
        words, at = heap.words, words_of(node)
        return 0 if words[at + _OPENS] else node, words[at + _FLAGS] & HAS_PAGES > 0

    def note_pages(self, node: int) -> bool:
        """False if the node is gone."""
        if exists := node in self._heap:
            self._heap.words[words_of(node) + _FLAGS] |= HAS_PAGES
        return exists

    def expire(self, node: int) -> None:
        if node in self._heap:
            self._heap.words[words_of(node) + _FLAGS] |= EXPIRED

    def below(self, folder: str) -> Iterator[tuple[int, str]]:
        """The current nodes at or below a path."""
        if (top := self.current(folder)) is not None:
            for node in list(self._current.values()) if self.is_folder(top) else [top]:
                if is_below(path := self.path(node), folder) and node in self._heap:
                    yield node, path

    def path(self, node: int) -> str:
        record = self._heap[node]
        end = _FIELDS.size + _FIELDS.unpack_from(record)[3]
        return record[_FIELDS.size : end].decode("utf-8", "surrogateescape")

    def summary(self, node: int) -> tuple[str, int, int]:
        """The path, size and flags."""
        heap = self._heap
        _, size, _, length, _ = _FIELDS.unpack_from(record := heap[node])
        path = record[_FIELDS.size : _FIELDS.size + length].decode("utf-8", "surrogateescape")
        return path, size, heap.words[words_of(node) + _FLAGS]

    def is_folder(self, node: int) -> bool:
        return self.stat(node)[1] < 0

    def stat(self, node: int) -> Stat:
        number, size, mtime, _, _ = _FIELDS.unpack_from(self._heap[node])
        return number, size, mtime, mtime

    def describe(self, path: str, entry: Entry) -> Stat:
        """For a path that needs no node."""
        size, mtime = (entry.size, entry.version.mtime) if isinstance(entry, File) else (-1, self._mounted_at)
        return inode_number(encode(path)), size, mtime, mtime

    def load(self, node: int) -> tuple[str, Entry | None]:
        """The path, and what it was. None for content that only the namespace can give."""
        record = self._heap[node]
        _, size, mtime, path_length, etag_length = _FIELDS.unpack_from(record)
        middle = _FIELDS.size + path_length
        path, end = record[_FIELDS.size : middle].decode("utf-8", "surrogateescape"), middle + etag_length
        if size < 0:
            return path, FOLDER
        version = Version(size, record[middle:end].decode(), mtime, bool(self.flags(node) & COLD))
        if len(record) == end:
            return path, File(ObjectRef(self._bucket, self._prefix + path), version)
        if not record[end]:
            _, object_size, start = _SLICE.unpack_from(record, end)
            bucket, _, key = record[end + _SLICE.size :].decode("utf-8", "surrogateescape").partition("/")
            member = TarMember(size, (start, start + size))
            return path, File(ObjectRef(bucket, key), Version(object_size, *version[1:]), member)
        if (rest := pickle.loads(record[end:])) is None:
            return path, None
        bucket, key, object_size, derived, version_id = rest
        return path, File(ObjectRef(bucket, key), version._replace(size=object_size, id=version_id), derived)

    def flags(self, node: int) -> int:
        return self._heap.words[words_of(node) + _FLAGS]

    def is_open(self, node: int) -> bool:
        return self._heap.words[words_of(node) + _OPENS] > 0

    def open(self, node: int) -> int:
        """Count a handle. Gives the flags."""
        words, at = self._heap.words, words_of(node)
        words[at + _OPENS] += 1
        return words[at + _FLAGS]

    def close(self, node: int) -> bool:
        """Whether that was the last handle."""
        words, at = self._heap.words, words_of(node) + _OPENS
        words[at] = left = max(words[at] - 1, 0)
        return not left

    def _record(self, number: int, path: str, raw_path: bytes, file: File) -> bytes:
        (bucket, key), version, derived = file
        object_size, text, mtime, _, version_id = version
        etag, size = text.encode(), object_size if derived is None else derived.size
        record = _FIELDS.pack(number, size, mtime, len(raw_path), len(etag)) + raw_path + etag
        if derived is None and not version_id and bucket == self._bucket and key == self._prefix + path:
            return record
        if type(derived) is TarMember and not version_id:  # Too common to pickle.
            return record + _SLICE.pack(0, object_size, derived.span[0]) + encode(f"{bucket}/{key}")
        # What is derived from no bytes of the store is a manifest's rewritten copy.
        return record + _pickled(
            (bucket, key, object_size, derived, version_id) if object_size or not derived else None
        )


def _pickled(value: object) -> bytes:
    """Equal values give equal bytes, which pickle's memo would spoil."""
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.fast = True
    pickler.dump(value)
    return buffer.getvalue()
