"""A worker's requests to the shared cache. Each is tried once, and has a deadline."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from cachetools import TTLCache

from s3mountfs.cache.messages import Purpose
from s3mountfs.cache.shared.entries import Entry
from s3mountfs.cache.shared.room import WriteRoom
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done, outcome_of
from s3mountfs.model import KIB, MIB
from s3mountfs.store.failures import Transient
from s3mountfs.store.http.replies import parse_time
from s3mountfs.store.http.transport import STOP, Exchange, Transport
from s3mountfs.store.s3.client import quote_key
from s3mountfs.store.s3.refusals import refusal_in
from s3mountfs.store.s3.route import BucketAccess
from s3mountfs.store.s3.signing import Signer

Report = Callable[[Purpose, int, float, str], None]
"""Takes a request's purpose, the bytes that it moved, its seconds, and any problem."""
_READER_SECONDS, _BACKGROUND_SECONDS = 3.0, 10.0
_SLOWEST_RATE = 2 * MIB
_LONGEST_ERROR = 4 * KIB
_TOO_SOON = 429
"""Google and R2 allow one write a second to a key. To a claim, this says that another node was quicker."""
_WRITE_INTERVAL = 1.05
_WRITES_TOO_SOON = 3
_AFTER_CONDITION = (200, 400, 404, 409, 412, _TOO_SOON, 501)


class Found(NamedTuple):
    """What a GET has brought."""

    body: bytes
    headers: dict[str, str]
    is_partial: bool
    etag: str
    """What a conditional write has to name. Under Google's own sign-in, that is the generation."""

    @property
    def age(self) -> int:
        """Seconds since it was written, by the cache's own clock."""
        now, written = (parse_time(self.headers.get(name)) for name in ("date", "last-modified"))
        return now - written if now and written else 0


class Quirks:
    """What a worker has learned about writing to the cache's store. It outlasts a route."""

    def __init__(self) -> None:
        self.takes_conditions = True
        self.etag_quotes: tuple[str, ...] = ('"', "")
        self.limits_writes = False
        self.written_at: TTLCache[str, float] = TTLCache(65536, _WRITE_INTERVAL)
        """When each entry was written, for those of the last second."""


class CacheBucket:
    """Its methods raise StoreError when the cache fails."""

    def __init__(
        self,
        transport: Transport,
        route: BucketAccess,
        prefix: str,
        report: Report,
        quirks: Quirks,
        room: WriteRoom,
    ) -> None:
        self._transport, self._route, self._report = transport, route, report
        self._folder = f"{route.path}/{quote_key(prefix)}"
        self._get_signer, self._put_signer = Signer(route, False), Signer(route, False, has_body=True)
        self._quirks, self._room = quirks, room
        self._has_generations = route.signature == "bearer"
        self._etag_header = "x-goog-generation" if self._has_generations else "etag"
        self.answered_at = 0.0

    async def get(self, entry: Entry, part: tuple[int, int] | None = None) -> Found | None:
        """None if there is nothing. Of an object that is too long for the entry, only the start comes."""
        headers = [f"Range: bytes={part[0]}-{part[1] - 1}"] if part else []
        reply = await self._send("get", entry, headers, None, (200, 206, 404, 416))
        if reply.status == 404:
            return None
        body = b"" if reply.status == 416 else b"".join(reply.parts)
        return Found(body, reply.headers, reply.status != 200, reply.headers.get(self._etag_header, ""))

    async def replace(self, entry: Entry, body: bytes, etag: str | None) -> str | None:
        """Write over what has this ETag, or with None over nothing. Gives the new one, if it was written.

        An empty ETag writes over anything.
        """
        if etag == "":
            reply = await self._put("claim", entry, [], body, (200,))
        elif not self._quirks.takes_conditions:
            reply = await self._put("claim", entry, [], body, (200, _TOO_SOON))
        elif self._has_generations:
            condition = f"x-goog-if-generation-match: {etag or 0}"
            reply = await self._put("claim", entry, [condition], body, _AFTER_CONDITION)
        elif etag is None:
            reply = await self._put("claim", entry, ["If-None-Match: *"], body, _AFTER_CONDITION)
        else:
            reply = await self._put_if_match(entry, body, etag)
        if reply.status in (400, 501):
            await self._put("claim", entry, [], body, (200,))
            self._quirks.takes_conditions = False  # Only now, as 400 has other meanings too.
            return ""
        return reply.headers.get(self._etag_header, "") if reply.status == 200 else None

    async def write(self, entry: Entry, body: bytes) -> None:
        for _ in range(_WRITES_TOO_SOON):
            if (await self._put("write", entry, [], body, (200, _TOO_SOON))).status == 200:
                return
        await self._put("write", entry, [], body, (200,))

    async def _put_if_match(self, entry: Entry, body: bytes, etag: str) -> "_Reply":
        """Ceph refuses an ETag in quotes, and R2 one without. Both are tried until one has worked."""
        quirks, bare, replies = self._quirks, etag.strip('"'), []
        for quote in quirks.etag_quotes:
            condition = f"If-Match: {quote}{bare}{quote}"
            replies.append(reply := await self._put("claim", entry, [condition], body, _AFTER_CONDITION))
            if reply.status == 200:
                quirks.etag_quotes = (quote,)
            if reply.status not in (400, 412, 501):
                return reply
        return next((reply for reply in replies if reply.status == 412), replies[0])

    async def _put(
        self, purpose: Purpose, entry: Entry, headers: list[str], body: bytes, expected: tuple[int, ...]
    ) -> "_Reply":
        quirks = self._quirks
        if quirks.limits_writes and (written_at := quirks.written_at.get(entry.name)):
            with self._room.pausing():
                await asyncio.sleep(written_at + _WRITE_INTERVAL - time.monotonic())
        reply = await self._send(purpose, entry, headers, body, expected)
        quirks.limits_writes |= reply.status == _TOO_SOON
        if reply.status == 200 or purpose == "write":
            quirks.written_at[entry.name] = time.monotonic()
        return reply

    async def _send(
        self,
        purpose: Purpose,
        entry: Entry,
        headers: list[str],
        body: bytes | None,
        expected: tuple[int, ...],
    ) -> "_Reply":
        route, path, began = self._route, self._folder + entry.name, time.monotonic()
        if body is None:
            headers += *self._get_signer.headers("GET", path), "Accept-Encoding: identity"
        else:
            headers += self._put_signer.headers("PUT", path)
        seconds = _BACKGROUND_SECONDS if purpose == "write" else _READER_SECONDS
        seconds += 0 if purpose == "claim" else entry.stored_size // _SLOWEST_RATE

        def start(done: Done[_Reply]) -> None:
            reply = _Reply(self, seconds, done, entry.stored_size + _LONGEST_ERROR)
            self._transport.start(reply, route.network, route.origin + path, headers, body=body)

        try:
            reply = await outcome_of(start)
            if reply.status not in expected or (reply.status == 404 and b"NoSuchBucket" in reply.body):
                raise refusal_in(reply, route, "the shared cache")
        except StoreError as failure:
            self._report(purpose, 0, time.monotonic() - began, str(failure))
            raise
        except asyncio.CancelledError:
            self._report(purpose, 0, 0, "")
            raise
        self.answered_at = time.monotonic()
        size = 0 if reply.status >= 300 else reply.size if body is None else len(body)
        self._report(purpose, size, time.monotonic() - began, "")
        return reply


class _Reply(Exchange):
    """Its timeout is for the whole of it, and up to twice as long while the cache answers others."""

    def __init__(self, bucket: CacheBucket, timeout: float, done: Done[Any], largest: int) -> None:
        super().__init__(timeout, done)
        self.parts: list[bytes] = []
        self.size, self._largest = 0, largest
        self._bucket, self._latest_start = bucket, self.progressed_at + timeout

    def flush(self) -> None:
        self.progressed_at = max(self.progressed_at, min(self._bucket.answered_at, self._latest_start))

    def write(self, piece: memoryview) -> int | None:
        self.parts.append(bytes(piece))
        self.size += len(piece)
        return STOP if self.size > self._largest else None

    def conclude(self, breakage: Transient | None) -> "_Reply":
        super().conclude(None if self.size > self._largest else breakage)
        if self.status >= 300:
            self.body += b"".join(self.parts)
        return self
