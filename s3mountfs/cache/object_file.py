"""An object as a seekable binary file, for the parsers of manifests and archives."""

import io
from typing import Any

from s3mountfs.cache.blocking import ObjectReader
from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.model import KIB, MIB, ObjectRef, Priority, RequestContext, Version

_WINDOW = 32 * MIB
_BUFFER = 8 * KIB
"""Small, or reading the headers of a tar would count as having read most of its members."""


def open_object(
    cache: ObjectReader, ref: ObjectRef, version: Version, *, sequential: bool = True
) -> io.BufferedReader:
    """With `sequential`, what follows each read is fetched ahead."""
    return io.BufferedReader(_ObjectFile(cache, ref, version, sequential), _BUFFER)


class _ObjectFile(io.RawIOBase):
    def __init__(self, cache: ObjectReader, ref: ObjectRef, version: Version, sequential: bool) -> None:
        self._cache, self._ref, self._version = cache, ref, version
        self._context = RequestContext(Priority.AHEAD, cancelled=not sequential)
        self._position = 0
        self._fetched_to = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._version.size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start of an object")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self._position
        if not self._context.cancelled and self._fetched_to < start + _WINDOW - REQUEST_SIZE:
            self._fetched_to = self._cache.prefetch(
                self._ref, self._version, max(start, self._fetched_to), start + _WINDOW, self._context
            )
        filled = 0
        for piece in self._cache.read(
            self._ref, self._version, start, start + min(len(target), REQUEST_SIZE)
        ):
            target[filled : filled + len(piece)] = piece
            filled += len(piece)
        self._position += filled
        return filled

    def close(self) -> None:
        self._context.cancelled = True
        super().close()
