"""A path with open handles. It stays on one version until the last of them closes."""

from collections.abc import Sequence

from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.lookahead.read_ahead import ReadAhead
from s3mountfs.model import Bytes, File, ReadRange


class OpenFile:
    def __init__(self, path: str, file: File, cache: ChunkCache, lookahead: Lookahead, ready: bool) -> None:
        self.path = path
        self.file = file
        self.handles = 0
        self.ready = ready
        """The kernel holds no pages of another version."""
        self.outdated = False
        """The store has another version, or none."""
        self.gone = False
        """A read has failed for that reason."""
        self._cache = cache
        self._lookahead = lookahead
        self._unread = True
        self._ahead: ReadAhead | None = None
        self._read: ReadRange | None = file.derived.open(self._read_object) if file.derived else None

    def read(self, start: int, stop: int) -> Sequence[Bytes]:
        return (self._read or self._read_object)(start, stop)

    def close(self) -> None:
        self._read = None  # Breaks the cycle, so that a decompressor's memory goes at once.
        if self._ahead is not None:
            self._lookahead.stop_read_ahead(self._ahead)

    def _read_object(self, start: int, stop: int) -> Sequence[Bytes]:
        if self._unread:
            self._unread = False
            self._lookahead.first_read(self.path, self.file, stop - start)
            self._ahead = self._lookahead.start_read_ahead(self.path, self.file)
        if self._ahead is not None:
            self._ahead.observe(start, stop)
        return self._cache.read(self.file.ref, self.file.version, start, stop)
