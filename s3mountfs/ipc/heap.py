"""Records in shared memory, which a new server finds as the old one left them.

A record is a header of 32-bit words and a payload. Its id holds its place and how often that place has been
used, so an id is never given twice. The writer may be killed between any two instructions. So a record comes
to life, and ends, by the store of one word: its count of references.
"""

import mmap
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

_UNIT = 32
_WORDS_PER_UNIT = _UNIT // 4
_CAPACITY, _GENERATION, _LENGTH, REFERENCES, SPARE_A, SPARE_B = range(6)
"""The words of a header. The last three are the owner's."""
_HEADER = 24
_FIRST_SIZE = 1 << 20
_PLACE = 0xFFFFFFFF
_LARGE_UNITS = (256 << 10) // _UNIT
"""The pages of a larger record are given back when it ends."""


def words_of(record: int) -> int:
    """Where a record's header starts in `RecordHeap.words`."""
    return (record & _PLACE) * _WORDS_PER_UNIT


class RecordHeap:
    """For one thread, though others may read."""

    words: memoryview

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._map(max(os.fstat(descriptor).st_size, _FIRST_SIZE))
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        self._end = 0
        for place in self._places():
            self._end = place + self.words[place * _WORDS_PER_UNIT]
            if not self.words[place * _WORDS_PER_UNIT + REFERENCES]:
                self.remove(place)

    def add(self, payload: bytes) -> int:
        """The record starts with one reference."""
        capacity = (len(payload) + _HEADER + _UNIT - 1) // _UNIT
        if capacity > 16:
            capacity = 1 << (capacity - 1).bit_length()
        if free := self._free.get(capacity):
            place = free.pop()
            words, at = self.words, place * _WORDS_PER_UNIT
            words[at + SPARE_A] = words[at + SPARE_B] = 0
        else:
            place, self._end = self._end, self._end + capacity
            if (self._end + 1) * _UNIT > len(self._bytes):
                self._map(2 * (self._end + 1) * _UNIT)
            words, at = self.words, place * _WORDS_PER_UNIT
            words[at] = capacity
        generation = words[at + _GENERATION] = words[at + _GENERATION] % _PLACE + 1
        words[at + _LENGTH] = len(payload)
        start = place * _UNIT + _HEADER
        self._bytes[start : start + len(payload)] = payload
        words[at + REFERENCES] = 1
        return generation << 32 | place

    def remove(self, record: int) -> None:
        at = (record & _PLACE) * _WORDS_PER_UNIT
        self.words[at + REFERENCES] = 0
        self._free[capacity := self.words[at]].append(record & _PLACE)
        if capacity > _LARGE_UNITS:
            first_page = at * 4 // mmap.PAGESIZE + 2  # Clear of the header.
            pages = capacity * _UNIT // mmap.PAGESIZE - 2
            with suppress(OSError):
                self._bytes.madvise(mmap.MADV_REMOVE, first_page * mmap.PAGESIZE, pages * mmap.PAGESIZE)

    def __contains__(self, record: int) -> bool:
        words, at = self.words, (record & _PLACE) * _WORDS_PER_UNIT
        return words[at + _GENERATION] == record >> 32 and words[at + REFERENCES] > 0

    def __getitem__(self, record: int) -> bytes:
        start = (record & _PLACE) * _UNIT + _HEADER
        return self._bytes[start : start + self.words[(record & _PLACE) * _WORDS_PER_UNIT + _LENGTH]]

    def __iter__(self) -> Iterator[int]:
        for place in self._places():
            at = place * _WORDS_PER_UNIT
            if self.words[at + REFERENCES]:
                yield self.words[at + _GENERATION] << 32 | place

    def _places(self) -> Iterator[int]:
        place = 0
        while capacity := self.words[place * _WORDS_PER_UNIT]:
            yield place
            place += capacity

    def _map(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)
        self._bytes = mmap.mmap(self._descriptor, size)
        self.words = memoryview(self._bytes).cast("I")
