"""Read a file out of a tar."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from s3mountfs.model import Bytes, ReadRange


@dataclass(frozen=True, slots=True)
class TarMember:
    size: int
    span: tuple[int, int]

    def open(self, read_object: ReadRange) -> ReadRange:
        offset = self.span[0]
        return lambda start, stop: read_object(offset + start, offset + stop)


@dataclass(frozen=True, slots=True)
class SparseTarMember:
    """A file whose holes were left out: its extents lie back to back in the archive."""

    size: int
    span: tuple[int, int]
    extents: Sequence[tuple[int, int]]

    def open(self, read_object: ReadRange) -> ReadRange:
        offsets = [offset for offset, _ in self.extents]
        stored_at = list(accumulate((length for _, length in self.extents), initial=self.span[0]))

        def read(start: int, stop: int) -> Sequence[Bytes]:
            data = bytearray(stop - start)
            for number in range(max(bisect_right(offsets, start) - 1, 0), bisect_right(offsets, stop)):
                offset, length = self.extents[number]
                low, high = max(start, offset), min(stop, offset + length)
                if low < high:
                    shift = stored_at[number] - offset
                    data[low - start : high - start] = b"".join(read_object(low + shift, high + shift))
            return [bytes(data)]

        return read
