"""Policy: what to fetch ahead within one open file."""

from dataclasses import dataclass

from s3mountfs.model import KIB, MIB

_MOST_STREAMS = 32
_HEADER = 3 * MIB
"""A reader that has taken less may only want the header, which the kernel's own read-ahead inflates."""
_FIRST_WINDOW = 16 * MIB
_LARGEST_WINDOW = 128 * MIB
"""For all streams together. That keeps the daemon busy, and more would only cost fresh pages."""
_DENSE_BYTES = 32 * MIB
_DENSE_SHARE = 1 / 12


@dataclass(slots=True, eq=False)
class Stream:
    start: int
    end: int
    fetched_to: int
    taken: int = 0
    """Bytes read at its front."""
    window: int = _FIRST_WINDOW
    widened_at: int = 0

    def widen(self) -> None:
        """The reader has caught up with the fetches. Growing only then keeps a slow reader's memory small."""
        if self.taken - self.widened_at >= self.window // 2:  # The last step has had time to show.
            self.widened_at = self.taken
            self.window = min(self.window * 3 // 2, _LARGEST_WINDOW)

    def wanted_to(self, memory: int, streams: int) -> int:
        """Where to fetch to, if `streams` share `memory`."""
        largest_window = min(memory // streams, max(_LARGEST_WINDOW // streams, _FIRST_WINDOW))
        if self.taken <= MIB:
            return self.end
        if self.taken <= _HEADER - MIB // 4:
            return min(self.start + _HEADER, self.end + largest_window)
        return self.end + min(self.window, largest_window)


class Streams:
    """Follows several sequential readers of one file, whose reads may come slightly out of order."""

    def __init__(self, size: int, chunk_size: int) -> None:
        self._size = size
        self._chunk_size = chunk_size
        self._streams: list[Stream] = []
        self._started = 0
        self._touched: set[int] = set()
        self.bytes_read = 0

    def observe(self, start: int, stop: int) -> Stream:
        self.bytes_read += stop - start
        self._touched.add(start // self._chunk_size)
        for stream in reversed(self._streams):
            slack = min(max(stream.taken, 64 * KIB), 4 * MIB)
            if start <= stream.end + slack and stop >= stream.end - slack:
                self._streams.remove(stream)
                break
        else:
            stream = Stream(start, start, start)
            self._started += 1
            del self._streams[: -_MOST_STREAMS + 1]
        self._streams.append(stream)
        if stop > stream.end:
            stream.taken += stop - max(start, stream.end)
            stream.end = stop
        return stream

    @property
    def sequential(self) -> int:
        """How many streams have gone past their header."""
        return sum(stream.taken > MIB for stream in self._streams)

    @property
    def dense(self) -> bool:
        """Whether much of the file is being read, in large pieces and in no single order."""
        return (
            self._started > 3
            and self.bytes_read >= max(_DENSE_BYTES, self._size * _DENSE_SHARE)
            and self.bytes_read * 2 >= len(self._touched) * min(self._chunk_size, MIB)
        )
