"""What a mount should show for a set of keys, worked out in the simplest way."""

import os
import stat
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

Tree = dict[str, "Tree | bytes"]


def is_showable(name: str) -> bool:
    return name not in ("", ".", "..") and "\0" not in name and len(name.encode()) <= 255


def expected_tree(objects: dict[str, bytes]) -> Tree:
    root: Tree = {}
    for key, data in objects.items():
        *folders, name = key.split("/")
        shown = list(takewhile(is_showable, folders))
        folder = root
        for part in shown:
            if not isinstance(folder.get(part), dict):
                folder[part] = {}  # A directory hides a file of the same name.
            folder = folder[part]
        if shown == folders and is_showable(name):
            folder.setdefault(name, data)
    return root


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
