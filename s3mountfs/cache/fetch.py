"""The state of one GET, and of the chunks that it is to bring."""

import threading
import time
from collections.abc import Callable

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.model import Bytes, Errand, Version


class Flight:
    """A chunk on its way. Everybody who needs it waits here."""

    __slots__ = ("_landed", "data", "error", "fetch", "hedged", "key", "wanted")

    def __init__(self, key: ChunkKey, fetch: "Fetch") -> None:
        self.key = key
        self.fetch = fetch
        self.wanted = False
        self.hedged = False
        self.data: bytes | None = None
        self.error: Exception | None = None
        # A bare lock costs a tenth of an Event.
        self._landed = threading.Lock()
        self._landed.acquire()

    @property
    def landed(self) -> bool:
        return self.data is not None or self.error is not None

    def land(self, data: bytes | None, error: Exception | None) -> None:
        self.data, self.error = data, error
        self._landed.release()

    def wait(self, seconds: float) -> bool:
        if self._landed.acquire(timeout=seconds):
            self._landed.release()
        return self.landed


class Fetch:
    """One GET for adjacent chunks."""

    __slots__ = ("errand", "insist", "priority", "progressed_at", "version")

    def __init__(self, version: Version, errand: Errand, insist: bool = False) -> None:
        self.version = version
        self.errand = errand
        self.priority = errand.priority
        """What it began as. The errand may be promoted later."""
        self.insist = insist
        self.progressed_at: float | None = None
        """When it started or last brought a chunk."""


class Cutter:
    """Cuts a body into its chunks, and hands each over as soon as it is whole."""

    __slots__ = ("_deliver", "_flights", "_missing", "_pieces")

    def __init__(self, flights: list[Flight], deliver: Callable[[Flight, bytes], None]) -> None:
        self._flights = flights[::-1]
        self._deliver = deliver
        self._pieces: list[Bytes] = []
        self._missing = flights[0].key.stop - flights[0].key.start

    def feed(self, _version: Version, piece: Bytes) -> None:
        while self._flights and len(piece) >= self._missing:
            if len(piece) == self._missing:
                self._pieces.append(piece)
                piece = b""
            else:
                view = memoryview(piece)
                self._pieces.append(view[: self._missing])
                piece = view[self._missing :]
            self._finish_chunk()
        if piece:
            self._pieces.append(piece)
            self._missing -= len(piece)

    def _finish_chunk(self) -> None:
        flight = self._flights.pop()
        flight.fetch.progressed_at = time.monotonic()
        self._deliver(flight, b"".join(self._pieces))
        self._pieces.clear()
        if self._flights:
            key = self._flights[-1].key
            self._missing = key.stop - key.start
