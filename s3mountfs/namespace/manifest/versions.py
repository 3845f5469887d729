"""Learns the versions of the objects that a manifest names, in the cheapest way that is allowed.

Where LIST is allowed, a live view of the object's bucket answers, and one page serves many files. Otherwise
each file takes a request: a HEAD, or its first GET if it is likely to be read, as that tells the version too.
Those answers are kept by path, and expire and are renewed as a live view's are.
"""

import time
from collections.abc import Callable
from functools import partial

from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.errors import NotFound
from s3mountfs.manifests.paths import shows_as_it_is
from s3mountfs.model import (
    DEMAND,
    File,
    ObjectRef,
    Priority,
    RequestContext,
    Source,
    Version,
    is_below,
    join,
    split,
)
from s3mountfs.namespace.known import KnownNames
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.store.concurrency.shared_calls import SharedCalls
from s3mountfs.store.store import Store

Request = Callable[[ObjectRef, RequestContext], Version]
_MOST_LISTED_BUCKETS = 16


class _OpenPredictor:
    """Whether the files that readers stat are the ones that they open. It is a guess, so it needs no lock."""

    _OPEN, _STAT, _CONVINCING, _HIGHEST = 4, 3, 16, 40

    def __init__(self) -> None:
        self._score = 0

    def note_open(self) -> None:
        self._score = min(self._score + self._OPEN, self._HIGHEST)

    def expects_open(self) -> bool:
        """Asked at each stat that takes a request. A few of those without an open, and it says no."""
        self._score = max(self._score - self._STAT, 0)
        return self.is_convinced

    @property
    def is_convinced(self) -> bool:
        return self._score >= self._CONVINCING


class ManifestVersions:
    """Sizes in other people's manifests are never used: a program may read just as much as stat told it."""

    def __init__(
        self, source: Source, live: LiveNamespace, store: Store, cache: BlockingCache, ttl: float
    ) -> None:
        self._source, self._live, self._store, self._cache, self._ttl = source, live, store, cache, ttl
        self._elsewhere: dict[str, LiveNamespace] = {}
        self._known = KnownNames(ttl)
        self._requests: SharedCalls[str, Version] = SharedCalls(store.tasks)
        self._has_met_cold = False
        self._predictor = _OpenPredictor()

    def peek(self, path: str, ref: ObjectRef) -> Version | None:
        version, is_fresh = self._recall(path)
        if is_fresh:
            return version
        lister, listed_path = self._lister(ref)
        file = lister and lister.peek(listed_path)
        return file.version if file else None

    def takes_a_request_each(self, ref: ObjectRef) -> bool:
        return self._lister(ref)[0] is None

    def stat(self, path: str, ref: ObjectRef, context: RequestContext) -> Version:
        old, is_fresh = self._recall(path)
        if version := old if is_fresh else self._in_bulk(ref, context):
            return version
        # The kernel looks a path up before every open. A GET now saves that open its own round trip.
        is_open = context is DEMAND and old is None and self._predictor.expects_open()
        return self._ask(self._cache.discover if is_open else self._cache.head, path, ref, old, context)

    def before_reading(self, path: str, ref: ObjectRef, context: RequestContext) -> Version:
        """Like `stat`, but a request for this file alone is its first GET."""
        old, is_fresh = self._recall(path)
        if version := old if is_fresh else self._in_bulk(ref, context):
            return version
        # A guess must not cost a retrieval fee, and only HEAD tells of one beforehand.
        is_risky = self._has_met_cold and context.priority is not Priority.DEMAND
        return self._ask(
            self._cache.head if old or is_risky else self._cache.discover, path, ref, old, context
        )

    def is_undiscovered(self, path: str, ref: ObjectRef) -> bool:
        return not self._has_met_cold and self._known.fact(path) is None and self.takes_a_request_each(ref)

    def learn(self, path: str, version: Version, since: float) -> None:
        self._has_met_cold |= version.cold
        self._known.learn_one(path, version, since)

    def note_read(self) -> None:
        self._predictor.note_open()

    @property
    def are_stats_followed_by_reads(self) -> bool:
        return self._predictor.is_convinced

    def forget(self, path: str, ref: ObjectRef | None) -> None:
        """`ref` is the object, if the path is a file."""
        self._requests.detach(lambda asked: is_below(asked, path))
        self._known.forget(path)
        self._live.forget(path)
        for bucket, lister in list(self._elsewhere.items()):
            if ref is None or ref.bucket == bucket:
                lister.forget(ref.key if ref else "")

    def last_seen(self, path: str, ref: ObjectRef) -> tuple[Version, float] | None:
        lister, listed_path = self._lister(ref)
        answers = self._known.fact(path), lister.last_seen(listed_path) if lister else None
        versions = [(fact, since) for fact, since in filter(None, answers) if isinstance(fact, Version)]
        return max(versions, key=lambda answer: answer[1], default=None)

    def changed(self, path: str, ref: ObjectRef) -> list[str]:
        """Forget the files beside both the path and its object. Gives the paths that may be theirs."""
        folder = split(path)[0]
        self._requests.detach(lambda asked: split(asked)[0] == folder)
        names = self._known.forget_files_in(folder)
        lister, listed_path = self._lister(ref)
        names += [split(sibling)[1] for sibling in lister.changed(listed_path)] if lister else []
        return [join(folder, name) for name in names]

    def _recall(self, path: str) -> tuple[Version | None, bool]:
        """What was last learned, and whether it is still fresh."""
        fact, since = self._known.fact(path) or (None, 0.0)
        return (fact, time.monotonic() - since < self._ttl) if isinstance(fact, Version) else (None, False)

    def _lister(self, ref: ObjectRef) -> tuple[LiveNamespace | None, str]:
        """The live view that can learn about an object from LIST, if any, and the object's path in that."""
        bucket, prefix = self._source.bucket, self._source.prefix
        if not ref.bucket or not self._live.can_list or "/./" in ref.key:
            return None, ""
        if ref.bucket == bucket and ref.key.startswith(prefix):
            path = ref.key[len(prefix) :]
            return self._live if shows_as_it_is(path) else None, path
        if ref.bucket not in self._elsewhere and len(self._elsewhere) < _MOST_LISTED_BUCKETS:
            self._elsewhere.setdefault(ref.bucket, LiveNamespace(self._store, ref.bucket, "", self._ttl))
        lister = self._elsewhere.get(ref.bucket)
        return (lister if lister and lister.can_list and shows_as_it_is(ref.key) else None), ref.key

    def _in_bulk(self, ref: ObjectRef, context: RequestContext) -> Version | None:
        lister, path = self._lister(ref)
        entry = lister and lister.lookup(path, context)
        return entry.version if isinstance(entry, File) else None

    def _ask(
        self, request: Request, path: str, ref: ObjectRef, old: Version | None, context: RequestContext
    ) -> Version:
        ask = partial(self._requests.call, path, partial(self._learn, request, path, ref), context)
        return ask() if old is None else self._store.renewals.renew(ask, old, context)

    def _learn(self, request: Request, path: str, ref: ObjectRef, context: RequestContext) -> Version:
        since = time.monotonic()
        known, is_fresh = self._recall(path)
        if known and is_fresh:
            return known
        if known is None and self._known.is_absent(path):
            raise NotFound(f"{self._store.uri(ref)} does not exist")
        try:
            version = request(ref, context)
        except NotFound:
            self._known.learn_absence(path, since)
            raise
        self.learn(path, version, since)
        return version
