"""The filesystem's operations, for both drivers. They raise, or deliver, typed failures.

Those that take a node run on the loop. `lookup`, `lookup_to_open` and `list` may block, and need a thread.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from s3mountfs import eventloop
from s3mountfs.archives.formats.zip_member import CheckedMembers
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.errors import ManifestError, NotFound, StoreError, Unavailable
from s3mountfs.eventloop import Done, WouldBlock
from s3mountfs.fs import xattrs
from s3mountfs.fs.expiry import Expiry
from s3mountfs.fs.failures import FailureReporter, LookAgain
from s3mountfs.fs.folder_times import FolderTimes
from s3mountfs.fs.inodes import EXPIRED, HAS_PAGES, Inodes
from s3mountfs.fs.open_checks import OpenChecks
from s3mountfs.fs.open_file import OpenFile, ReadDependencies
from s3mountfs.fs.page_cache import PageCache
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.metrics import Metrics
from s3mountfs.model import Caller, Entry, File, Listing, new_tuple
from s3mountfs.namespace.base import Namespace
from s3mountfs.store.store import Store
from s3mountfs.threads import attempt

T = TypeVar("T")
AnswerIoctl = Callable[[Caller, str, bytes, Callable[[bytes], None]], None]
"""On the loop: takes the path that a call was made on, its data, and whom to give the reply."""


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
        folder_times: FolderTimes,
        expiry: Expiry,
        checks: OpenChecks,
    ) -> None:
        self.folder_times, self.attribute = folder_times, partial(xattrs.attribute, store)
        self.known_attributes, self.uri = partial(xattrs.known_attributes, store), store.uri
        self.inodes, self.loop, self.expiry, self.checks = inodes, store.runtime.loop, expiry, checks
        self._namespace, self._store, self._cache = namespace, store, cache
        self._pages, self._lookahead, self._metrics = pages, lookahead, metrics
        self.waits, self.errno_for = lookahead.waits, FailureReporter(metrics).errno_for
        self._reading: dict[int, OpenFile] = {}
        self._read_dependencies = ReadDependencies(
            store, cache, lookahead, CheckedMembers(), expiry.note_change
        )
        self._has_inherited = len(inodes) > 1

    def on_thread(self, path: str, work: Callable[[], T], done: Done[T]) -> None:
        """Work on a known path does not queue behind that on others, which may be waiting out an outage."""
        waiting = [done]
        self.waits.change(1, for_names=True)

        def finish(outcome: T | Exception) -> None:
            if waiting:
                self.waits.change(-1, for_names=True)
                waiting.pop()(outcome)

        def give_up(asked_at: float) -> None:
            if self._store.runtime.scheduler.answered_at < asked_at:
                finish(Unavailable("the store has answered nothing since this queued behind other requests"))

        def job() -> None:
            if waiting:
                self.loop.call_soon_threadsafe(finish, attempt(work))

        tasks = self._store.runtime.tasks
        threads = tasks.reserve if tasks.demand.is_full and self._is_known(path) else tasks.demand
        if not threads.start(job):
            self.loop.call_later(self._store.runtime.scheduler.deadline, give_up, time.monotonic())

    def _is_known(self, path: str) -> bool:
        with suppress(WouldBlock, ManifestError):
            return bool(self.inodes.current(path) or self._namespace.last_seen(path))
        return False

    # Names

    def peek(self, path: str, by_reader: bool = False) -> File | None:
        """The file, if it is known without waiting. `by_reader` counts it among the readers' lookups."""
        try:
            return self._namespace.peek(path, by_reader)
        except (WouldBlock, ManifestError):
            return None

    def peek_list(self, path: str) -> Listing | None:
        with suppress(WouldBlock, ManifestError):
            return self._namespace.peek_list(path)
        return None

    def lookup(self, path: str) -> Entry:
        """After a restart, inodes stand in for what the last server knew, so an outage hides nothing."""
        node = self._has_inherited and self.inodes.current(path)
        if not node or self.inodes.flags(node) & EXPIRED or self._namespace.last_seen(path):
            return self._namespace.lookup(path)
        known_path, old = self.inodes.load(node)
        if old is None or known_path != path:
            return self._namespace.lookup(path)
        try:
            return self._store.runtime.renewals.renew(partial(self._namespace.lookup, path), old)
        except NotFound:
            self.inodes.expire(node)
            raise

    def lookup_to_open(self, path: str) -> Entry:
        """`lookup` and the check of an open in one, for a driver that has no node yet."""
        entry = self.lookup(path)
        if isinstance(entry, File):
            try:
                if check := eventloop.call(self.loop, partial(self.checks.for_file, path, entry)):
                    check()
            except LookAgain:
                return self.lookup(path)
        return entry

    def list(self, path: str) -> Listing:
        self._lookahead.listing(path)
        listing = self._namespace.list(path)
        self._lookahead.listed(path, listing)
        self.folder_times.note(path, listing)
        return listing

    def forget(self, node: int, count: int) -> None:
        if node in self.inodes and self.inodes.forget(node, count):
            self._close(node)
            if node in self._pages.unread:
                self._pages.take_unread(node)

    # Files

    def note_open(self, node: int, uid: int, thread: int) -> None:
        """Call this before the open is checked, so that look-ahead need not wait for the check."""
        self.waits.opens[thread] += 1
        if self._lookahead.follows_opens:
            self._lookahead.opening(new_tuple(Caller, (uid, thread)), self.inodes.path(node))

    def note_check(self, node: int) -> None:
        """The open is about to wait for the store."""
        if not self.inodes.flags(node) & HAS_PAGES and isinstance(file := self.inodes.load(node)[1], File):
            self._lookahead.fetch_beside_check(file)

    def open(self, node: int) -> bool:
        """Count a handle. False if `finish_open` has to follow before the file may be read."""
        inodes, metrics = self.inodes, self._metrics
        flags = inodes.open(node)
        metrics.opens += 1
        metrics.open_files += 1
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
            self.on_thread(path, partial(self._namespace.lookup, path, to_read=True), after_check)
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
                    path,
                    partial(self._namespace.lookup, path),
                    partial(self._read_copy, node, start, size, done),
                )
            opened = self._start_reading(node, path, file)
        stop = min(start + size, opened.size)
        if start >= stop:
            return done(b"")
        try:
            return opened.read(start, stop, request, partial(self._after_read, stop - start, done))
        except (StoreError, WouldBlock) as error:
            return done(error)

    def release(self, node: int) -> None:
        self._metrics.open_files -= self._metrics.open_files > 0
        if self.inodes.close(node) and node in self._reading:
            self._close(node)

    def _start_reading(self, node: int, path: str, file: File) -> OpenFile:
        self._namespace.note_read()
        opened = self._reading[node] = OpenFile(path, file, self._read_dependencies)
        return opened

    def _read_copy(
        self, node: int, start: int, size: int, done: Done[bytes | None], entry: Entry | Exception
    ) -> None:
        if not isinstance(entry, File) or node not in self.inodes:
            return done(entry if isinstance(entry, Exception) else LookAgain())
        if node not in self._reading:
            self._start_reading(node, self.inodes.path(node), entry)
        return self.read(node, start, size, 0, done)

    def _after_read(self, size: int, done: Done[bytes | None], outcome: bytes | Exception | None) -> None:
        if not isinstance(outcome, Exception):
            self._metrics.bytes_read += size
        done(outcome)

    def _note_pushed_read(self, node: int) -> None:
        """Count the open of a pushed file as its read, since the kernel will send no READ."""
        size, mark, tell_fill = self._pages.take_unread(node)
        self._metrics.bytes_read += size
        if tell_fill is not None:
            self._metrics.memory_hits += 1
            self._cache.table.note_prefetch_used(mark, size)
            tell_fill(size)
            return
        path, file = self.inodes.load(node)
        assert isinstance(file, File)
        self._cache.reads.note_pushed_read(file.ref, file.version, *file.span)
        self._lookahead.first_read(path, file, size)

    def _close(self, node: int) -> None:
        if (opened := self._reading.pop(node, None)) is not None:
            opened.close()
