"""Asks the store whether this mount may read what it finds on the disk. It lives on the server's loop.

The question is a GET of one byte, because HEAD does not need the permission to decrypt with a KMS key.
Releases before 0.2.0 cached SSE-C objects like any others. So an object of theirs is asked about by itself,
once, and its chunks are then marked as needing no key.
"""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from s3mountfs.cache.chunk import ChunkKey
from s3mountfs.cache.disk import DiskCache
from s3mountfs.cache.permissions import Permissions, folder_of
from s3mountfs.errors import AccessDenied, Unavailable
from s3mountfs.eventloop import Done
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, Priority, RequestContext, Version
from s3mountfs.store.backend import Request
from s3mountfs.store.failures import BadCredentials, Cancelled
from s3mountfs.store.http.download import BytesSink
from s3mountfs.store.store import Store

_MOST_AHEAD = 64


class Cached(NamedTuple):
    """A chunk on the disk, or something that was derived from its object."""

    key: ChunkKey
    version: Version
    needs_no_key: bool
    """It is known not to be of an SSE-C object."""
    is_own: bool = False
    """This mount has fetched it."""


class _Question(NamedTuple):
    cached: Cached
    context: RequestContext
    done: Done[bool]


class _Probe(Request):
    def __init__(self, store: Store, first: _Question, on_end: Done[Version]) -> None:
        super().__init__(store.backend_for(first.cached.key.ref), first.cached.key.ref, first.context)
        self.questions = [first]
        self._store, self._version, self._on_end = store, first.cached.version, on_end

    def attempt(self) -> None:
        ended = partial(self._store.runtime.scheduler.attempt_ended, self)
        sink = BytesSink(0, 1, self._version)
        self._store.runtime.client_for(self).get(self.ref, self._version, 0, 1, sink, self.options, ended)

    def abort(self) -> None:
        """Aborting would close the connection, which costs more than the byte."""

    def finish(self, outcome: Version | Exception) -> None:
        self._on_end(outcome)


class AccessChecks:
    def __init__(
        self, permissions: Permissions, store: Store, disk: DiskCache | None, metrics: Metrics
    ) -> None:
        self.permissions = permissions
        self._store, self._disk, self._metrics = store, disk, metrics
        self._probes: dict[Hashable, _Probe] = {}
        """By folder or by object."""

    def find(self, keys: list[ChunkKey], version: Version) -> dict[ChunkKey, Cached]:
        """Those that are on the disk. `allows` says whether they may be served."""
        if self._disk is None or not keys:
            return {}
        slots, own = zip(keys, self._disk.find(keys), strict=True), self._disk.mount_id
        return {key: Cached(key, version, slot.needs_no_key, slot.is_by(own)) for key, slot in slots if slot}

    def not_on_disk(self, keys: list[ChunkKey]) -> list[ChunkKey]:
        if self._disk is None or not keys:
            return keys
        return [key for key, slot in zip(keys, self._disk.find(keys), strict=True) if slot is None]

    def allows(self, cached: Cached) -> bool:
        key, version, needs_no_key, is_own = cached
        if is_own or (needs_no_key and self.permissions.allows_folder_of(key.ref)):
            return True
        is_allowed = self.permissions.allows_object(key.ref, version)
        if is_allowed and not needs_no_key and self._disk:
            self._disk.note_needs_no_key(key)
        return is_allowed

    def check(self, cached: Cached, context: RequestContext, done: Done[bool]) -> None:
        """False if a fetch has to tell what is wrong. An error if the store cannot be asked."""
        if self.allows(cached):
            return done(True)
        if cached.version.cold and context.priority is not Priority.DEMAND:
            return done(Cancelled(f"{self._store.uri(cached.key.ref)} has a retrieval fee"))
        question, folder = _Question(cached, context, done), folder_of(cached.key.ref)
        is_by_folder = cached.needs_no_key and not self.permissions.has_denied_in(folder)
        subject = folder if is_by_folder else (cached.key.ref, cached.version.etag)
        if (probe := self._probes.get(subject)) is None:
            probe = self._probes[subject] = _Probe(self._store, question, partial(self._end, subject))
            return self._store.runtime.scheduler.submit(probe)
        probe.questions.append(question)
        if context.priority is Priority.DEMAND:
            self._store.runtime.scheduler.promote(probe)
        return None

    def check_ahead(self, cached: Cached) -> None:
        """Spares a reader the wait, if few checks are under way."""
        if len(self._probes) < _MOST_AHEAD:
            self.check(cached, RequestContext(Priority.AHEAD), lambda _: None)

    def note_failure(self, ref: ObjectRef, failure: object) -> None:
        if isinstance(failure, AccessDenied) and not isinstance(failure, BadCredentials):
            self.permissions.note_denied(ref)

    def _end(self, subject: Hashable, outcome: Version | Exception) -> None:
        probe = self._probes.pop(subject)
        if isinstance(outcome, Exception):
            self.note_failure(probe.ref, outcome)
        else:
            self._metrics.bytes_fetched += 1
            version = probe.questions[0].cached.version
            self.permissions.note_read(probe.ref, version)
            self.permissions.note_object_read(probe.ref, version)
        is_outage = isinstance(outcome, Unavailable | BadCredentials)
        for cached, context, done in probe.questions:
            is_prefetch = context.priority is not Priority.DEMAND
            if not isinstance(outcome, Exception):
                self.check(cached, context, done)
            elif is_prefetch or (is_outage and probe.priority is Priority.DEMAND):
                done(outcome)
            elif cached.key.ref == probe.ref and not (is_outage or isinstance(outcome, Cancelled)):
                done(False)
            else:
                self.check(cached, context, done)
