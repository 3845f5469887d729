"""The names under which keys show that Linux cannot name as they stand.

An escaped name is MARK, `file` or `dir`, `=` and the part of the key. MARK is the last code point that text
may use, so these names sort after all others, and do not shift ImageFolder's class numbers. A real part that
starts with MARK is escaped too, so no two keys share a name. A part that would not fit is cut short, and a
hash of the whole goes before the `=`. Programs store these names, so they must never change.
"""

import hashlib
import re

from s3mountfs.model import is_valid_name

MARK = "\U0010fffd"
_NAME_BYTES = 255
_EXTENSION = re.compile(r"(\.[A-Za-z0-9]{1,12}){1,2}\Z")
_WHOLE = re.compile(rf"{MARK}(?:file|dir)=(.*)", re.DOTALL)


def needs_escape(part: str) -> bool:
    return not is_valid_name(part) or part[0] == MARK


def escape(part: str, *, is_folder: bool) -> str:
    """Also for a file that is only kept from its name by a folder."""
    kind = MARK + ("dir" if is_folder else "file")
    if is_valid_name(name := f"{kind}={part}"):
        return name
    head = f"{kind}-{hashlib.sha256(_encode(part)).hexdigest()[:32]}="
    extension = match[0] if (match := _EXTENSION.search(part)) else ""
    stem = _encode(part.removesuffix(extension).replace("\0", ""))
    return head + stem[: _NAME_BYTES - len(_encode(head + extension))].decode(errors="ignore") + extension


def shown_name(part: str, *, is_folder: bool) -> str:
    return escape(part, is_folder=is_folder) if needs_escape(part) else part


def shown_path(key: str, has_content: bool) -> str:
    """Where a key shows, unless a folder has that name. That of a folder's marker ends in a slash."""
    *folders, last = key.split("/")
    name = shown_name(last, is_folder=False) if last or has_content else ""
    return "/".join([*(shown_name(part, is_folder=True) for part in folders), name])


def unescape(name: str) -> str | None:
    """The part of a key that a name stands for. None if it was cut short, or nothing could show as this."""
    if not name.startswith(MARK):
        return name
    return match[1] if (match := _WHOLE.fullmatch(name)) else None


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
