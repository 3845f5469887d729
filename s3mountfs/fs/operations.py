"""The filesystem's operations, free of libfuse's types. They raise typed failures."""

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.errors import ObjectChanged, S3MountError, StoreError
from s3mountfs.fs.failures import LookAgain
from s3mountfs.fs.kernel_view import KernelView
from s3mountfs.fs.open_file import OpenFile
from s3mountfs.locks import BriefLock
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.metrics import Metrics
from s3mountfs.model import Bytes, Entry, File, Listing
from s3mountfs.namespace.base import Namespace

log = logging.getLogger(__name__)
_RELEASE_PATIENCE = 0.25
"""close() returns before we hear of it, so a handle that looks open may be about to go."""
_RELEASE_PATIENCE_AGAIN = 0.02
"""For a handle that has already outlived one such wait, and so is likely to stay."""


@dataclass(slots=True)
class OpenFolder:
    path: str
    listing: Listing | None = None


class Operations:
    def __init__(
        self, namespace: Namespace, cache: ChunkCache, lookahead: Lookahead, metrics: Metrics
    ) -> None:
        self.files: dict[int, OpenFile] = {}
        self.folders: dict[int, OpenFolder] = {}
        self.invalidate: Callable[[str], bool] = lambda path: False
        """Makes the kernel drop a path's attributes and pages. Returns whether that worked."""
        self._namespace = namespace
        self._cache = cache
        self._lookahead = lookahead
        self._metrics = metrics
        self._handle_numbers = itertools.count(1)
        self._lock = BriefLock()
        self._released = self._lock.condition()
        self._by_path: dict[str, OpenFile] = {}
        self._kernel = KernelView()

    def getattr(self, path: str) -> Entry:
        if (held := self._by_path.get(path)) is not None:
            return held.file
        entry = self._namespace.lookup(path)
        with self._lock:
            if (held := self._by_path.get(path)) is not None:
                return held.file
            self._kernel.tell(path, entry)
        return entry

    def open(self, path: str) -> tuple[int, bool]:
        """Returns the handle, and whether the kernel may keep the pages that it has."""
        self._lookahead.opening(path)
        current: Entry | S3MountError
        try:
            current = self._namespace.resolve(path)
        except S3MountError as error:
            current = error
        with self._lock:
            opened = self._join(path, current) or self._start(path, current)
            opened.handles += 1
            handle = next(self._handle_numbers)
            self.files[handle] = opened
        if not opened.ready:
            opened.ready = self.invalidate(path)
        self._metrics.opens += 1
        return handle, opened.ready

    def read(self, handle: int, start: int, size: int) -> Sequence[Bytes]:
        """Every byte up to the end of the file. The kernel would take fewer for the end."""
        opened = self.files[handle]
        stop = min(start + size, opened.file.size)
        if start >= stop:
            return ()
        try:
            pieces = opened.read(start, stop)
        except ObjectChanged:
            if not opened.gone:
                self._namespace.changed(opened.path)  # Before any parallel read reports the change.
                opened.gone = opened.outdated = True
            raise
        if sum(map(len, pieces)) != stop - start:
            raise StoreError(f"a read of bytes {start} to {stop} gave another length")
        self._metrics.bytes_read += stop - start
        return pieces

    def release(self, handle: int) -> None:
        with self._lock:
            opened = self.files.pop(handle)
            opened.handles -= 1
            if opened.handles:
                return
            del self._by_path[opened.path]
            if opened.outdated:
                self._released.notify_all()
        opened.close()
        if opened.outdated:
            self.invalidate(opened.path)

    def opendir(self, path: str) -> int:
        handle = next(self._handle_numbers)
        self.folders[handle] = OpenFolder(path)
        return handle

    def readdir(self, handle: int, rewind: bool) -> Listing:
        """A handle keeps its listing until it is rewound, so that offsets stay valid."""
        folder = self.folders[handle]
        if folder.listing is None or rewind:
            self._lookahead.listing(folder.path)
            folder.listing = self._namespace.list(folder.path)
            self._lookahead.listed(folder.path, folder.listing)
        return folder.listing

    def releasedir(self, handle: int) -> None:
        del self.folders[handle]

    def refresh(self, path: str) -> None:
        """Make the next stat, open or listing at or below `path` current."""
        self._namespace.forget(path)
        for known in self._kernel.paths_below(path):
            # An open file keeps its pages, which may be all that is left of a mapped checkpoint.
            with self._lock:
                if (held := self._by_path.get(known)) is not None:
                    held.outdated = True
            if held is None:
                self.invalidate(known)

    def _join(self, path: str, current: Entry | S3MountError) -> OpenFile | None:
        held = self._by_path.get(path)
        if held is None or (_is_same(current, held.file) and not held.gone):
            return held
        patience = _RELEASE_PATIENCE if held.gone or not held.outdated else _RELEASE_PATIENCE_AGAIN
        held.outdated = True
        self._released.wait_for(lambda: not held.handles, patience)
        if not held.handles:
            return self._by_path.get(path)
        if held.gone:
            raise ObjectChanged(f"{held.file.ref} has changed, and a program still has the old version open")
        log.debug("%s stays on its old version while it is open", path)
        return held

    def _start(self, path: str, current: Entry | S3MountError) -> OpenFile:
        if isinstance(current, S3MountError):
            raise current
        if not isinstance(current, File) or (ready := self._kernel.claim(path, current)) is None:
            raise LookAgain(path)
        opened = self._by_path[path] = OpenFile(path, current, self._cache, self._lookahead, ready)
        return opened


def _is_same(current: Entry | S3MountError, file: File) -> bool:
    return (
        isinstance(current, File) and current.version.same_bytes(file.version) and current.span == file.span
    )
