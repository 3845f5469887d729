"""Policy: what to fetch within one open file, for a read and ahead of it."""

from dataclasses import dataclass

from s3mountfs.model import KIB, MIB

_MOST_STREAMS = 32
_HEADER = 3 * MIB
"""A reader that has taken less may only want the header, which the kernel's own read-ahead inflates."""
_FIRST_WINDOW = 16 * MIB
_DENSE_BYTES = 32 * MIB
_DENSE_SHARE = 1 / 12
_SHORT_STREAM = MIB
"""The most that the kernel makes of one small read."""
_BLOCK_MISSES = 3
"""After this many visits to one chunk, its other blocks are fetched too."""
_MOST_CHUNKS_KEPT = 200_000


@dataclass(slots=True, eq=False)
class Stream:
    start: int
    end: int
    fetched_to: int
    taken: int = 0
    """Bytes read at its front."""
    window: int = _FIRST_WINDOW
    widened_at: int = 0
    guessed: int = 0
    """Bytes that were fetched ahead for it."""

    @property
    def unread(self) -> int:
        return min(self.guessed, max(0, self.fetched_to - self.end))

    def widen(self, largest_window: int) -> None:
        """The reader has caught up with the fetches. Growing only then keeps a slow reader's memory small."""
        if self.taken - self.widened_at >= self.window // 2:  # The last step has had time to show.
            self.widened_at = self.taken
            self.window = max(self.window, min(self.window * 3 // 2, largest_window))

    def wanted_to(self, largest_window: int, is_announced: bool, is_excerpt: bool) -> int:
        """Where to fetch to. A stream that `is_announced` need not prove itself first.

        One that `is_excerpt`, such as a column or a clip, may end at any moment, and earns its window.
        """
        window = min(self.window, largest_window)
        if is_announced:
            return self.end + window
        if is_excerpt:
            return self.end + min(window, max(0, self.taken - _HEADER))
        if self.taken <= MIB:
            return self.end
        if self.taken <= _HEADER - MIB // 4:
            return min(self.start + _HEADER, self.end + largest_window)
        return self.end + window

    def wanted_for_a_tensor(self, largest_window: int) -> int:
        """Tensors are tiny or many megabytes long, so one that outlasts two reads is likely to go on."""
        return self.end + min(self.window, largest_window, 4 * self.taken) * (self.taken > 2 * _SHORT_STREAM)


def window_of_one(streams: int, memory: int, link_window: int) -> int:
    """The largest window of each of several streams, which share the memory and the link."""
    return min(memory // streams, max(link_window // streams, min(link_window, _FIRST_WINDOW)))


class Streams:
    """Follows several sequential readers of one file, whose reads may come slightly out of order."""

    def __init__(self, size: int, chunk_size: int) -> None:
        self._size = size
        self._chunk_size = chunk_size
        self.live: list[Stream] = []
        self.ended: list[Stream] = []
        """For the caller to clear."""
        self.in_blocks: dict[int, int] = {}
        """The chunks that are read block by block, by their start, with the number of visits."""
        self._started = self._long = 0
        self._touched: set[int] = set()
        self.bytes_read = 0

    def observe(self, start: int, stop: int) -> Stream:
        self.bytes_read += stop - start
        if len(self._touched) < _MOST_CHUNKS_KEPT:
            self._touched.add(start // self._chunk_size)
        for stream in reversed(self.live):
            slack = min(max(stream.taken, 64 * KIB), 4 * MIB)
            if start <= stream.end + slack and stop >= stream.end - slack:
                self.live.remove(stream)
                break
        else:
            stream = Stream(start, start, start)
            self._started += 1
            if len(self.live) >= _MOST_STREAMS:
                self.ended.append(self.live.pop(0))
        self.live.append(stream)
        if stop > stream.end:
            was_short = stream.taken <= _SHORT_STREAM
            stream.taken += stop - max(start, stream.end)
            stream.end = stop
            self._long += was_short and stream.taken > _SHORT_STREAM
        return stream

    def is_sparse(self, stream: Stream) -> bool:
        """Whether a read of this stream is likely to be all that is wanted of its chunk."""
        are_mostly_long = self._long >= 4 and 2 * self._long > self._started - _MOST_STREAMS // 4
        return stream.taken <= _SHORT_STREAM and not (are_mostly_long or self.dense)

    @property
    def is_past_header(self) -> bool:
        return self.bytes_read > _HEADER

    @property
    def are_inflated(self) -> bool:
        """Whether the reads look like the kernel's read-around for scattered page faults."""
        is_large = self.bytes_read > self._started * _SHORT_STREAM * 3 // 4
        return self._started > 2 * _MOST_STREAMS and self._long < 4 and is_large and not self.dense

    def note_blocks(self, start: int, stop: int) -> None:
        """The range is read by blocks. Its chunks then stay that way, so that no byte is fetched twice."""
        if len(self.in_blocks) > _MOST_CHUNKS_KEPT:
            self.in_blocks.clear()
        for chunk in range(start - start % self._chunk_size, stop, self._chunk_size):
            self.in_blocks[chunk] = self.in_blocks.get(chunk, 0) + 1

    def is_popular(self, offset: int) -> bool:
        return self.in_blocks.get(offset - offset % self._chunk_size, 0) > _BLOCK_MISSES

    @property
    def sequential(self) -> int:
        """How many streams have gone past their header."""
        return sum([stream.taken > MIB for stream in self.live])

    @property
    def dense(self) -> bool:
        """Whether much of the file is being read, in large pieces and in no single order."""
        return (
            self._started > 3
            and self.bytes_read >= max(_DENSE_BYTES, self._size * _DENSE_SHARE)
            and self.bytes_read * 2 >= len(self._touched) * min(self._chunk_size, MIB)
        )
