"""Has workers put small prefetched files straight into the kernel's page cache.

The reader then needs no READ at all. A push waits for any page that a READ has locked, and nothing can
interrupt that wait. So a file is never pushed while it is open, and an open waits for a push under way.

Pushed pages are the kernel's, and lie outside the memory limit. Files that are about to be read are few. A
fill pushes only while its unread files fit in a share of the free memory.
"""

from collections.abc import Callable
from functools import partial

from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.fs.inodes import OPENED, PUSHED, Inodes
from s3mountfs.fs.open_file import is_verbatim
from s3mountfs.ipc.jobs import DELIVERED
from s3mountfs.model import KIB, MIB, File, Priority

_LARGEST_FILE = MIB
_MOST_UNDER_WAY = 256
_PAGE = 4 * KIB


class PageCache:
    def __init__(self, inodes: Inodes, cache: ChunkCache, budget: int) -> None:
        """With a budget of 0, nothing is pushed."""
        self.under_way: dict[int, list[Callable[[], None]]] = {}
        """What waits for the push of each node."""
        self._inodes, self._cache, self._budget = inodes, cache, budget
        self._unread = 0

    @property
    def is_busy(self) -> bool:
        return len(self.under_way) >= _MOST_UNDER_WAY

    def offer(self, path: str, file: File, priority: Priority, is_being_fetched: bool) -> None:
        """All of the file is cached, or on its way."""
        size = file.size
        if not (0 < size <= _LARGEST_FILE and self._budget and is_verbatim(file)):
            return
        if priority is Priority.BULK and self._unread + size > self._budget:
            return
        node = self._inodes.node_of(path, file)
        # What has been in the page cache is likely to be there still, unless it has even left the disk.
        if node is not None and (is_being_fetched or not self._inodes.flags(node) & (OPENED | PUSHED)):
            self._push(node, file)

    def note_gone(self, size: int) -> None:
        """A pushed file has been opened or forgotten."""
        self._unread = max(0, self._unread - size - _PAGE)

    def _push(self, node: int, file: File) -> None:
        start, stop = file.span
        if (chunk := self._cache.arriving(file.ref, file.version, start, stop)) is not None:
            chunk.waiting.append(partial(self._push, node, file))
        elif node in self._inodes and not self._inodes.is_open(node) and node not in self.under_way:  # noqa: SIM102
            if self._cache.reads.push(file.ref, file.version, start, stop, node, self._pushed):
                self.under_way[node] = []

    def _pushed(self, node: int, result: int) -> None:
        if result == DELIVERED and node in self._inodes and not self._inodes.flags(node) & PUSHED:
            self._inodes.set_flags(node, PUSHED)
            self._unread += self._inodes.stat(node)[1] + _PAGE
        for resume in self.under_way.pop(node):
            resume()
