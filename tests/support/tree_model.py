"""What a mount should show for a set of keys, worked out in the simplest way."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

Tree = dict[str, "Tree | bytes"]

MARK = "\U0010fffd"


def is_showable(name: str) -> bool:
    return name not in ("", ".", "..") and "\0" not in name and len(name.encode()) <= 255 and name[0] != MARK


def escaped(kind: str, part: str) -> str:
    """As docs/semantics.md has it, for parts without an extension."""
    if "\0" not in part and len((name := f"{MARK}{kind}={part}").encode()) <= 255:
        return name
    name = f"{MARK}{kind}-{hashlib.sha256(part.encode()).hexdigest()[:32]}=" + part.replace("\0", "")
    return name.encode()[:255].decode(errors="ignore")


def expected_tree(objects: dict[str, bytes]) -> Tree:
    root: Tree = {}
    for key, data in objects.items():
        *folders, name = key.split("/")
        folder = root
        for part in folders:
            folder = folder.setdefault(part if is_showable(part) else escaped("dir", part), {})
        is_taken = is_showable(name) and any(other.startswith(f"{key}/") for other in objects)
        if data or (name and not is_taken):  # The others are markers.
            folder[name if is_showable(name) and not is_taken else escaped("file", name)] = data
    return root


def names_in(tree: Tree) -> set[str]:
    return set(tree).union(*(names_in(each) for each in tree.values() if isinstance(each, dict)))


def files_in(tree: Tree) -> dict[str, bytes]:
    files = {}
    for name, entry in tree.items():
        below = files_in(entry) if isinstance(entry, dict) else {"": entry}
        files |= {f"{name}/{path}".removesuffix("/"): data for path, data in below.items()}
    return files


def listed_tree(folder: Path) -> Tree:
    """What a reader finds who lists first."""
    with os.scandir(folder) as scan:
        entries = [(entry.name, entry.is_dir()) for entry in scan]
    assert len(entries) == len(dict(entries)), f"a name is listed twice in {folder}"
    return {
        name: listed_tree(folder / name) if is_dir else (folder / name).read_bytes()
        for name, is_dir in entries
    }


def guessed_tree(folder: Path, names: Iterable[str]) -> Tree:
    """What a reader finds who never lists, but tries each of the names in each folder."""
    found: Tree = {}
    for name in names:
        path = folder / name
        try:
            is_dir = stat.S_ISDIR(path.stat().st_mode)
        except FileNotFoundError:
            continue
        found[name] = guessed_tree(path, names) if is_dir else path.read_bytes()
    return found
