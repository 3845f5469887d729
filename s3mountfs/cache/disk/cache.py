"""One process's view of a cache directory, which turns every failure into a miss.

A record that cannot be read loses its slot, so that the chunk is stored afresh. A shortage of descriptors or
memory says nothing about the record, and costs only that one read.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from s3mountfs import logs
from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import directory as layout
from s3mountfs.cache.disk.files import SHORTAGES
from s3mountfs.cache.disk.index import Index, IndexGone, Slot, new_mount_id
from s3mountfs.cache.disk.limit import SMALLEST_LIMIT
from s3mountfs.cache.disk.reader import RecordReader
from s3mountfs.cache.disk.records import identify, place_of
from s3mountfs.cache.disk.space import CacheSpace
from s3mountfs.cache.disk.writer import CacheWriter
from s3mountfs.errors import ConfigError, printable
from s3mountfs.eventloop import WouldBlock
from s3mountfs.model import Bytes, ObjectRef
from s3mountfs.threads import DiskThreads, Stalled

log = logging.getLogger(__name__)
A = TypeVar("A")
T = TypeVar("T")

_MOST_IDENTITIES = 1024
_MOST_TO_MARK = 50_000
_TICK = 1.0
_REST_AFTER_FAILURE = 2.0
_LOOKUP_PATIENCE, _OPENING_PATIENCE = 0.5, 2.0
_STALL_SECONDS = 5.0
"""How long a report of a stall holds, and how long a figure for the room does."""


class DiskCache:
    """All methods are thread-safe, and none raises. Only the reads, `write` and `close` wait for the disk."""

    def __init__(
        self,
        directory: Path,
        limit: int | None,
        endpoint: str,
        *,
        mount_id: int = 0,
        is_checked: bool = False,
    ) -> None:
        """Without a limit, take a share of the free space. Raises ConfigError for a bad directory.

        If another process of the mount has checked the directory, a stalled disk does not hold this up.
        """
        if limit is not None and limit < SMALLEST_LIMIT:
            raise ConfigError(
                f"A cache of {limit} bytes is too small. Give --cache-size at least 256KiB, or 0 for none."
            )
        self.limit, self._given_limit = limit or SMALLEST_LIMIT, limit
        self.mount_id = mount_id or new_mount_id()
        """Goes with each chunk that is written."""
        self._directory = directory
        self._folder = directory / layout.CHUNKS
        self._endpoint = endpoint
        self._identify = lru_cache(_MOST_IDENTITIES)(partial(identify, endpoint))
        self._reader = RecordReader(self._folder)
        self._writer: CacheWriter | None = None
        self._lock = threading.Lock()
        """Guards the writer. Reads and lookups never take it."""
        self._reads: dict[int, float] = {}
        self._to_mark: deque[ChunkKey] = deque(maxlen=_MOST_TO_MARK)
        self._room = self._used = 0
        self._resting_until = self._bypassed_until = self._measured_at = 0.0
        self._warned: set[str] = set()
        self._closed = threading.Event()
        self._lookups = DiskThreads("disk-lookup", _LOOKUP_PATIENCE)
        self._upkeep = DiskThreads("disk-upkeep", _OPENING_PATIENCE)
        self._has_upkeep = False
        if is_checked:
            with suppress(Stalled):
                self._upkeep.call(partial(self._change, self._tidy))
        else:
            layout.check(directory)
            self._change(self._tidy)
        self._start_upkeep()

    def read(self, key: ChunkKey, start: int, stop: int) -> Bytes | None:
        """Verified bytes at these offsets within the chunk, or None if it is absent or damaged."""
        data = self.read_borrowed(key, start, stop)
        try:
            return None if data is None else bytes(data)
        except MemoryError:
            return None

    def read_borrowed(self, key: ChunkKey, start: int, stop: int) -> memoryview | None:
        """Like `read`, without a copy. This thread's next read, from any cache, overwrites the result."""
        tag, seed = self._identify(key)
        slot = self._find(tag)
        if slot is None:
            return None
        size = key.stop - key.start
        try:
            data = self._reader.read(slot, size, seed, start, min(stop, size))
        except OSError as error:
            if error.errno in SHORTAGES:
                return None
            data = None
        if data is None:
            self._forget(slot)
        else:
            self._reads[slot.segment] = time.time()
        return data

    def __contains__(self, key: ChunkKey) -> bool:
        return self.find([key])[0] is not None

    def find(self, keys: Sequence[ChunkKey]) -> Sequence[Slot | None]:
        """The slots of those that are here."""
        tags = [self._identify(key).tag for key in keys]
        return self._look_up(lambda wait: [self._find(tag, wait) for tag in tags]) or [None] * len(keys)

    def knows(self, ref: ObjectRef) -> bool:
        """Whether the start of some version of the object is here, as far as a short hash can tell."""

        def look(wait: bool) -> bool:
            segments = self._ask_index(Index.segments_at, place_of(self._endpoint, ref, 0), wait)
            return any(self._is_stored(segment, wait) for segment in segments or ())

        return bool(self._look_up(look))

    def note_needs_no_key(self, key: ChunkKey) -> None:
        """Mark a chunk that an earlier release stored, within a second or so."""
        self._to_mark.append(key)

    def note_stall(self) -> None:
        """Reads of the disk do not come back. For a while lookups find nothing, so the store is asked."""
        self._bypassed_until = time.monotonic() + _STALL_SECONDS
        self.warn_of_stall()

    def warn_of_stall(self) -> None:
        self._warn_once("stall", "does not answer. Reads go on, uncached where need be")

    def write(self, batch: Sequence[ChunkWrite]) -> list[bool]:
        """Offer chunks, and learn which the cache now holds, or another process is just writing.

        No reference to their data outlives the call.
        """
        self._start_upkeep()
        named = [(self._identify(chunk.key), chunk) for chunk in batch]
        return self._change(lambda writer: writer.admit(named)) or [False] * len(batch)

    def room(self) -> int:
        """Bytes that prefetch may still take: free, or held by data that is no longer read.

        Like `used`, it is as of the last `write` (an empty one will do), and at most a second old.
        """
        return self._room if time.monotonic() - self._measured_at < _STALL_SECONDS else 0

    def used(self) -> int:
        self._start_upkeep()
        return self._used

    def close(self) -> None:
        self._change(self._tidy)
        with self._lock:
            self._closed.set()
            self._writer = None
            self._reader.close_segments()

    def _look_up(self, look: Callable[[bool], T]) -> T | None:
        """In the kernel's page cache if possible, and otherwise on a thread, for a short while."""
        if time.monotonic() < self._bypassed_until:
            return None
        try:
            return look(False)
        except WouldBlock:
            pass
        try:
            return self._lookups.call(partial(look, True))
        except Stalled:
            self.warn_of_stall()
            return None

    def _find(self, tag: bytes, wait: bool = True) -> Slot | None:
        slot = self._ask_index(Index.find, tag, wait)
        return slot if slot and self._is_stored(slot.segment, wait) else None

    def _is_stored(self, segment: int, wait: bool) -> bool:
        writer = self._writer
        try:
            return segment != 0 and writer is not None and writer.space.table.probably_has(segment, wait)
        except OSError:
            return False

    def _ask_index(self, question: Callable[[Index, A, bool], T], argument: A, wait: bool) -> T | None:
        writer = self._writer
        if writer is None:
            return None
        try:
            try:
                return question(writer.space.index, argument, wait)
            except IndexGone:  # Only a lookup that may wait finds that out.
                writer.space.index = Index(self._folder / "index")
                return question(writer.space.index, argument, wait)
        except OSError:
            return None

    def _forget(self, slot: Slot) -> None:
        """Drop the slot of a record that could not be read, so that the chunk is stored afresh."""
        self._reader.forget(slot)
        try:
            was_evicted = (writer := self._writer) is None or slot.segment not in writer.space.table.stored()
        except OSError:
            return
        # No lock, so a reader never waits for a writer. A lost race costs one slot, and no more.
        if writer and not was_evicted and self._find(slot.tag) == slot:
            self._warn_once("damage", "holds damaged data, which is fetched again")
            with suppress(OSError):
                writer.space.index.put(Slot(slot.tag))

    def _change(self, job: Callable[[CacheWriter], T]) -> T | None:
        with self._lock:
            if self._closed.is_set() or time.monotonic() < self._resting_until:
                return None
            try:
                try:
                    return self._run(self._writer or self._new_writer(), job)
                except (FileNotFoundError, IndexGone):  # Cleared, deleted or cut just now.
                    return self._run(self._new_writer(), job)
            except (OSError, ConfigError) as error:
                self._degrade(error)
                return None

    def _new_writer(self) -> CacheWriter:
        self._writer = CacheWriter(CacheSpace(self._directory, self._given_limit, self._reads), self.mount_id)
        return self._writer

    def _run(self, writer: CacheWriter, job: Callable[[CacheWriter], T]) -> T:
        result = job(writer)
        self._room, self._used = writer.space.room_for_prefetch(), writer.space.used()
        self.limit, self._measured_at = writer.space.limit, time.monotonic()
        return result

    def _degrade(self, error: OSError | ConfigError) -> None:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, OSError) and error.errno in SHORTAGES:  # The next write may well succeed.
            self._reader.close_segments()
            self._warn_once("shortage", f"is intact, but some chunks may not reach it ({cause})")
            return
        self._room = 0
        self._resting_until = time.monotonic() + _REST_AFTER_FAILURE
        self._warn_once("failure", f"cannot be written ({cause}). Reads go on, uncached where need be")

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("The cache in %s %s.", printable(str(self._directory)), message, extra=logs.ONCE)

    def _start_upkeep(self) -> None:
        """Called often, since the thread may have failed to start under a limit on threads."""
        self._has_upkeep = self._has_upkeep or self._upkeep.try_start(self._tidy_periodically)

    def _tidy_periodically(self) -> None:
        if writer := self._writer:
            writer.space.index.preload()
        del writer  # Its descriptors close with the last reference.
        while not self._closed.wait(_TICK):
            self._change(self._tidy)

    def _tidy(self, writer: CacheWriter) -> None:
        writer.space.tidy()
        while self._to_mark:  # Without the directory's lock, as in `_forget`.
            slot = self._find(self._identify(self._to_mark.popleft()).tag)
            if slot and not slot.needs_no_key:
                writer.space.index.put(Slot.stored(*slot[:3]))
        stored = writer.space.table.stored()
        self._reader.close_segments(keep=stored)
        for number in set(self._reads) - stored:
            del self._reads[number]
