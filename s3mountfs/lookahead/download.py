"""Fetches a file from its start, for a reader who takes its parts in another order."""

from collections.abc import Container

from s3mountfs.cache.chunk import REQUEST_SIZE, ChunkKey
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.model import File, Priority, RequestContext


class Download:
    """It goes to memory while that has room, and then to the disk. It moves only when it is told to."""

    def __init__(self, file: File, cache: ChunkCache) -> None:
        self.file, self._cache = file, cache
        self._started_to = self._arrived_to = file.span[0]
        self._ahead, self._bulk = RequestContext(Priority.AHEAD), RequestContext(Priority.BULK)

    def advance(self, window: int, length: int, in_blocks: Container[int] = ()) -> int:
        """Keep `window` bytes of the first `length` on their way. Gives what is left of that window."""
        cache, (ref, version, _), (first, end) = self._cache, self.file, self.file.span
        while self._arrived_to < self._started_to:
            step = min(self._arrived_to + REQUEST_SIZE, self._started_to)
            if cache.arriving(ref, version, self._arrived_to, step):
                break
            self._arrived_to = step
        stop = min(self._arrived_to + window, first + length)
        context = self._ahead
        if cache.table.room_for(Priority.BULK) < 2 * window:
            context, room = self._bulk, min(cache.bulk_headroom(REQUEST_SIZE), cache.room_for_bulk())
            stop = min(stop, self._started_to + room)
        stop = end if stop >= end else stop - stop % REQUEST_SIZE
        # Long steps leave fewer short requests at their ends.
        if stop - self._started_to > (0 if stop == end else window // 8):
            missing = missing_parts(cache, self.file, self._started_to, stop, in_blocks)
            started = cache.fetch_ahead(missing, version, context)
            self._started_to = stop if started == len(missing) else missing[started].start
        return max(0, self._arrived_to + window - end) if self._started_to == end else 0

    def cancel(self) -> bool:
        """Stop. Returns whether it had begun."""
        self._ahead.cancelled = self._bulk.cancelled = True
        return self._started_to > self.file.span[0]


def missing_parts(
    cache: ChunkCache, file: File, start: int, stop: int, in_blocks: Container[int]
) -> list[ChunkKey]:
    """The missing chunks of a range. Those that start at an offset `in_blocks` are given as their blocks."""
    parts = []
    for key in cache.missing(file.ref, file.version, start, stop):
        parts += cache.missing_blocks(key, key.start, key.stop) if key.start in in_blocks else [key]
    return parts
