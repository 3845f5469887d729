"""Has workers put small prefetched files straight into the kernel's page cache.

The reader then needs no READ at all. A push waits for any page that a READ has locked, and nothing can
interrupt that wait. So a file is never pushed while it is open, and an open waits for a push under way.

Pushed pages are the kernel's, and lie outside the memory limit. Files that are about to be read are few. A
fill pushes only while its unread files fit in a share of the free memory.
"""

from collections.abc import Callable
from functools import partial

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.messages import Delivery
from s3mountfs.fs.inodes import Inodes
from s3mountfs.fs.open_file import is_verbatim
from s3mountfs.lookahead.prefetch_queue import PushedFile
from s3mountfs.model import KIB, MIB, File

_LARGEST_FILE = MIB
_MOST_UNDER_WAY = 256
_LEAST_COST = 32 * KIB
"""What even a tiny file is charged, so that the budget also bounds our records of them."""


class PageCache:
    def __init__(self, inodes: Inodes, cache: ChunkCache, budget: int) -> None:
        """With a budget of 0, nothing is pushed."""
        self.under_way: dict[int, ChunkKey | None] = {}
        """The nodes that a worker may push to. Those of a batch have their chunk."""
        self.unread: dict[int, PushedFile] = {}
        self._inodes, self._cache, self._budget = inodes, cache, budget
        self._waiting: dict[int, list[Callable[[], None]]] = {}
        self._single_pushes = 0
        self._unread_size = 0

    @property
    def is_busy(self) -> bool:
        return self._single_pushes >= _MOST_UNDER_WAY

    def claim(self, path: str, file: File, key: ChunkKey, is_bulk: bool) -> tuple[int, bool]:
        """A member's node, and whether it has had pages. `settle` must follow, unless the node is 0."""
        if self._unread_size >= self._budget and (is_bulk or not self._budget):
            return 0, False
        node, has_pages = self._inodes.closed_node_of(path, file)
        if not node or node in self.under_way:
            return 0, False
        self.under_way[node] = key
        # What has been in the page cache is likely to be there still, unless it has even left the disk.
        return node, has_pages

    def settle(self, node: int, pushed: PushedFile | None) -> None:
        """No worker will push to the node any more. With `pushed`, one has."""
        del self.under_way[node]
        if pushed and node not in self.unread and self._inodes.note_pages(node):
            self.unread[node] = pushed
            self._unread_size += max(pushed[0], _LEAST_COST)

    def offer(self, path: str, file: File, is_bulk: bool) -> None:
        """For a file outside any batch, all of which is cached or on its way."""
        has_room = self._unread_size < self._budget or (self._budget and not is_bulk)
        if has_room and 0 < file.size <= _LARGEST_FILE and is_verbatim(file):
            node, has_pages = self._inodes.closed_node_of(path, file)
            if node and not has_pages:
                self._push(node, file)

    def wait_for(self, node: int, resume: Callable[[], None]) -> None:
        """Call `resume` once no push to the node is under way."""
        if (key := self.under_way[node]) is not None:
            self._cache.batches.take_out(key, resume)
        else:
            self._waiting.setdefault(node, []).append(resume)

    def take_unread(self, node: int) -> PushedFile:
        """A pushed file has been opened or forgotten."""
        pushed = self.unread.pop(node)
        self._unread_size -= max(pushed[0], _LEAST_COST)
        return pushed

    def _push(self, node: int, file: File) -> None:
        start, stop = file.span
        if (chunk := self._cache.arriving(file.ref, file.version, start, stop)) is not None:
            chunk.waiting.append(partial(self._push, node, file))
            return
        is_free = node in self._inodes and not self._inodes.is_open(node) and node not in self.under_way
        if is_free and self._cache.reads.push(file.ref, file.version, start, stop, node, self._pushed):
            self.under_way[node] = None
            self._single_pushes += 1

    def _pushed(self, node: int, result: Delivery) -> None:
        self._single_pushes -= 1
        is_pushed = result == "delivered" and node in self._inodes
        self.settle(node, (self._inodes.stat(node)[1], 0, None) if is_pushed else None)
        for resume in self._waiting.pop(node, ()):
            resume()
