"""A worker's requests to the shared cache. Each is tried once, and has a deadline."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from s3mountfs.cache.shared.entries import Entry
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done, outcome_of
from s3mountfs.model import KIB, MIB
from s3mountfs.store.failures import Transient
from s3mountfs.store.http.replies import parse_time
from s3mountfs.store.http.route import Route
from s3mountfs.store.http.s3 import quote_key, refusal_in
from s3mountfs.store.http.signing import Signer
from s3mountfs.store.http.transport import STOP, Exchange, Transport

Report = Callable[[str, int, float, str], None]
"""Takes a request's purpose (get, claim or write), the bytes that it moved, its seconds, and any problem."""
_READER_SECONDS, _BACKGROUND_SECONDS = 3.0, 10.0
_SLOWEST_RATE = 2 * MIB
_LONGEST_ERROR = 4 * KIB


class Found(NamedTuple):
    """What a GET has brought."""

    body: bytes
    headers: dict[str, str]
    is_partial: bool

    @property
    def etag(self) -> str:
        return self.headers.get("etag", "")

    @property
    def age(self) -> int:
        """Seconds since it was written, by the cache's own clock."""
        now, written = (parse_time(self.headers.get(name)) for name in ("date", "last-modified"))
        return now - written if now and written else 0


class CacheBucket:
    """Its methods raise StoreError when the cache fails."""

    def __init__(self, transport: Transport, route: Route, prefix: str, report: Report) -> None:
        self._transport, self._route, self._report = transport, route, report
        self._folder = f"{route.path}/{quote_key(prefix)}"
        self._get_signer, self._put_signer = Signer(route, False), Signer(route, False, has_body=True)
        self._takes_conditions = True
        self.answered_at = 0.0

    async def get(self, entry: Entry, part: tuple[int, int] | None = None) -> Found | None:
        """None if there is nothing. Of an object that is too long for the entry, only the start comes."""
        headers = [f"Range: bytes={part[0]}-{part[1] - 1}"] if part else []
        reply = await self._send("get", entry, headers, None, (200, 206, 404, 416))
        if reply.status == 404:
            return None
        body = b"" if reply.status == 416 else b"".join(reply.parts)
        return Found(body, reply.headers, reply.status != 200)

    async def replace(self, entry: Entry, body: bytes, etag: str | None) -> str | None:
        """Write over what has this ETag, or with None over nothing. Gives the new one, if it was written."""
        if not self._takes_conditions or etag == "":
            reply = await self._send("claim", entry, [], body, (200,))
        else:
            condition = "If-None-Match: *" if etag is None else f"If-Match: {etag}"
            reply = await self._send("claim", entry, [condition], body, (200, 400, 404, 409, 412, 501))
        if reply.status in (400, 501):
            await self._send("claim", entry, [], body, (200,))
            self._takes_conditions = False  # Only now, as 400 has other meanings too.
            return ""
        return reply.headers.get("etag", "") if reply.status == 200 else None

    async def write(self, entry: Entry, body: bytes) -> None:
        await self._send("write", entry, [], body, (200,))

    async def _send(
        self, purpose: str, entry: Entry, headers: list[str], body: bytes | None, expected: tuple[int, ...]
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
