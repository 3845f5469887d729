"""Remembers what the kernel has been told about each path.

The kernel keeps a size and pages for a path, not for a version. It would cut a new version to the old size,
or mix the pages of two, unless an open file matches what it last heard. Not thread-safe.
"""

from itertools import islice

from s3mountfs.model import Entry, File, Folder, is_below

_PATH_LIMIT = 2_000_000
_MAY_HOLD_OTHER_PAGES = 1


def _mark(entry: Entry) -> int:
    if isinstance(entry, Folder):
        return 0
    return hash((entry.ref, entry.version.etag, entry.size, entry.span)) >> 4 << 1


class KernelView:
    def __init__(self) -> None:
        self._marks: dict[str, int] = {}
        self._complete = True

    def tell(self, path: str, entry: Entry) -> None:
        mark, old = _mark(entry), self._marks.get(path)
        if old is None:
            if len(self._marks) >= _PATH_LIMIT:
                self._marks = dict(islice(self._marks.items(), _PATH_LIMIT // 4, None))
                self._complete = False
            self._marks[path] = mark if self._complete else mark | _MAY_HOLD_OTHER_PAGES
        elif old & ~_MAY_HOLD_OTHER_PAGES != mark:
            self._marks[path] = mark | _MAY_HOLD_OTHER_PAGES

    def claim(self, path: str, file: File) -> bool | None:
        """Prepare to open `file`. Returns whether the kernel's pages fit it; None if it knows another."""
        mark, old = _mark(file), self._marks.get(path)
        if old == mark:
            return True
        if old != mark | _MAY_HOLD_OTHER_PAGES:
            return None
        self._marks[path] = mark
        return False

    def paths_below(self, folder: str) -> list[str]:
        return [path for path in list(self._marks) if is_below(path, folder)]
