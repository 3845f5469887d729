"""Learns the versions of the objects that a manifest names, in the cheapest way that is allowed.

Where LIST is allowed, a live view of the object's bucket answers, and one page serves many files. Otherwise
each file takes a request: a HEAD, or its first GET if it is likely to be read, as that tells the version too.
Those answers are kept among the live view's known names, so one lifetime and one bound on memory hold.
"""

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
from s3mountfs.namespace.base import Discovery
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.store.runtime.shared_calls import SharedCalls
from s3mountfs.store.store import Store

Request = Callable[[ObjectRef, RequestContext], Version]
_MOST_LISTED_BUCKETS = 16
_ROOT = "\0"
"""Among the known names, a manifest's paths lie below this folder, which no real path can name."""


class _OpenPredictor:
    """Whether the files that readers stat are the ones that they open. A race does no harm, so no lock."""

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

    def __init__(self, source: Source, live: LiveNamespace, store: Store, cache: BlockingCache) -> None:
        self._source, self._live, self._store, self._cache = source, live, store, cache
        self._known, self._elsewhere = live.known, dict[str, LiveNamespace]()
        self._requests: SharedCalls[str, Version] = SharedCalls(store.runtime.tasks)
        self._has_met_cold = False
        self._predictor = _OpenPredictor()

    def peek(self, path: str, ref: ObjectRef) -> Version | None:
        if version := self._fresh(path):
            return version
        lister, listed_path = self._lister(ref)
        file = lister and lister.peek(listed_path)
        return file.version if file else None

    def takes_a_request_each(self, ref: ObjectRef) -> bool:
        return self._lister(ref)[0] is None

    def lookup(self, path: str, ref: ObjectRef, context: RequestContext, to_read: bool = False) -> Version:
        if version := self._fresh(path) or self._in_bulk(ref, context):
            return version
        old, _ = self._known.fact(_kept_as(path)) or (None, 0)
        if isinstance(old, Version):
            return self._store.runtime.renewals.renew(
                partial(self._ask, self._cache.head, path, ref, context), old, context
            )
        if to_read:  # Look-ahead must not cost a retrieval fee, and only HEAD tells of one beforehand.
            with_data = context.priority is Priority.DEMAND or not self._has_met_cold
        else:  # The kernel looks a path up before every open. A GET now saves that open its own round trip.
            with_data = context is DEMAND and self._predictor.expects_open()
        return self._ask(self._cache.discover if with_data else self._cache.head, path, ref, context)

    def discovery(self, path: str, ref: ObjectRef) -> Discovery | None:
        if self._has_met_cold or self._known.fact(_kept_as(path)) or not self.takes_a_request_each(ref):
            return None
        return Discovery(ref, partial(self._learn, path, self._known.clock()))

    def note_read(self) -> None:
        self._predictor.note_open()

    @property
    def are_stats_followed_by_reads(self) -> bool:
        return self._predictor.is_convinced

    def forget(self, path: str, ref: ObjectRef | None) -> None:
        """`ref` is the object, if the path is a file."""
        self._requests.detach(lambda asked: is_below(asked, path))
        self._known.forget(_kept_as(path))
        self._live.forget(path)
        for bucket, lister in list(self._elsewhere.items()):
            if ref is None or ref.bucket == bucket:
                lister.forget(ref.key if ref else "")

    def last_seen(self, path: str, ref: ObjectRef) -> tuple[Version, float] | None:
        lister, listed_path = self._lister(ref)
        answers = self._known.fact(_kept_as(path)), lister.last_seen(listed_path) if lister else None
        versions = [(fact, since) for fact, since in filter(None, answers) if isinstance(fact, Version)]
        return max(versions, key=lambda answer: answer[1], default=None)

    def changed(self, path: str, ref: ObjectRef) -> list[str]:
        """Forget the files beside both the path and its object. Gives the paths that may be theirs."""
        folder = split(path)[0]
        self._requests.detach(lambda asked: split(asked)[0] == folder)
        names = self._known.forget_files_in(_kept_as(folder))
        lister, listed_path = self._lister(ref)
        names += [split(sibling)[1] for sibling in lister.changed(listed_path)] if lister else []
        return [join(folder, name) for name in names]

    def _fresh(self, path: str) -> Version | None:
        return fact if isinstance(fact := self._known.fresh_fact(_kept_as(path)), Version) else None

    def _lister(self, ref: ObjectRef) -> tuple[LiveNamespace | None, str]:
        """The live view that can learn about an object from LIST, if any, and the object's path in that."""
        bucket, prefix = self._source.bucket, self._source.prefix
        if not (self._live.can_list and self._store.backend_for(ref).can_list) or "/./" in ref.key:
            return None, ""
        if ref.bucket == bucket and ref.key.startswith(prefix):
            path = ref.key[len(prefix) :]
            return self._live if shows_as_it_is(path) else None, path
        if ref.bucket not in self._elsewhere and len(self._elsewhere) < _MOST_LISTED_BUCKETS:
            self._elsewhere.setdefault(
                ref.bucket, LiveNamespace(self._store, ref.bucket, "", self._known.ttl)
            )
        lister = self._elsewhere.get(ref.bucket)
        return (lister if lister and lister.can_list and shows_as_it_is(ref.key) else None), ref.key

    def _in_bulk(self, ref: ObjectRef, context: RequestContext) -> Version | None:
        lister, path = self._lister(ref)
        entry = lister and lister.lookup(path, context)
        return entry.version if isinstance(entry, File) else None

    def _ask(self, request: Request, path: str, ref: ObjectRef, context: RequestContext) -> Version:
        def ask(context: RequestContext) -> Version:
            since = self._known.clock()
            if version := self._fresh(path):
                return version
            if self._known.is_absent(_kept_as(path)):
                raise NotFound(f"{self._store.uri(ref)} does not exist")
            try:
                self._learn(path, since, version := request(ref, context))
            except NotFound:
                self._known.learn_absence(_kept_as(path), since)
                raise
            return version

        return self._requests.call(path, ask, context)

    def _learn(self, path: str, since: float, version: Version) -> None:
        self._has_met_cold |= version.cold
        self._known.learn_one(_kept_as(path), version, since)


def _kept_as(path: str) -> str:
    return f"{_ROOT}/{path}" if path else _ROOT
