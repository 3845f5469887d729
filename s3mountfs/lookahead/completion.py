"""Fetches the rest of an open file that has been read nearly whole.

A loader maps a model and leaves a few tensors untouched. Were the object replaced before their first use,
that page fault would be SIGBUS. This waits until the reader has stopped: one that goes on needs no help.
"""

import time
from array import array
from collections import deque

from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.eventloop import Loop
from s3mountfs.lookahead.download import missing_parts
from s3mountfs.lookahead.streams import Streams
from s3mountfs.model import File, Priority, RequestContext

_NEARLY_WHOLE = 3 / 4
_QUIET_SECONDS = 0.25
_RETRY_SECONDS = 0.05
_GIVE_UP_AFTER = 10.0
"""Seconds for which it waits while the cache has no room."""


class Coverage:
    """How much of each chunk of a file has been read. It outlasts a close, as the kernel's pages do."""

    def __init__(self, file: File, chunk_size: int) -> None:
        start, stop = file.span
        self.total = 0
        self._first, self._chunk_size = start // chunk_size, chunk_size
        self._read = array("I", [0]) * (-(-stop // chunk_size) - self._first)

    def __len__(self) -> int:
        return len(self._read)

    def add(self, start: int, stop: int) -> None:
        size = self._chunk_size
        for chunk in range(start // size, (stop - 1) // size + 1):
            count = min(stop, (chunk + 1) * size) - max(start, chunk * size)
            count = min(count, size - self._read[chunk - self._first])
            self._read[chunk - self._first] += count
            self.total += count

    def incomplete_chunks(self) -> list[int]:
        """The starts of the chunks that have not been read whole."""
        size = self._chunk_size
        return [chunk * size for chunk, count in enumerate(self._read, self._first) if count < size]


class Completion:
    def __init__(
        self, file: File, coverage: Coverage, streams: Streams, cache: ChunkCache, loop: Loop
    ) -> None:
        self.is_pending = False
        self.file, self._streams, self._cache, self._loop = file, streams, cache, loop
        self._ahead, self._bulk = RequestContext(Priority.AHEAD), RequestContext(Priority.BULK)
        self._coverage, self._has_begun = coverage, False

    def note_read(self, start: int, stop: int) -> None:
        self._coverage.add(start, stop)
        if not self._has_begun and self._coverage.total >= self.file.size * _NEARLY_WHOLE:
            self._has_begun = self.is_pending = True
            self._await_quiet(-1)

    def cancel(self) -> bool:
        """Stop. Returns whether it had begun."""
        self._ahead.cancelled = self._bulk.cancelled = True
        self.is_pending = False
        return self._has_begun

    def _await_quiet(self, read_before: int) -> None:
        if not self.is_pending:
            return
        if self._streams.bytes_read != read_before:
            self._loop.call_later(_QUIET_SECONDS, self._await_quiet, self._streams.bytes_read)
        else:
            self._fetch(deque(self._coverage.incomplete_chunks()), time.monotonic())

    def _fetch(self, starts: deque[int], progress_at: float) -> None:
        cache, version = self._cache, self.file.version
        while starts and self.is_pending:
            missing = missing_parts(cache, self.file, starts[0], starts[0] + 1, self._streams.in_blocks)
            # Bulk takes only free room on the disk.
            if cache.room_for_bulk() >= REQUEST_SIZE:
                context = self._bulk
            elif any(stream.taken >= self.file.size * _NEARLY_WHOLE for stream in self._streams.live):
                # A stream has only paused, and memory would not keep the rest for it.
                starts.clear()
                break
            else:
                context = self._ahead
            if cache.fetch_ahead(missing, version, context) < len(missing):
                break
            starts.popleft()
            progress_at = time.monotonic()
        self.is_pending &= bool(starts) and time.monotonic() - progress_at < _GIVE_UP_AFTER
        if self.is_pending:
            self._loop.call_later(_RETRY_SECONDS, self._fetch, starts, progress_at)
