"""Reads chunks without a lock, hands changes to the keeper, and turns every failure into a miss."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from s3mountfs.cache.chunk import ChunkKey, ChunkWrite
from s3mountfs.cache.disk import directory as layout
from s3mountfs.cache.disk.direct import DirectReader
from s3mountfs.cache.disk.index import Index, IndexGone, Slot
from s3mountfs.cache.disk.keeper import Keeper
from s3mountfs.cache.disk.ledger import segment_path
from s3mountfs.cache.disk.records import identify, place_of, read_record
from s3mountfs.errors import ConfigError, printable
from s3mountfs.model import KIB, Bytes, ObjectRef

log = logging.getLogger(__name__)
T = TypeVar("T")

SMALLEST_LIMIT = 256 * KIB
_MOST_OPEN_SEGMENTS = 256
_TICK = 1.0
_REST_AFTER_FAILURE = 2.0


class DiskCache:
    """One process's view of a cache directory. All methods are thread-safe, and none raises."""

    def __init__(self, directory: Path, limit: int | None, endpoint: str) -> None:
        """Without a limit, take a share of the free space. Raises ConfigError for a bad directory."""
        if limit is not None and limit < SMALLEST_LIMIT:
            raise ConfigError(
                f"A cache of {limit} bytes is too small. Give --cache-size at least 256KiB, or 0 for none."
            )
        layout.check(directory)
        self.limit = limit or max(layout.default_limit(directory), SMALLEST_LIMIT)
        self._directory = directory
        self._folder = directory / layout.CHUNKS
        self._endpoint = endpoint
        self._keeper: Keeper | None = None
        self._lock = threading.Lock()
        self._segments: dict[int, DirectReader] = {}
        self._reads: dict[int, float] = {}
        self._room = self._used = 0
        self._resting_until = 0.0
        self._warned: set[str] = set()
        self._closed = threading.Event()
        self._change(self._tidy)
        threading.Thread(target=self._keep_house, name="disk-cache", daemon=True).start()

    def read(self, key: ChunkKey, start: int, stop: int) -> Bytes | None:
        """Verified bytes at these offsets within the chunk, or None if it is absent or damaged."""
        identity = identify(self._endpoint, key)
        slot = self._find(identity.tag)
        if slot is None:
            return None
        size = key.stop - key.start
        try:
            file = self._segments.get(slot.segment) or self._open_segment(slot.segment)
            data = read_record(file, slot.offset, size, identity.seed, start, min(stop, size))
        except OSError:
            data = None
        if data is None:
            self._forget(slot)
        else:
            self._reads[slot.segment] = time.time()
        return data

    def __contains__(self, key: ChunkKey) -> bool:
        return self._find(identify(self._endpoint, key).tag) is not None

    def knows(self, ref: ObjectRef) -> bool:
        """Whether the start of some version of the object is here, as far as a short hash can tell."""
        place = place_of(self._endpoint, ref, 0)
        segments = self._ask_index(lambda index: index.segments_at(place))
        return any(map(self._is_stored, segments or ()))

    def write(self, batch: Sequence[ChunkWrite]) -> list[bool]:
        """Offer chunks, and learn which of them the cache now holds."""
        named = [(identify(self._endpoint, chunk.key), chunk) for chunk in batch]
        return self._change(lambda keeper: keeper.admit(named)) or [False] * len(batch)

    def room(self) -> int:
        """Bytes that guesses may still take: free, or held by data that is no longer read."""
        return self._room

    def used(self) -> int:
        return self._used

    def close(self) -> None:
        self._change(Keeper.tidy)
        with self._lock:
            self._closed.set()
            self._keeper = None
            self._segments.clear()

    def _find(self, tag: bytes) -> Slot | None:
        slot = self._ask_index(lambda index: index.find(tag))
        return slot if slot and self._is_stored(slot.segment) else None

    def _is_stored(self, segment: int) -> bool:
        keeper = self._keeper
        return segment != 0 and keeper is not None and segment in keeper.ledger.stored()

    def _ask_index(self, question: Callable[[Index], T]) -> T | None:
        keeper = self._keeper
        if keeper is None:
            return None
        try:
            return question(keeper.index)
        except IndexGone:
            with suppress(OSError):
                keeper.index = Index(self._folder / "index")
                return question(keeper.index)
            return None

    def _open_segment(self, number: int) -> DirectReader:
        if len(self._segments) >= _MOST_OPEN_SEGMENTS:
            self._segments.clear()
        file = self._segments[number] = DirectReader(segment_path(self._folder, number))
        return file

    def _forget(self, slot: Slot) -> None:
        """Drop the slot of a record that could not be read, so that the chunk is stored afresh."""
        self._segments.pop(slot.segment, None)
        # No lock, so a reader never waits for a writer. A lost race costs one slot, and no more.
        if self._find(slot.tag) == slot:
            self._warn_once("damage", "holds damaged data, which is fetched again")
            with suppress(OSError):
                self._ask_index(lambda index: index.put(Slot(slot.tag)))

    def _change(self, job: Callable[[Keeper], T]) -> T | None:
        with self._lock:
            if self._closed.is_set() or time.monotonic() < self._resting_until:
                return None
            try:
                try:
                    return self._run(self._keeper or self._new_keeper(), job)
                except (FileNotFoundError, IndexGone):  # Cleared, deleted or cut just now.
                    return self._run(self._new_keeper(), job)
            except (OSError, ConfigError) as error:
                self._degrade(error)
                return None

    def _new_keeper(self) -> Keeper:
        self._keeper = Keeper(self._directory, self.limit, self._reads)
        return self._keeper

    def _run(self, keeper: Keeper, job: Callable[[Keeper], T]) -> T:
        result = job(keeper)
        self._room, self._used = keeper.room_for_guesses(), keeper.used()
        return result

    def _degrade(self, error: OSError | ConfigError) -> None:
        self._room = 0
        self._resting_until = time.monotonic() + _REST_AFTER_FAILURE
        cause = getattr(error, "strerror", None) or error
        self._warn_once("failure", f"cannot be written ({cause}). Reads go on, uncached where need be")

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            log.warning("The cache in %s %s.", printable(str(self._directory)), message)

    def _keep_house(self) -> None:
        self._ask_index(Index.preload)
        while not self._closed.wait(_TICK):
            self._change(self._tidy)

    def _tidy(self, keeper: Keeper) -> None:
        keeper.tidy()
        stored = keeper.ledger.stored()
        for table in (self._segments, self._reads):
            for number in set(table) - stored:
                table.pop(number, None)
