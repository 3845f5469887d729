"""Turn an archive's entries into the tree that extracting it would give, without links.

What extraction would refuse or lose gets an escaped name.
"""

from __future__ import annotations

from collections.abc import Iterable

from s3mountfs.archives.entries import (
    FOLDERS_PER_MEMBER,
    FREE_FOLDERS,
    MAX_MEMBERS,
    MAX_PATH,
    Directory,
    HardLink,
    Item,
    Record,
    Symlink,
)
from s3mountfs.errors import ArchiveError
from s3mountfs.escaping import escape, needs_escape, shown_name

MAX_LINK_HOPS = 40
MAX_EXAMPLES = 5


class FolderNode:
    """A folder. It has several parents if links lead to it."""

    __slots__ = ("children", "parents")

    def __init__(self, parent: FolderNode | None) -> None:
        self.children: dict[str, FolderNode | Record] = {}
        self.parents = [parent] if parent else []
        """The real parent first, and then the folders that link to it."""

    def is_inside(self, other: FolderNode) -> bool:
        seen, todo = {self}, [self]
        while todo:
            new = set(todo.pop().parents) - seen
            seen |= new
            todo += new
        return other in seen


class Tree:
    def __init__(self, items: Iterable[tuple[str, Item]]) -> None:
        self.root = FolderNode(None)
        self._symlinks: dict[tuple[FolderNode, str], Symlink] = {}
        self._folders = 0
        self._left_out = 0
        self._examples: list[str] = []
        for count, (path, item) in enumerate(items):
            if count == MAX_MEMBERS:
                raise ArchiveError(f"the archive is past the limit of {MAX_MEMBERS:,} members")
            self._add(path, item)
            if self._folders > FREE_FOLDERS + FOLDERS_PER_MEMBER * count:
                raise ArchiveError(
                    f"the archive is past the limit of {FREE_FOLDERS:,} folders and {FOLDERS_PER_MEMBER} "
                    "more for each member; pack it with shallower paths"
                )
        self._replace_symlinks()
        folders = [self.root]
        for folder in folders:  # Without these cycles, the tree is freed as soon as it has been packed.
            if folder.parents or folder is self.root:
                folder.parents = []
                folders += (child for child in folder.children.values() if isinstance(child, FolderNode))

    @property
    def warning(self) -> str:
        """What was left out and why, or nothing."""
        if not self._left_out:
            return ""
        more = self._left_out - len(self._examples)
        return "left out " + "; ".join(self._examples) + (f"; and {more} more" if more else "")

    def _leave_out(self, path: str, reason: str) -> None:
        self._left_out += 1
        if len(self._examples) < MAX_EXAMPLES:
            self._examples.append(f"{path[:200]!r}, {reason}")

    def _add(self, path: str, item: Item) -> None:
        names = _components(path)
        if not names and isinstance(item, Record) and item.size:
            names = [""]
        if len(path) > MAX_PATH:
            self._leave_out(path, f"whose path is longer than {MAX_PATH} characters")
        elif isinstance(item, Directory):
            self._make_folders(names)
        elif not names:
            self._leave_out(path, "which has no name")
        elif isinstance(item, Record | Symlink):
            self._place(names, item)
        elif not isinstance(item, HardLink):
            self._leave_out(path, "which is not a file, folder or link")
        elif target := self._hard_link_target(item):
            self._place(names, target)
        else:
            self._leave_out(path, "a link to no file in the archive")

    def _make_folders(self, names: list[str]) -> FolderNode:
        folder = self.root
        for part in names:
            child = folder.children.get(name := shown_name(part, is_folder=True))
            if not isinstance(child, FolderNode):
                if displaced := self._symlinks.pop((folder, name), child):
                    self._place_beside_folder(folder, part, displaced)
                child = folder.children[name] = FolderNode(folder)
                self._folders += 1
            folder = child
        return folder

    def _place(self, names: list[str], item: Record | Symlink) -> None:
        """A repeated name replaces the earlier one, as extraction does."""
        folder, name = self._make_folders(names[:-1]), shown_name(names[-1], is_folder=False)
        if isinstance(folder.children.get(name), FolderNode):
            self._place_beside_folder(folder, name, item)
        else:
            self._put(folder, name, item)

    def _place_beside_folder(self, folder: FolderNode, part: str, item: Record | Symlink) -> None:
        name = escape(part, is_folder=False)
        if isinstance(item, Symlink) or item.size:
            self._put(folder, name, item)
        else:  # An empty file only marks the folder.
            folder.children.pop(name, None)

    def _put(self, folder: FolderNode, name: str, item: Record | Symlink) -> None:
        if isinstance(item, Symlink):
            folder.children.pop(name, None)
            self._symlinks[folder, name] = item
        else:
            self._symlinks.pop((folder, name), None)
            folder.children[name] = item

    def _hard_link_target(self, link: HardLink) -> Record | Symlink | None:
        """What the target is at this point of the archive, even if its name comes again later."""
        node: FolderNode | Record | Symlink | None = self.root
        for part in _components(link.target):
            if not isinstance(node, FolderNode):
                return None
            name = _name_in(node, part)
            node = node.children.get(name) or self._symlinks.get((node, name))
        return None if isinstance(node, FolderNode) else node

    def _replace_symlinks(self) -> None:
        targets = {place: self._follow(*place) for place in self._symlinks}
        for (folder, name), target in targets.items():
            if target is None:
                self._leave_out(name, "a link that leads outside the archive, nowhere or in a circle")
            elif isinstance(target, FolderNode) and folder.is_inside(target):
                self._leave_out(name, "a link to a folder that holds it")
            else:
                folder.children[name] = target
                if isinstance(target, FolderNode):
                    target.parents.append(folder)

    def _follow(self, folder: FolderNode, name: str) -> FolderNode | Record | None:
        """Walk a symbolic link as the kernel would, with the archive's root as a wall."""
        node: FolderNode | Record | None = folder
        todo, hops = [name], 0
        while todo:
            if not isinstance(node, FolderNode):
                return None
            name = todo.pop()
            name = _name_in(node, name) if hops and name != ".." else name
            if link := self._symlinks.get((node, name)):
                hops += 1
                if hops > MAX_LINK_HOPS or not link.target or link.target.startswith("/"):
                    return None
                todo += reversed(_components(link.target))
            elif name == "..":
                node = node.parents[0] if node.parents else None
            else:
                node = node.children.get(name)
        return node


def _name_in(folder: FolderNode, part: str) -> str:
    """The name under which one part of a link's target shows."""
    if not needs_escape(part):
        return part
    name = escape(part, is_folder=True)
    return name if name in folder.children else escape(part, is_folder=False)


def _components(path: str) -> list[str]:
    """Like GNU tar, this drops a leading slash."""
    return [name for name in path.split("/") if name not in ("", ".")]
