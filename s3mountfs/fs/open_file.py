"""An inode that is being read. All its handles share this."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from s3mountfs import eventloop
from s3mountfs.archives.formats.tar_member import TarMember
from s3mountfs.archives.formats.zip_member import CheckedMembers, ZipMember
from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done, Loop
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.lookahead.read_ahead import ReadAhead
from s3mountfs.model import Bytes, File, ReadRange

OnThread = Callable[[Callable[[], Any], Done[Any]], None]


def is_verbatim(file: File) -> bool:
    """Whether the file is just its span of the object, so that a worker can serve it."""
    return file.derived is None or type(file.derived) is TarMember


class OpenFile:
    def __init__(
        self,
        path: str,
        file: File,
        cache: ChunkCache,
        lookahead: Lookahead,
        loop: Loop,
        checked: CheckedMembers,
    ) -> None:
        self.path, self.file, self.size = path, file, file.size
        self._cache, self._lookahead, self._loop = cache, lookahead, loop
        self.has_failed = False
        """The store has refused its version."""
        self._is_unread, self._is_closed = True, False
        self._ahead: ReadAhead | None = None
        self._decode: ReadRange | None = None
        if isinstance(file.derived, ZipMember):
            self._decode = file.derived.open(self._read_object_from_thread, checked)
        elif file.derived is not None and not is_verbatim(file):
            self._decode = file.derived.open(self._read_object_from_thread)

    def read(
        self, start: int, stop: int, request: int, on_thread: OnThread, done: Done[bytes | None]
    ) -> None:
        if self._decode is None:
            offset = self.file.span[0]
            self._read_object(offset + start, offset + stop, request, done)
        else:
            on_thread(partial(_decoded, self._decode, start, stop), done)

    def close(self) -> None:
        self._is_closed = True
        self._decode = None  # Breaks the cycle, so that a decompressor's memory goes at once.
        if self._ahead is not None:
            self._lookahead.stop_read_ahead(self._ahead)
            self._ahead = None

    def _read_object(self, start: int, stop: int, request: int, done: Done[Any]) -> None:
        if stop > self.file.version.size:
            raise StoreError("it reaches past the end of its archive")
        if self._is_unread and not self._is_closed:
            self._is_unread = False
            self._lookahead.first_read(self.path, self.file, stop - start)
            self._ahead = self._lookahead.start_read_ahead(self.path, self.file)
        if (ahead := self._ahead) is not None:
            ahead.observe(start, stop)
        ref, version, _ = self.file
        self._cache.reads.read(ref, version, start, stop, request, done, ahead.in_blocks if ahead else ())

    def _read_object_from_thread(self, start: int, stop: int) -> Sequence[Bytes]:
        stop = min(stop, self.file.version.size)
        return [
            eventloop.wait_for(self._loop, partial(self._read_object, at, min(at + REQUEST_SIZE, stop), 0))
            for at in range(start, stop, REQUEST_SIZE)
        ]


def _decoded(decode: ReadRange, start: int, stop: int) -> bytes:
    data = b"".join(decode(start, stop))
    if len(data) != stop - start:
        raise StoreError(f"a read of bytes {start} to {stop} gave another length")
    return data
