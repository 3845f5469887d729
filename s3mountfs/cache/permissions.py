"""Policy: what the store has let this mount read, and so what it may take from the disk cache.

Other mounts, with other credentials, fill the same cache. Asking the store about every object would cost what
the cache saves, and policies go by prefix. So one object that was read stands for its folder, and many
subfolders stand for their parent. Where the store has denied anything, neither holds.
"""

import os
from array import array
from collections.abc import Callable, Iterator

from xxhash import xxh3_64_intdigest

from s3mountfs.model import ObjectRef, Version

SUBFOLDERS_FOR_A_TREE = 64
_MOST_FACTS = 500_000
# The kinds of fact.
_OBJECT_READ, _FOLDER_READ, _READ_BELOW, _TREE_READ, _FOLDER_DENIED, _DENIED_BELOW = range(6)
Folder = tuple[str, str]
"""A bucket, and a prefix that is empty or ends in a slash."""


def folder_of(ref: ObjectRef) -> Folder:
    bucket, key = ref
    return bucket, key[: key.rfind("/") + 1]


class Permissions:
    def __init__(self, journal: int, uses_login: Callable[[ObjectRef], bool]) -> None:
        """`journal` is a file in memory, from which the mount's next server learns the same."""
        self._uses_login = uses_login
        self._journal, self._journal_size = journal, os.fstat(journal).st_size
        self._facts = set(array("Q", os.pread(journal, self._journal_size, 0)))
        self._subfolders_read: dict[Folder, int] = {}
        self._known_readable: set[Folder] = set()

    def allows_folder_of(self, ref: ObjectRef) -> bool:
        """A URL carries its own credentials, if any."""
        if (folder := folder_of(ref)) in self._known_readable or not self._uses_login(ref):
            return True
        if self._has(_FOLDER_DENIED, folder):
            return False
        is_allowed = self._has(_FOLDER_READ, folder) or any(
            self._has(_TREE_READ, tree) and not self._has(_DENIED_BELOW, tree) for tree in _upwards(folder)
        )
        if is_allowed:
            if len(self._known_readable) >= _MOST_FACTS // 10:
                self._known_readable.clear()
            self._known_readable.add(folder)
        return is_allowed

    def allows_object(self, ref: ObjectRef, version: Version) -> bool:
        return not self._uses_login(ref) or self._has(_OBJECT_READ, (*ref, version.etag))

    def has_denied_in(self, folder: Folder) -> bool:
        return self._has(_FOLDER_DENIED, folder)

    def note_read(self, ref: ObjectRef, version: Version) -> None:
        """The store has sent some of the object."""
        if self.allows_folder_of(ref):
            return
        if self.has_denied_in(folder := folder_of(ref)):
            self.note_object_read(ref, version)
            return
        self._add(_FOLDER_READ, folder)
        for parent in list(_upwards(folder))[1:]:
            if not self._add(_READ_BELOW, folder):
                return
            count = self._subfolders_read[parent] = self._subfolders_read.get(parent, 0) + 1
            if count >= SUBFOLDERS_FOR_A_TREE:
                self._add(_TREE_READ, parent)
            folder = parent

    def note_object_read(self, ref: ObjectRef, version: Version) -> None:
        self._add(_OBJECT_READ, (*ref, version.etag))

    def note_denied(self, ref: ObjectRef) -> None:
        if self._add(_FOLDER_DENIED, folder := folder_of(ref)):
            for tree in _upwards(folder):
                self._add(_DENIED_BELOW, tree)
            self._known_readable.clear()

    def _has(self, kind: int, subject: tuple[str, ...]) -> bool:
        return _fact(kind, subject) in self._facts

    def _add(self, kind: int, subject: tuple[str, ...]) -> bool:
        """Whether it is new."""
        if (fact := _fact(kind, subject)) in self._facts:
            return False
        if len(self._facts) >= _MOST_FACTS:  # Forgetting everything only costs requests.
            os.ftruncate(self._journal, 0)
            self._facts, self._subfolders_read, self._journal_size = set(), {}, 0
        self._facts.add(fact)
        self._journal_size += os.pwrite(self._journal, array("Q", [fact]), self._journal_size)
        return True


def _fact(kind: int, subject: tuple[str, ...]) -> int:
    return xxh3_64_intdigest(ascii(subject).encode(), kind)


def _upwards(folder: Folder) -> Iterator[Folder]:
    """The folder, and each that holds it."""
    bucket, prefix = folder
    yield folder
    while prefix:
        prefix = prefix[: prefix.rfind("/", 0, -1) + 1]
        yield bucket, prefix
