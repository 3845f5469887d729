"""An archive's tree as one string of bytes, which is searched as it is.

Nodes are numbered so that the children of a folder are adjacent and sorted. Node 0 is the root.
With no Python object per member, ImageNet's 1.28 million take about 90 MB, and loading is one read.

    HEADER | where each name starts | a kind per node | a NODE per node | names | JSON notes
"""

import json
import struct
from array import array
from bisect import bisect_left
from collections.abc import Hashable

from s3mountfs.archives.entries import Kind, Record
from s3mountfs.archives.formats.tar_member import SparseTarMember, TarMember
from s3mountfs.archives.formats.zip_member import ZipMember
from s3mountfs.archives.tree import FolderNode, Tree
from s3mountfs.model import FOLDER, Derived, Folder, Listing

HEADER = struct.Struct("=QQ")
"""The number of nodes, and the length of all names."""
NODE = struct.Struct("=QQQQHII")
"""The numbers of a Record. A folder's `start` and `stop` are the range of its children."""
_UPPER_CP437 = frozenset(bytes(range(128, 256)).decode("cp437"))


def pack(tree: Tree) -> bytes:
    names = bytearray(b"/")
    name_starts = array("Q", [0, len(names)])
    nodes: list[FolderNode | Record] = [tree.root]
    folders: dict[FolderNode, Record] = {}
    kinds, numbers, extents = bytearray(), bytearray(), {}
    for number, node in enumerate(nodes):  # the list grows as folders are met
        if isinstance(node, FolderNode):
            if node not in folders:
                folders[node] = Record(Kind.FOLDER, len(nodes), len(nodes) + len(node.children), 0)
                for name in sorted(node.children):
                    nodes.append(node.children[name])
                    names += name.encode(errors="surrogateescape") + b"/"
                    name_starts.append(len(names))
            node = folders[node]
        kinds.append(node.kind)
        numbers += NODE.pack(*node[1:-1])
        if node.kind == Kind.SPARSE_TAR:
            extents[number] = node.extents
    notes = {"warning": tree.warning, "extents": extents, "whole_characters": True, "escapes_names": True}
    header = HEADER.pack(len(nodes), len(names))
    return b"".join((header, name_starts, kinds, numbers, names, json.dumps(notes).encode()))


class Index:
    """Paths are relative to the archive's root."""

    def __init__(self, archive: Hashable, packed: bytes) -> None:
        count, names_length = HEADER.unpack_from(packed)
        self._archive = archive
        self._packed = packed
        self._kinds_at: int = HEADER.size + 8 * (count + 1)
        self._nodes_at = self._kinds_at + count
        self._names_at = self._nodes_at + count * NODE.size
        self._name_starts = memoryview(packed)[HEADER.size : self._kinds_at].cast("Q")
        notes = json.loads(packed[self._names_at + names_length :])
        self._extents = {int(node): tuple(map(tuple, runs)) for node, runs in notes["extents"].items()}
        self.warning: str = notes["warning"]
        self.size = len(packed)
        self._next = 0
        """The node after the latest one found. Scans and fills ask for it next."""
        self._has_whole_characters = "whole_characters" in notes
        self.may_lack_members = bool(self.warning) and "escapes_names" not in notes
        """Older indexes left out the members that Linux cannot name."""

    def may_have_cut_a_character(self) -> bool:
        """Older indexes of zips took the second byte of a character, if it was 0x5C, for a folder's end."""
        if self._has_whole_characters:
            return False
        kinds = enumerate(self._packed[self._kinds_at : self._nodes_at])
        return any(kind == Kind.FOLDER and self._name(node)[-1:] in _UPPER_CP437 for node, kind in kinds)

    def lookup(self, path: str) -> Derived | Folder | None:
        node = self._find(path)
        if node is None:
            return None
        kind, numbers = self._kind(node), self._numbers(node)
        if kind == Kind.FOLDER:
            return FOLDER
        if kind == Kind.ZIP:
            return ZipMember(self._archive, Record(Kind.ZIP, *numbers))
        start, stop, size, *_ = numbers
        if kind == Kind.SPARSE_TAR:
            return SparseTarMember(size, (start, stop), self._extents[node])
        return TarMember(size, (start, stop))

    def list(self, path: str) -> Listing | None:
        folder = self._find(path)
        if folder is None or self._kind(folder) != Kind.FOLDER:
            return None
        children = self._children(folder)
        names = self._names(children.start, children.stop).split("/") if children else []
        kinds = self._packed[self._kinds_at + children.start : self._kinds_at + children.stop]
        if Kind.FOLDER not in kinds:
            return Listing(names, frozenset())
        return Listing(names, {name for name, kind in zip(names, kinds, strict=True) if kind == Kind.FOLDER})

    def _find(self, path: str) -> int | None:
        node = 0
        for name in path.split("/") if path else ():
            if self._kind(node) != Kind.FOLDER:
                return None
            children, node = self._children(node), self._next
            if node not in children or self._name(node) != name:
                node = children.start + bisect_left(children, name, key=self._name)
                if node == children.stop or self._name(node) != name:
                    return None
        self._next = node + 1
        return node

    def _kind(self, node: int) -> int:
        return self._packed[self._kinds_at + node]

    def _numbers(self, node: int) -> tuple[int, int, int, int, int, int, int]:
        return NODE.unpack_from(self._packed, self._nodes_at + node * NODE.size)

    def _children(self, folder: int) -> range:
        return range(*self._numbers(folder)[:2])

    def _name(self, node: int) -> str:
        return self._names(node, node + 1)

    def _names(self, start: int, stop: int) -> str:
        """The names of adjacent nodes, with slashes between them."""
        at, starts = self._names_at, self._name_starts
        return self._packed[at + starts[start] : at + starts[stop] - 1].decode("utf-8", "surrogateescape")
