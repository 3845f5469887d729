"""Makes opens current, by a HEAD wherever that is cheap beside the work: for large files, and outside epochs.

An epoch trusts the TTL, and one of its files a second is checked in the background.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from s3mountfs.errors import AccessDenied, ManifestError, NotFound, S3MountError, StoreError
from s3mountfs.eventloop import Loop, WouldBlock
from s3mountfs.fs.epochs import Epochs
from s3mountfs.fs.expiry import Expiry
from s3mountfs.fs.failures import LookAgain
from s3mountfs.fs.inodes import EXPIRED, Inodes
from s3mountfs.model import DEMAND, MIB, Fact, File, ObjectRef, Priority, RequestContext, Version
from s3mountfs.namespace.base import Namespace
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.http.replies import is_real_etag
from s3mountfs.store.runtime.shared_calls import SharedCalls
from s3mountfs.store.store import Store

_LARGE_FILE = 8 * MIB
_CURRENT_SECONDS = 2.0
_SECONDS_BETWEEN_SAMPLES = 1.0
_MOST_ANSWERS = 4096
_NEVER = float("-inf")

Check = Callable[[], None]
"""Needs a thread. It raises LookAgain if the file has changed, and passes if the store is down."""


class OutdatedVersions:
    """The ETags that objects no longer have, for as long as the kernel may still offer them."""

    def __init__(self, loop: Loop, kernel_ttl: float) -> None:
        self.since: dict[tuple[ObjectRef, str], float] = {}
        self._loop, self._kernel_ttl = loop, kernel_ttl

    def note(self, ref: ObjectRef, version: Version) -> None:
        if (key := (ref, version.etag)) not in self.since:
            self.since[key] = time.monotonic()
            self._loop.call_later(self._kernel_ttl, self.since.pop, key)


class OpenChecks:
    """The loop calls the public methods."""

    def __init__(
        self,
        namespace: Namespace,
        inodes: Inodes,
        expiry: Expiry,
        store: Store,
        head: Callable[[ObjectRef, RequestContext], Version],
        outdated: OutdatedVersions,
        *,
        are_routine: bool,
    ) -> None:
        """Unless checks are routine, only a file with a sign of a change gets one."""
        self._namespace, self._inodes, self._expiry, self._store = namespace, inodes, expiry, store
        self._head, self._outdated, self._are_routine = head, outdated, are_routine
        self._epochs = Epochs()
        self._next_sample_at = _NEVER if are_routine else float("inf")
        self._calls: SharedCalls[object, Version] = SharedCalls(store.runtime.tasks)
        self._answers: dict[ObjectRef, tuple[Version, float]] = {}
        """What the latest checks have found, and when they began."""

    def for_node(self, node: int) -> Check | None:
        """What has to come before this open, if anything."""
        (path, size, flags), now = self._inodes.summary(node), time.monotonic()
        is_due = self._is_due(path, size, now)
        if self._expiry.pending and path.startswith(tuple(self._expiry.pending)):
            flags |= EXPIRED
        if is_due or flags & EXPIRED or self._outdated.since or now >= self._next_sample_at:
            file = self._inodes.load(node)[1]
            if isinstance(file, File):
                return self._plan(path, file, now, is_due, bool(flags & EXPIRED))
        return None

    def for_file(self, path: str, file: File) -> Check | None:
        now = time.monotonic()
        return self._plan(path, file, now, self._is_due(path, file.size, now), is_expired=False)

    def _is_due(self, path: str, size: int, now: float) -> bool:
        return self._are_routine and (size >= _LARGE_FILE or not self._epochs.note_open(path, now))

    def _plan(self, path: str, file: File, now: float, is_due: bool, is_expired: bool) -> Check | None:
        outdated_at = self._outdated.since.get((file.ref, file.version.etag))
        since = max(now - _CURRENT_SECONDS, outdated_at or _NEVER)
        if file.derived and not file.version.size:  # A manifest's rewritten copy is no object.
            return None
        has_head = self._store.backend_for(file.ref).has_head
        if (is_due and has_head) or is_expired or outdated_at:
            return (
                None if self._is_vouched_for(path, file, since) else partial(self._check, path, file, since)
            )
        if now >= self._next_sample_at:
            self._next_sample_at = now + _SECONDS_BETWEEN_SAMPLES
            if has_head:
                context = RequestContext(Priority.AHEAD)
                self._store.runtime.tasks.start(partial(self._sample, path, file, since, context), context)
        return None

    def _is_vouched_for(self, path: str, file: File, since: float) -> bool:
        """Whether the store has named this version after that time. Takes no request."""
        answers: list[tuple[Fact, float] | None] = []
        if (own := self._answers.get(file.ref)) and own[1] > self._expiry.latest_at:
            answers.append(own)
        with suppress(WouldBlock, ManifestError):
            answers.append(self._namespace.last_seen(path))
        fact, at = max(filter(None, answers), key=lambda answer: answer[1], default=(None, _NEVER))
        return at > since and isinstance(fact, Version) and _is_same(file.version, fact)

    def _check(self, path: str, file: File, since: float) -> None:
        if self._is_vouched_for(path, file, since):  # The loop may have been unable to tell.
            return
        ask = partial(self._ask, file.ref, DEMAND)
        try:
            if _is_same(file.version, self._store.runtime.renewals.renew(ask, file.version, hedged=True)):
                return
        except NotFound:
            pass
        except StoreError as error:
            if isinstance(error, AccessDenied) and not isinstance(error, BadCredentials):
                raise
            return
        self._note_change(path, file)
        raise LookAgain(path)

    def _sample(self, path: str, file: File, since: float, context: RequestContext) -> None:
        if self._is_vouched_for(path, file, since):
            return
        with suppress(S3MountError):
            with suppress(NotFound):
                if _is_same(file.version, self._ask(file.ref, context)):
                    return
            self._note_change(path, file)

    def _note_change(self, path: str, file: File) -> None:
        self._store.runtime.loop.call_soon_threadsafe(self._outdated.note, file.ref, file.version)
        self._expiry.note_change(path)

    def _ask(self, ref: ObjectRef, context: RequestContext) -> Version:
        """Opens share a request that is less than a second old."""
        key = ref, int(time.monotonic()), self._expiry.latest_at
        return self._calls.call(key, partial(self._learn, ref), context)

    def _learn(self, ref: ObjectRef, context: RequestContext) -> Version:
        began, version = time.monotonic(), self._head(ref, context)
        if len(self._answers) >= _MOST_ANSWERS:
            self._answers.clear()
        self._answers[ref] = version, began
        return version


def _is_same(known: Version, found: Version) -> bool:
    """Some stores give an ETag in replies, but not in listings."""
    if is_real_etag(known.etag):
        return known.same_bytes(found)
    return (known.size, known.mtime) == (found.size, found.mtime)
