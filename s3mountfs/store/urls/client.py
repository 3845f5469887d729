"""One attempt at a range of a URL.

A URL is read by range only if its server gives a length and a strong ETag, for nothing else proves
that two replies belong to one version. Any other URL is downloaded whole, and served from that copy.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from s3mountfs import threads
from s3mountfs.errors import NotFound, StoreError
from s3mountfs.eventloop import Done
from s3mountfs.model import ObjectRef, Version
from s3mountfs.store.backend import Attempt, AttemptOptions, Client
from s3mountfs.store.failures import Transient, changed
from s3mountfs.store.http.download import Body, Download, Sink
from s3mountfs.store.http.replies import parse_content_range, parse_time
from s3mountfs.store.http.transport import STOP, Exchange, Transport
from s3mountfs.store.urls.spool import Copy, Spool
from s3mountfs.store.urls.web import Refused, Web


class _NeedsCopy(Exception):
    pass


class _Attempt:
    received = 0
    on_stall: Callable[[float], None] | None = None

    def cancel(self) -> None:
        """It runs to its end, as others may be waiting for the same copy."""


class UrlClient(Client):
    def __init__(self, transport: Transport, ca_bundle: str | None, spool_dir: Path | None) -> None:
        self._web, self._spool = Web(transport, ca_bundle), Spool(spool_dir)
        self._tasks: set[asyncio.Task[Version]] = set()

    def get(
        self,
        ref: ObjectRef,
        version: Version | None,
        start: int,
        stop: int,
        sink: Sink,
        options: AttemptOptions,
        done: Done[Version],
    ) -> Attempt:
        def end(task: asyncio.Task[Version]) -> None:
            self._tasks.remove(task)
            if isinstance(outcome := threads.attempt(task.result), Version):
                attempt.received = min(stop, outcome.size) - start
            done(changed(str(ref)) if version and isinstance(outcome, NotFound) else outcome)

        attempt = _Attempt()
        get = self._get(ref, version and version.etag, start, stop, sink, options.timeout)
        self._tasks.add(task := asyncio.create_task(get))
        task.add_done_callback(end)
        return attempt

    async def _get(
        self, ref: ObjectRef, etag: str | None, start: int, stop: int, sink: Sink, timeout: float
    ) -> Version:
        if self._spool.find(ref, etag) is None:
            ranged = partial(_Range, ref, etag, start, stop, sink, timeout)
            if found := await self._web.get(
                ref, [f"Range: bytes={start}-{stop - 1}"], ranged, opening=not etag
            ):
                return Version(*found)
        # Parallel reads of a server without Range would each download everything.
        async with self._spool.lock(ref):
            copy = self._spool.find(ref, etag) or await self._download(ref, timeout, opening=not etag)
        if etag not in (None, copy.version.etag):
            raise changed(str(ref))
        copy.feed(sink, start, stop)
        return copy.version

    async def _download(self, ref: ObjectRef, timeout: float, *, opening: bool) -> Copy:
        whole = partial(_Whole, Copy(ref, self._spool), timeout)
        copy: Copy | None = await self._web.get(ref, [], whole, opening=opening)
        if copy is None:
            raise StoreError(f"{ref} answers a plain GET with HTTP 416")
        self._spool.add(ref, copy)
        return copy


def _strong_etag(reply: Exchange) -> str | None:
    etag = reply.headers.get("etag", "")
    return None if etag.startswith("W/") else etag.strip('"')


class _Range(Download):
    """Its outcome is None where it takes a copy."""

    def __init__(
        self,
        ref: ObjectRef,
        etag: str | None,
        start: int,
        stop: int,
        sink: Sink,
        timeout: float,
        done: Done[Version],
    ) -> None:
        super().__init__(start, stop, sink, timeout, done)
        self._ref, self._etag = ref, etag

    def accept(self) -> Body:
        if self.status not in (200, 206):
            raise Refused(self)
        etag, stop, size = _strong_etag(self), self.length, self.length if self.status == 200 else None
        if self.status == 206:
            with suppress(Transient):
                stop, size = parse_content_range(self.headers.get("content-range"), self._start, self.length)
        if not etag or size is None or stop is None:
            raise _NeedsCopy
        if self._etag not in (None, etag):
            raise changed(str(self._ref))
        if self.status == 200 and self._start:
            raise _NeedsCopy
        return Body(Version(size, etag, parse_time(self.headers.get("last-modified"))), self._start, stop)

    def refusal(self) -> StoreError:
        return Refused(self)

    def conclude(self, breakage: Transient | None) -> Version | None:  # type: ignore[override]
        with suppress(_NeedsCopy):
            return super().conclude(breakage)
        return None


class _Whole(Exchange):
    def __init__(self, copy: Copy, timeout: float, done: Done[Copy]) -> None:
        super().__init__(timeout, done)
        self._copy = copy
        self._failure: StoreError | None = None

    @property
    def received(self) -> int:
        return self._copy.size

    def write(self, piece: memoryview) -> int | None:
        if not self.status:
            self.read_headers()
        if self.status != 200:
            return super().write(piece)
        try:
            self._copy.append(piece)
        except StoreError as error:
            self._failure = error
            return STOP
        return None

    def conclude(self, breakage: Transient | None) -> Copy:
        if self._failure:
            raise self._failure
        super().conclude(breakage)
        if self.status != 200:
            raise Refused(self)
        self._copy.finish(_strong_etag(self), parse_time(self.headers.get("last-modified")))
        return self._copy
