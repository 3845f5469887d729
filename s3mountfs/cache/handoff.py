"""Slots in the handoff file: shared memory, where workers put together a read that none can answer alone."""

import ctypes
import itertools
import os

from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.model import MIB

_SPARE_SLOTS = 8
_PUNCH_HOLE = 3
_fallocate = ctypes.CDLL(None).fallocate
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long]


class Handoff:
    """A slot is an offset. A few keep their pages between uses."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._spare: list[int] = []
        self._empty: list[int] = []
        self._new = itertools.count(0, REQUEST_SIZE)

    def take(self) -> int:
        return slots.pop() if (slots := self._spare or self._empty) else next(self._new)

    def read(self, slot: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, slot)

    def give_back(self, slot: int, used: int) -> None:
        if len(self._spare) < _SPARE_SLOTS and used <= MIB:
            self._spare.append(slot)
        else:
            _fallocate(self._descriptor, _PUNCH_HOLE, slot, REQUEST_SIZE)
            self._empty.append(slot)
