"""The filesystem's operations, for both drivers. They raise, or deliver, typed failures.

Those that take a node run on the loop. `lookup`, `list` and `refresh` may block, and need a thread.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from s3mountfs.archives.formats.zip_member import CheckedMembers
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.errors import ManifestError, ObjectChanged, StoreError
from s3mountfs.eventloop import Done, WouldBlock, attempt
from s3mountfs.fs import xattrs
from s3mountfs.fs.failures import LookAgain
from s3mountfs.fs.folder_times import FolderTimes
from s3mountfs.fs.inodes import HAS_PAGES, Inodes
from s3mountfs.fs.open_file import OpenFile
from s3mountfs.fs.page_cache import PageCache
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, Entry, File, Listing, ObjectRef, Version
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.renewal import Renewals
from s3mountfs.store.store import Store

T = TypeVar("T")


class Operations:
    def __init__(
        self,
        namespace: Namespace,
        inodes: Inodes,
        store: Store,
        cache: ChunkCache,
        pages: PageCache,
        lookahead: Lookahead,
        metrics: Metrics,
        kernel_ttl: float,
        folder_times: FolderTimes,
    ) -> None:
        self.folder_times, self.attribute = folder_times, partial(xattrs.attribute, store)
        self.known_attributes, self.uri = partial(xattrs.known_attributes, store), store.uri
        folder_times.on_move = self._expire_folder
        self.inodes, self.loop = inodes, store.loop
        self.expire: Callable[[int, str], None] = lambda node, path: None
        """Makes the kernel ask about a node again. It needs a thread."""
        self._namespace, self._tasks, self._cache = namespace, store.tasks, cache
        self._pages, self._lookahead, self._metrics = pages, lookahead, metrics
        self._kernel_ttl = kernel_ttl
        self._refused: dict[tuple[ObjectRef, str], None] = {}
        """Objects with the ETags that the store has refused, while the kernel may still offer them."""
        cache.on_change = self._note_change
        self._reading: dict[int, OpenFile] = {}
        self._checked_members = CheckedMembers()
        self._inherited = Renewals(store) if len(inodes) > 1 else None
        """After a restart the inodes stand in for expired metadata, so that an outage does not hide them."""

    def on_thread(self, work: Callable[[], T], done: Done[T]) -> None:
        self._tasks.start(lambda: self.loop.call_soon_threadsafe(done, attempt(work)), DEMAND)

    # Names

    def peek(self, path: str) -> File | None:
        """The file, if it is known without waiting."""
        try:
            return self._namespace.peek(path)
        except (WouldBlock, ManifestError):
            return None

    def lookup_known(self, path: str) -> File | None:
        """`peek`, for a reader's lookup."""
        try:
            return self._namespace.lookup_known(path)
        except (WouldBlock, ManifestError):
            return None

    def peek_list(self, path: str) -> Listing | None:
        with suppress(WouldBlock, ManifestError):
            return self._namespace.peek_list(path)
        return None

    def lookup(self, path: str) -> Entry:
        if self._inherited and (node := self.inodes.current(path)):
            known_path, old = self.inodes.load(node)
            if old is not None and known_path == path:
                return self._inherited.renew(partial(self._namespace.lookup, path), old)
        return self._namespace.lookup(path)

    def list(self, path: str) -> Listing:
        self._lookahead.listing(path)
        listing = self._namespace.list(path)
        self._lookahead.listed(path, listing)
        self.folder_times.note(path, listing)
        return listing

    def refresh(self, path: str) -> None:
        """Make the next stat, open or listing at or below `path` current."""
        self._namespace.forget(path)
        for folder in self.folder_times.forget(path):
            self._expire_folder(folder)
        for node, known in self.inodes.below(path):
            self.expire(node, known)

    def _expire_folder(self, path: str) -> None:
        if (node := self.inodes.current(path)) is not None and self.inodes.is_folder(node):
            self.expire(node, path)

    def forget(self, node: int, count: int) -> None:
        if node in self.inodes and self.inodes.forget(node, count):
            self._close(node)
            if node in self._pages.unread:
                self._pages.take_receipt(node)

    # Files

    def open(self, node: int) -> bool:
        """Count a handle. False if `finish_open` has to follow before the file may be read."""
        inodes, metrics = self.inodes, self._metrics
        if self._refused:
            self._check_current(node)
        flags = inodes.open(node)
        metrics.opens += 1
        metrics.open_files += 1
        if self._lookahead.follows_opens:
            self._lookahead.opening(inodes.path(node))
        if node in self._pages.unread:
            self._note_pushed_read(node)
        if node in self._pages.under_way:
            return False
        if not flags & HAS_PAGES:
            return inodes.stat(node)[1] > 0 and inodes.note_pages(node)
        return True

    def finish_open(self, node: int, done: Done[None]) -> None:
        def after_push() -> None:
            if node in self._pages.unread:
                self._note_pushed_read(node)
            self.inodes.note_pages(node)
            done(None)

        def after_check(outcome: object) -> None:
            if isinstance(outcome, Exception):
                self.release(node)
            done(outcome if isinstance(outcome, Exception) else None)

        if node in self._pages.under_way:
            self._pages.wait_for(node, after_push)
            return
        # The kernel never reads an empty file, so a zip member that only claims to be one is checked here.
        path, file = self.inodes.load(node)
        if isinstance(file, File) and file.derived is not None:
            self.on_thread(partial(self._namespace.resolve, path), after_check)
        else:
            done(None)

    def read(self, node: int, start: int, size: int, request: int, done: Done[bytes | None]) -> None:
        """Every byte up to the end of the file, since the kernel would take fewer for the end.

        With the kernel's `request`, a worker may answer it. The outcome is then None.
        """
        if (opened := self._reading.get(node)) is None:
            path, file = self.inodes.load(node)
            if not isinstance(file, File):
                return self.on_thread(
                    partial(self._namespace.lookup, path), partial(self._read_copy, node, start, size, done)
                )
            opened = self._start_reading(node, path, file)
        stop = min(start + size, opened.size)
        if start >= stop:
            return done(b"")
        try:
            return opened.read(
                start, stop, request, self.on_thread, partial(self._after_read, node, stop - start, done)
            )
        except (StoreError, WouldBlock) as error:
            return done(error)

    def release(self, node: int) -> None:
        self._metrics.open_files -= self._metrics.open_files > 0
        if self.inodes.close(node) and node in self._reading:
            self._close(node)

    def _start_reading(self, node: int, path: str, file: File) -> OpenFile:
        self._namespace.note_read()
        opened = self._reading[node] = OpenFile(
            path, file, self._cache, self._lookahead, self.loop, self._checked_members
        )
        return opened

    def _read_copy(
        self, node: int, start: int, size: int, done: Done[bytes | None], entry: Entry | Exception
    ) -> None:
        if not isinstance(entry, File) or node not in self.inodes:
            return done(entry if isinstance(entry, Exception) else LookAgain())
        if node not in self._reading:
            self._start_reading(node, self.inodes.path(node), entry)
        return self.read(node, start, size, 0, done)

    def _after_read(
        self, node: int, size: int, done: Done[bytes | None], outcome: bytes | Exception | None
    ) -> None:
        if not isinstance(outcome, Exception):
            self._metrics.bytes_read += size
        elif (
            isinstance(outcome, ObjectChanged)
            and (opened := self._reading.get(node))
            and not opened.has_failed
        ):
            opened.has_failed = True
            with suppress(WouldBlock, ManifestError):
                self._namespace.changed(opened.path)
            self._tasks.start(partial(self.expire, node, opened.path), DEMAND)
        done(outcome)

    def _note_change(self, ref: ObjectRef, version: Version) -> None:
        if (refused := (ref, version.etag)) not in self._refused:
            self._refused[refused] = None
            self.loop.call_later(self._kernel_ttl, self._refused.pop, refused)

    def _check_current(self, node: int) -> None:
        """On ESTALE the kernel looks the path up again, and opens what it finds."""
        path, file = self.inodes.load(node)
        if isinstance(file, File) and (file.ref, file.version.etag) in self._refused:
            known = self.peek(path)
            if known is None or not known.version.same_bytes(file.version):
                raise LookAgain(path)

    def _note_pushed_read(self, node: int) -> None:
        """No READ will come, so the open stands for it."""
        size, mark, tell_fill = self._pages.take_receipt(node)
        self._metrics.bytes_read += size
        if tell_fill is not None:
            self._metrics.memory_hits += 1
            self._cache.note_guess_read(mark, size)
            tell_fill(size)
            return
        path, file = self.inodes.load(node)
        assert isinstance(file, File)
        self._cache.reads.note_pushed_read(file.ref, file.version, *file.span)
        self._lookahead.first_read(path, file, size)

    def _close(self, node: int) -> None:
        if (opened := self._reading.pop(node, None)) is not None:
            opened.close()
