"""One attempt at a range of an entry, by way of the shared cache.

A node that misses writes a claim in the entry's place, on condition that the place is still empty. The one
that succeeds fetches the whole entry from the origin, and writes it over the claim. The others find the
claim, and ask again until the entry is there. Its holder renews a claim while bytes arrive, so one that has
not changed for a few seconds is taken over. No byte depends on a claim: a lost race costs a second fetch.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from s3mountfs.cache.shared.bucket import CacheBucket, Found
from s3mountfs.cache.shared.client import SharedCacheClient
from s3mountfs.cache.shared.entries import Entry, is_claim, new_claim
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done
from s3mountfs.store.backend import Attempt
from s3mountfs.store.failures import Cancelled, Interrupted, TimedOut, Transient

AskOrigin = Callable[[int, int, Done[bytes]], Attempt]
"""Starts a GET for a range of the object."""
_CLAIM_SECONDS = 3.0
_RENEW_SECONDS = 1.0
_SLOW_CLAIM = 0.4
_LONGEST_WAIT = 20.0
"""Bounds the wait for a node that keeps renewing its claim, but has a far slower link."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.04, 0.25


class NotShared(StoreError):
    """The shared cache has not taken an entry."""


class SharedRead:
    """It stands in for the GET to the origin. Its outcome is the range's bytes."""

    received = 0
    on_stall: Callable[[float], None] | None = None

    def __init__(
        self,
        client: SharedCacheClient,
        cache: CacheBucket,
        entry: Entry,
        wanted: tuple[int, int],
        ask_origin: AskOrigin,
        done: Done[bytes],
    ) -> None:
        self._done = done
        self._client, self._cache, self._entry, self._ask_origin = client, cache, entry, ask_origin
        self._start, self._stop = wanted
        self._download: Attempt | None = None
        self._claim: str | None = None
        """The ETag of our claim, if we hold one."""
        self._has_room = self._is_answered = False

    def cancel(self) -> None:
        """A download for a claim goes on, since other nodes may be waiting for it."""
        self._answer(Cancelled("the request is no longer wanted"))
        if self._download and self._claim is None:
            self._download.cancel()

    async def run(self, asks: bool) -> None:
        """Without `asks`, it takes a miss for granted."""
        try:
            data = None
            with suppress(StoreError):
                data = await self._read_or_claim(asks)
            if data is not None:
                self._client.count("hits")
                self._answer(data)
            elif self._claim is not None:
                outcome = await self._fetch_entry()
                self._answer(self._wanted_of(outcome) if isinstance(outcome, bytes) else outcome)
                writing = self._write(outcome)
                del outcome  # Or its memory would be held twice.
                await writing
            elif not self._is_answered:
                self._give_back_room()
                self._answer(await self._fetch(self._start, self._stop))
        finally:
            self._give_back_room()

    async def fill(self) -> None:
        """In place of `run`: it succeeds once the cache has the entry, and fetches for no other purpose."""
        outcome: bytes | Exception = NotShared()
        try:
            with suppress(StoreError):
                outcome = await self._read_or_claim(asks=True) or outcome
            if self._claim is not None:
                fetched = await self._fetch_entry()
                if await self._write(fetched) or isinstance(fetched, Exception):
                    # This cannot resume, so the scheduler must not take a cut body for progress.
                    outcome = Transient(str(fetched)) if isinstance(fetched, Interrupted) else fetched
            self._answer(outcome)
        finally:
            self._give_back_room()

    async def _read_or_claim(self, asks: bool) -> bytes | None:
        found = await self._look_up() if asks else None
        began = changed_at = time.monotonic()
        pause, has_lost = 0.0, False
        while not (isinstance(found, bytes) or self._is_answered):
            now, etag = time.monotonic(), found and found.etag
            if now - began > _LONGEST_WAIT:
                return None
            is_held = found and is_claim(found.body) and max(found.age, now - changed_at) <= _CLAIM_SECONDS
            if not is_held and not await self._try_claim(etag, is_forced=has_lost):
                return None
            if not pause:
                self._client.count("waits")
            pause = min(max(1.5 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            await asyncio.sleep(pause)
            found = self._checked(await self._cache.get(self._entry))
            is_same = not isinstance(found, bytes) and (found and found.etag) == etag
            # If nobody has won either, the store refuses conditions that hold.
            has_lost, changed_at = is_same and not is_held, changed_at if is_same else time.monotonic()
        return found if isinstance(found, bytes) else None

    async def _look_up(self) -> bytes | Found | None:
        entry = self._entry
        start, stop = entry.blocks_around(self._start, self._stop)
        if (start, stop) != (entry.start, entry.stop):
            found = await self._cache.get(entry, entry.stored_range(start, stop))
            if not (found and found.is_partial):
                return self._checked(found)
            if (data := entry.decode(found.body, start, stop)) is not None:
                return data[self._start - start : self._stop - start]
        return self._checked(await self._cache.get(entry))

    def _checked(self, found: Found | None) -> bytes | Found | None:
        """The wanted bytes, or else what is in the entry's place."""
        entry = self._entry
        if found and (data := entry.decode(found.body, entry.start, entry.stop)) is not None:
            return self._wanted_of(data)
        if found and found.body and not is_claim(found.body):
            self._client.count("damaged")
        return found

    async def _try_claim(self, etag: str | None, *, is_forced: bool) -> bool:
        """Whether another node was quicker."""
        self._has_room = self._client.writes and await self._client.room.take(self._entry.stored_size)
        if not (self._has_room and self._client.writes) or self._is_answered:
            return False
        claiming = asyncio.create_task(
            self._cache.replace(self._entry, new_claim(), "" if is_forced else etag)
        )
        if await self._is_overtaken(claiming):
            claiming.cancel()
        else:
            self._claim = await claiming
        if self._claim is None:
            self._give_back_room()
        return self._claim is None

    async def _is_overtaken(self, claiming: asyncio.Task[str | None]) -> bool:
        """SeaweedFS has the losers of a race wait 2 s for its lock, and the entry is there long before."""
        entry = self._entry
        last_block = entry.blocks_around(entry.stop - 1, entry.stop)
        with suppress(StoreError):
            while not (await asyncio.wait([claiming], timeout=_SLOW_CLAIM))[0]:
                found = await self._cache.get(entry, entry.stored_range(*last_block))
                if found and not claiming.done() and entry.decode(found.body, *last_block) is not None:
                    return True
        return False

    async def _fetch_entry(self) -> bytes | Exception:
        outcome = await self._fetch(self._entry.start, self._entry.stop)
        if isinstance(outcome, Interrupted | TimedOut):
            self._client.direct[self._entry.name] = True  # Only a plain GET can resume.
        return outcome

    async def _write(self, outcome: bytes | Exception) -> bool:
        """Put the entry in place of our claim, or else an empty object, which tells others not to wait."""
        if isinstance(outcome, bytes):
            outcome = self._entry.encode(outcome)
            with suppress(StoreError):
                await self._cache.write(self._entry, outcome)
                return True
        with suppress(StoreError):
            await self._cache.replace(self._entry, b"", self._claim)
        return False

    def _wanted_of(self, whole: bytes) -> bytes:
        return whole[self._start - self._entry.start : self._stop - self._entry.start]

    async def _fetch(self, start: int, stop: int) -> bytes | Exception:
        self._client.count("misses")
        outcome: asyncio.Future[bytes | Exception] = asyncio.Future()
        download = self._download = self._ask_origin(start, stop, outcome.set_result)
        download.on_stall, received = self._stalled, 0
        while self._claim is not None and not (await asyncio.wait([outcome], timeout=_RENEW_SECONDS))[0]:
            if download.received > received:
                received = download.received
                with suppress(StoreError):
                    self._claim = (
                        await self._cache.replace(self._entry, new_claim(), self._claim) or self._claim
                    )
        try:
            return await outcome
        finally:
            self._download = None

    def _stalled(self, seconds: float) -> None:
        if self.on_stall and not self._is_answered:
            self._client.direct[self._entry.name] = True  # Or a hedge would wait for our own claim.
            self.on_stall(seconds)

    def _answer(self, outcome: bytes | Exception) -> None:
        if not self._is_answered:
            self._is_answered = True
            self._done(outcome)

    def _give_back_room(self) -> None:
        if self._has_room:
            self._has_room = False
            self._client.room.give_back(self._entry.stored_size)
