"""Cuts the body of a GET into its chunks."""

from collections.abc import Callable

from s3mountfs.model import KIB, Version
from s3mountfs.worker.buffers import Buffer

_STEP = 128 * KIB
"""Readers who wait for a chunk are served after each of these."""


class ChunkSplitter:
    """A download's sink. A hedge writes the same bytes to the same places, so either may get there first."""

    __slots__ = ("_buffers", "_on_arrival", "_on_version")

    def __init__(
        self,
        buffers: list[Buffer],
        on_arrival: Callable[[Buffer], None],
        on_version: Callable[[Version], None] | None,
    ) -> None:
        """`on_version` is for a GET that does not know the version beforehand."""
        self._buffers = buffers[::-1]
        self._on_arrival, self._on_version = on_arrival, on_version

    def begin(self, version: Version) -> None:
        if self._on_version:
            for buffer in self._buffers:
                buffer.key = buffer.key._replace(etag=version.etag, stop=min(buffer.key.stop, version.size))
            self._on_version(version)

    def window(self, position: int) -> memoryview:
        if position >= self._buffers[-1].key.stop:
            self._buffers.pop()
        buffer = self._buffers[-1]
        if not buffer.data:
            buffer.allocate()
        offset = position - buffer.key.start
        return buffer.data[offset : offset - offset % _STEP + _STEP if buffer.waiting else None]

    def commit(self, position: int) -> None:
        buffer = self._buffers[-1]
        if (filled := position - buffer.key.start) > buffer.filled:
            buffer.filled = filled
            if buffer.waiting:
                buffer.wake()
            if position == buffer.key.stop:
                self._on_arrival(buffer)
