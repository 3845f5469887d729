"""Fetches ahead within one large open file."""

from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.lookahead.streams import Stream, Streams
from s3mountfs.model import File, Priority, RequestContext


class ReadAhead:
    def __init__(
        self, path: str, file: File, cache: ChunkCache, peers: set["ReadAhead"], whole_file: bool
    ) -> None:
        """`peers` share the memory. `whole_file` allows fetching all of a file that is read densely."""
        self.path = path
        self._file, self._cache, self._peers = file, cache, peers
        self._dense_cursor, self._stop = file.span
        self._whole_file = whole_file and not file.version.cold
        self._ahead, self._bulk = RequestContext(Priority.AHEAD), RequestContext(Priority.BULK)
        self.streams = Streams(file.size, cache.chunk_size)
        peers.add(self)

    def observe(self, start: int, stop: int) -> None:
        self._follow(self.streams.observe(start, stop), start)
        if self._whole_file and self._dense_cursor < self._stop and self.streams.dense:
            self._fill()

    def close(self) -> None:
        self._ahead.cancelled = self._bulk.cancelled = True
        self._peers.discard(self)

    def _follow(self, stream: Stream, start: int) -> None:
        cache = self._cache
        if cache.arriving(self._file.ref, self._file.version, stream.end - 1, stream.end):
            stream.widen()
        streams = max(1, len(self._peers) * self.streams.sequential)
        wanted_to = min(stream.wanted_to(cache.memory.guess_limit, streams), self._stop)
        if wanted_to <= stream.end:
            return
        # A short window takes small requests, so that several run side by side.
        side_by_side = 8 if streams == 1 else 4
        request_size = min(max((wanted_to - stream.end) // side_by_side, cache.chunk_size), REQUEST_SIZE)
        begin = max(stream.fetched_to, start)
        if wanted_to < self._stop:
            wanted_to -= wanted_to % cache.chunk_size
        if wanted_to - begin >= request_size or begin < wanted_to == self._stop:
            stream.fetched_to = cache.prefetch(
                self._file.ref, self._file.version, begin, wanted_to, self._ahead, request_size=request_size
            )

    def _fill(self) -> None:
        """Each read tops the fill up, so it ends when the reader does."""
        cache, cursor = self._cache, self._dense_cursor
        step = min(cache.bulk_headroom(REQUEST_SIZE), cache.room_for_bulk())
        if step >= REQUEST_SIZE:
            stop = min(cursor + step - step % REQUEST_SIZE, self._stop)
            self._dense_cursor = cache.prefetch(self._file.ref, self._file.version, cursor, stop, self._bulk)
