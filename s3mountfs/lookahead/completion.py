"""Fetches the rest of an open file that has been read nearly whole.

A loader maps a model and leaves a few tensors untouched. Were the object replaced before their first use,
that page fault would be SIGBUS. This waits until the reader has stopped: one that goes on needs no help.
"""

import time
from collections import deque

from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.eventloop import Loop
from s3mountfs.lookahead.streams import Streams
from s3mountfs.model import File, Priority, RequestContext

_QUIET_SECONDS = 0.25
_RETRY_SECONDS = 0.05
_GIVE_UP_AFTER = 10.0
"""Without any room in the cache."""


class Completion:
    def __init__(self, file: File, streams: Streams, cache: ChunkCache, loop: Loop) -> None:
        self.is_pending = False
        self.file, self._streams, self._cache, self._loop = file, streams, cache, loop
        self._ahead, self._bulk = RequestContext(Priority.AHEAD), RequestContext(Priority.BULK)
        self._has_begun = False

    def note_read(self) -> None:
        if not self._has_begun and self._streams.is_nearly_whole:
            self._has_begun = self.is_pending = True
            self._await_quiet(-1)

    def cancel(self) -> bool:
        """Whether it had begun."""
        self._ahead.cancelled = self._bulk.cancelled = True
        self.is_pending = False
        return self._has_begun

    def _await_quiet(self, read_before: int) -> None:
        if not self.is_pending:
            return
        if self._streams.bytes_read != read_before:
            self._loop.call_later(_QUIET_SECONDS, self._await_quiet, self._streams.bytes_read)
        else:
            self._fetch(deque(self._streams.incomplete_chunks(*self.file.span)), time.monotonic())

    def _fetch(self, starts: deque[int], progress_at: float) -> None:
        cache, (ref, version, _) = self._cache, self.file
        while starts and self.is_pending:
            missing = cache.missing(ref, version, starts[0], starts[0] + 1)
            if missing and starts[0] in self._streams.in_blocks:
                missing = cache.missing_blocks(missing[0], missing[0].start, missing[0].stop)
            # Bulk takes only free room on the disk.
            if cache.room_for_bulk() >= REQUEST_SIZE:
                context = self._bulk
            elif self._streams.is_one_stream:  # It has only paused. Memory would not keep the rest for it.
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
