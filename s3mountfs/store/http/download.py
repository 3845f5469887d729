"""One attempt at a ranged GET.

The headers are checked when the first byte of the body arrives: status, range, length and version. From then
on, bytes go straight to their place in the sink, which may hand them to a reader at once. That is safe
because Content-Length has ruled out junk in front. A body without a length is held back until it has ended.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done
from s3mountfs.model import Version
from s3mountfs.store.failures import Interrupted, Transient
from s3mountfs.store.http.transport import STOP, Exchange

_NO_WINDOW = memoryview(bytearray())


class Sink(Protocol):
    def begin(self, version: Version) -> None:
        """A reply has proved the version."""

    def window(self, position: int) -> memoryview:
        """Room for at least one of the object's bytes from `position` on."""

    def commit(self, position: int) -> None:
        """The latest window is filled up to `position`."""


class BytesSink:
    """Collects a range in memory, over any number of attempts."""

    def __init__(self, start: int, stop: int, version: Version | None) -> None:
        self.version, self.position = version, start
        self._start, self._buffer = start, memoryview(bytearray(stop - start))

    @property
    def data(self) -> bytes:
        return bytes(self._buffer[: self.position - self._start])

    def begin(self, version: Version) -> None:
        self.version = version

    def window(self, position: int) -> memoryview:
        return self._buffer[position - self._start :]

    def commit(self, position: int) -> None:
        self.position = position


class Body(NamedTuple):
    """The part of an object that a reply holds."""

    version: Version
    start: int
    stop: int


class Download(Exchange, ABC):
    """Its outcome is the object's version."""

    def __init__(self, start: int, stop: int, sink: Sink, timeout: float, done: Done[Version]) -> None:
        super().__init__(timeout, done)
        self._start, self._stop, self._sink = start, stop, sink
        self._accepted: Body | None = None
        self._failure: Exception | None = None
        self._offset = 0
        """Where the body stands in the object, apart from what is in the window."""
        self._window, self._room, self._used = _NO_WINDOW, 0, 0

    @abstractmethod
    def accept(self) -> Body:
        """Check the headers of a reply with a status under 300."""

    @abstractmethod
    def refusal(self) -> StoreError:
        """What any other reply means."""

    @property
    def received(self) -> int:
        """Bytes of the object."""
        return (self._offset + self._used - self._accepted.start if self._accepted else 0) + len(self.body)

    def write(self, piece: memoryview) -> int | None:
        # libcurl calls this for every 16 KiB.
        end = self._used + len(piece)
        if end < self._room:
            self._window[self._used : end] = piece
            self._used = end
            return None
        try:
            if not self.status:
                self._begin()
            if self._accepted is None or self.length is None:
                return super().write(piece)
            return self._place(piece)
        except Exception as error:
            self._failure = error
            return STOP

    def conclude(self, breakage: Transient | None) -> Version:
        if self._failure:
            raise self._failure
        if not self.status:
            if breakage:
                raise breakage
            self._begin()
        if self._accepted is None:
            self.body, refusal = bytearray(), breakage or self.refusal()
            raise refusal
        if self.length is None:
            held, self.body = self.body, bytearray()
            if breakage or len(held) != self._accepted.stop - self._accepted.start:
                raise breakage or Transient("the body is not as long as its Content-Range says")
            self._place(memoryview(held))
        self.flush()
        if self._offset >= self._stop:
            return self._accepted.version
        failure = breakage or Transient(f"the body ended {self._stop - self._offset} bytes early")
        raise Interrupted(str(failure)) if self._offset > self._start else failure

    def _begin(self) -> None:
        self.read_headers()
        if self.status < 300:
            self._accepted = body = self.accept()
            self._offset, self._stop = body.start, min(self._stop, body.version.size)
            self._sink.begin(body.version)

    def _place(self, piece: memoryview) -> int | None:
        if self._offset < self._start:  # The store has ignored Range.
            skipped = min(len(piece), self._start - self._offset)
            self._offset, piece = self._offset + skipped, piece[skipped:]
        while piece:
            if self._offset >= self._stop:
                return STOP
            if not self._room:
                self._window = self._sink.window(self._offset)
                self._room = min(len(self._window), self._stop - self._offset)
            count = min(len(piece), self._room - self._used)
            self._window[self._used : self._used + count] = piece[:count]
            self._used, piece = self._used + count, piece[count:]
            if self._used == self._room:
                self.flush()
        return None

    def flush(self) -> None:
        used, self._offset = self._used, self._offset + self._used
        self._window, self._room, self._used = _NO_WINDOW, 0, 0
        if used:
            self._sink.commit(self._offset)
