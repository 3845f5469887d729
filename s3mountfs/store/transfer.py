"""One ranged GET across its attempts: each is checked, and goes on from the last good byte."""

from collections.abc import Callable
from contextlib import closing

from s3mountfs.errors import ObjectChanged
from s3mountfs.metrics import Metrics
from s3mountfs.model import Bytes, Errand, ObjectRef, Version
from s3mountfs.store.failures import Cancelled, Progress, Refused, Transient, changed
from s3mountfs.store.lane import Lane, Reply, is_real_etag

Sink = Callable[[Version, Bytes], None]


class Transfer:
    __slots__ = ("_errand", "_metrics", "_position", "_ref", "_sink", "_stop", "conditional", "version")

    def __init__(
        self,
        ref: ObjectRef,
        start: int,
        stop: int,
        version: Version | None,
        sink: Sink,
        errand: Errand,
        metrics: Metrics,
        conditional: bool,
    ) -> None:
        self.version = version
        self.conditional = conditional
        """Whether to send If-Match. The ETag of every reply is compared in any case."""
        self._ref, self._position, self._stop = ref, start, stop
        self._sink, self._errand, self._metrics = sink, errand, metrics

    def attempt(self, lane: Lane) -> Version:
        began_at = self._position
        etag = self.version.etag if self.version and self.conditional else None
        try:
            reply = lane.get(self._ref, began_at, self._stop, etag)
        except ObjectChanged:
            if etag is None or not self._ref.bucket:
                raise
            # A weak ETag never satisfies If-Match, so only a reply can prove a change.
            self.conditional = False
            raise Refused("the store refused If-Match") from None
        with closing(reply.pieces):
            version = self.version = self._agreed_version(reply.version)
            self._stop = min(self._stop, version.size)
            try:
                self._receive(reply, version)
            except Transient as error:
                if self._position == began_at:
                    raise
                if self._position < self._stop:
                    raise Progress(str(error)) from None
        return version

    def _agreed_version(self, found: Version) -> Version:
        expected = self.version
        if expected is None or expected.same_bytes(found):
            return expected or found
        if not is_real_etag(expected.etag):
            if (expected.size, expected.mtime) == (found.size, found.mtime):
                return expected
        elif expected.etag == found.etag:
            raise Transient(f"the reply gives the size as {found.size}, not {expected.size}")
        elif not is_real_etag(found.etag):
            raise Transient("the reply has no ETag, so its version is unknown")
        raise changed(str(self._ref))

    def _receive(self, reply: Reply, version: Version) -> None:
        offset = reply.start
        for piece in reply.pieces:
            self._metrics.bytes_fetched += len(piece)
            skip, keep = self._position - offset, min(self._stop - offset, len(piece))
            offset += len(piece)
            if skip < keep:
                self._sink(version, piece if keep - skip == len(piece) else memoryview(piece)[skip:keep])
                self._position += keep - skip
            # A body that ends with the range is read to its end, which saves the connection.
            if offset > self._stop:
                return
            if self._errand.is_cancelled and self._position < self._stop:
                raise Cancelled(f"{self._ref} is no longer wanted")
        if self._position < self._stop:
            raise Transient(f"the body ended {self._stop - self._position} bytes early")
