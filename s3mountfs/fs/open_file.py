"""An inode that is being read. All its handles share this."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, NamedTuple

from s3mountfs import eventloop
from s3mountfs.archives.formats.tar_member import TarMember
from s3mountfs.archives.formats.zip_member import CheckedMembers, ZipMember
from s3mountfs.cache.chunk import REQUEST_SIZE
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.reads import Read
from s3mountfs.errors import ObjectChanged, StoreError
from s3mountfs.eventloop import Done
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.lookahead.read_ahead import ReadAhead
from s3mountfs.lookahead.waits import FileWaits
from s3mountfs.model import Bytes, File, ReadRange, Version
from s3mountfs.store.store import Store

_ATTEMPTS_AFTER_A_CHANGE = 4
"""A read may join fetches that began before the version's id was known."""


class ReadDependencies(NamedTuple):
    store: Store
    cache: ChunkCache
    lookahead: Lookahead
    checked_members: CheckedMembers
    on_change: Callable[[str], None]
    """Hears the path of a file whose version the store has refused."""


def is_verbatim(file: File) -> bool:
    """Whether the file is just its span of the object, so that a worker can serve it."""
    return file.derived is None or type(file.derived) is TarMember


class OpenFile:
    def __init__(self, path: str, file: File, dependencies: ReadDependencies) -> None:
        self.path, self.file, self.size = path, file, file.size
        self._store, self._cache, self._lookahead, checked, self._on_change = dependencies
        self._waits = FileWaits(self._lookahead.waits, path)
        self._has_changed = self._reads_kept_version = False
        self._awaiting_id: list[Callable[[], None]] | None = None
        """The reads that wait while the bucket's history is searched."""
        self._is_unread, self._is_closed = True, False
        self._ahead: ReadAhead | None = None
        self._in_blocks: Container[int] = ()
        self._decode: ReadRange | None = None
        if isinstance(file.derived, ZipMember):
            self._decode = file.derived.open(self._read_object_from_thread, checked)
        elif file.derived is not None and not is_verbatim(file):
            self._decode = file.derived.open(self._read_object_from_thread)

    def read(self, start: int, stop: int, request: int, done: Done[bytes | None]) -> None:
        if self._decode is None:
            offset = self.file.span[0]
            self._read_object(offset + start, offset + stop, request, done)
        else:
            self._store.runtime.tasks.decoding.run(
                partial(_decoded, self._decode, start, stop), self._store.runtime.loop, done
            )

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
            if self._ahead is not None:
                self._in_blocks = self._ahead.in_blocks
            elif self.file.derived is not None:
                self._in_blocks = self._lookahead.chunks_in_blocks(self.path, self.file)
        if (ahead := self._ahead) is not None:
            ahead.observe(start, stop)
        self._attempt(start, stop, request, done, _ATTEMPTS_AFTER_A_CHANGE)

    def _attempt(self, start: int, stop: int, request: int, done: Done[Any], attempts_left: int) -> None:
        ref, version, _ = self.file
        finish = partial(self._finish, start, stop, request, done, attempts_left)
        self._cache.reads.serve(
            Read(ref, version, start, stop, request, finish, self._in_blocks, self._waits)
        )

    def _finish(
        self, start: int, stop: int, request: int, done: Done[Any], attempts_left: int, outcome: Any
    ) -> None:
        if not isinstance(outcome, ObjectChanged):
            return done(outcome)
        if not self._has_changed:
            self._has_changed = True
            self._on_change(self.path)
            self._search_history()
        if self._awaiting_id is not None:
            return self._awaiting_id.append(
                partial(self._finish, start, stop, request, done, attempts_left, outcome)
            )
        if self._reads_kept_version and attempts_left:
            return self._attempt(start, stop, request, done, attempts_left - 1)
        return done(outcome)

    def _search_history(self) -> None:
        """A versioned bucket still has what was replaced, so the handle goes on by that version's id."""
        ref, version, _ = self.file
        if not version.id:
            self._awaiting_id = []
            search = partial(self._store.backend_for(ref).kept_version, ref, version)
            self._store.runtime.tasks.demand.run(search, self._store.runtime.loop, self._pin)

    def _pin(self, kept: Version | Exception | None) -> None:
        if isinstance(kept, Version):
            self.file, self._reads_kept_version = self.file._replace(version=kept), True
            if self._ahead is not None:
                self._ahead.pin(self.file)
        waiting, self._awaiting_id = self._awaiting_id or [], None
        for resume in waiting:
            resume()

    def _read_object_from_thread(self, start: int, stop: int) -> Sequence[Bytes]:
        stop = min(stop, self.file.version.size)
        return [
            eventloop.wait_for(
                self._store.runtime.loop, partial(self._read_object, at, min(at + REQUEST_SIZE, stop), 0)
            )
            for at in range(start, stop, REQUEST_SIZE)
        ]


def _decoded(decode: ReadRange, start: int, stop: int) -> bytes:
    data = b"".join(decode(start, stop))
    if len(data) != stop - start:
        raise StoreError(f"a read of bytes {start} to {stop} gave another length")
    return data
