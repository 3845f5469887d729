"""S3 behind the backend interface: what its failures call for, and listings across its two versions."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from cachetools import LRUCache

from s3mountfs.errors import AccessDenied, NotFound, StoreError
from s3mountfs.eventloop import Done
from s3mountfs.model import DEMAND, ObjectRef, RequestContext, Version
from s3mountfs.store import retry
from s3mountfs.store.backend import Attempt, AttemptOptions, Backend, Page, Request
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials, Unsupported, changed
from s3mountfs.store.http.download import BytesSink
from s3mountfs.store.http.replies import is_real_etag
from s3mountfs.store.runtime.runtime import Runtime
from s3mountfs.store.s3.client import S3Client, S3Route
from s3mountfs.store.s3.history import History
from s3mountfs.store.s3.logins import is_google
from s3mountfs.store.s3.pages import parse_if_clear, parse_page
from s3mountfs.store.s3.refusals import HeadUnclear, IfMatchRefused, NoSuchPrefix, WrongEncoding, WrongRegion
from s3mountfs.store.s3.router import Router, is_directory_bucket
from s3mountfs.store.s3.routes import Routes

T = TypeVar("T")
_MOST_RELOCATIONS = 5


class S3Backend(Backend):
    can_list = has_head = serves_ranges = uses_login = is_one_service = True

    def __init__(self, connection: Connection, router: Router, runtime: Runtime) -> None:
        is_gs = connection.scheme == "gs"
        super().__init__(AttemptOptions(retry.stall_seconds(connection.retry_deadline), gzip=is_gs))
        self.router, self._runtime, self._scheme = router, runtime, connection.scheme
        self.lists_storage_classes = not (is_gs or is_google(router.endpoint))
        # Below a path in the endpoint, NoSuchKey may mean that the bucket was taken for a key.
        self._may_list_nothing_as_404 = not urlsplit(router.endpoint).path.strip("/")
        self.history = History(self._query, self._scheme, self._may_list_nothing_as_404)
        self._routes = Routes(runtime.loop, router, runtime.tasks.credentials)
        self._gzipped: LRUCache[ObjectRef, bool] = LRUCache(4096)
        self._list_api: int | None = None
        """The version of ListObjects that has worked."""
        self._encodes_names = True
        self._list_timeout = 0.0
        """From the latest pages alone: in the scheduler's figure, quick HEADs would hide a slow LIST."""

    def region(self, bucket: str) -> str:
        return (self._routes.latest(bucket) or self.router.route(bucket)).region

    def options_for(self, ref: ObjectRef) -> AttemptOptions:
        return self.options._replace(gzip=True) if self._gzipped and ref in self._gzipped else self.options

    def route(self, bucket: str, now: float) -> S3Route | None:
        return self._routes.fresh(bucket, now)

    def prepare(self, bucket: str, done: Done[Any]) -> None:
        self._routes.prepare(bucket, done)

    def judge(self, request: Request, failure: Exception, decide: Callable[[retry.Verdict], None]) -> None:
        options, bucket = request.options, request.ref.bucket
        old = request.route if isinstance(request.route, S3Route) else None

        def after_relocation(new: S3Route | Exception) -> None:
            has_moved = isinstance(new, S3Route) and old and new.region != old.region
            decide("repeat" if has_moved and request.attempts < _MOST_RELOCATIONS else "fail")

        def after_login(new: S3Route | Exception) -> None:
            has_new_keys = isinstance(new, S3Route) and new.keys != (old and old.keys)
            has_worked = bool(self._runtime.scheduler.answered_at)
            verdict = retry.after_denial(failure, has_new_keys, request.has_new_keys, has_worked)
            request.has_new_keys |= verdict == "repeat"
            decide(verdict)

        if isinstance(failure, IfMatchRefused):
            request.options = options._replace(if_match=False)
            decide("repeat")
        elif isinstance(failure, WrongEncoding):
            request.options = options._replace(gzip=not options.gzip, tried_gzip=True)
            decide("pause" if options.tried_gzip else "repeat")
        elif isinstance(failure, WrongRegion):
            self._routes.relocate(bucket, failure.region, after_relocation)
        elif isinstance(failure, AccessDenied):
            self._routes.reload_credentials(bucket, isinstance(failure, BadCredentials), after_login)
        else:
            super().judge(request, failure, decide)

    def note_recovery(self, request: Request) -> None:
        if not request.options.if_match:
            self.options = self.options._replace(if_match=False)
        if request.options.gzip and request.options.tried_gzip:
            self._gzipped[request.ref] = True

    def note_version(self, version: Version) -> None:
        if not self.options.needs_etag and is_real_etag(version.etag):
            self.options = self.options._replace(needs_etag=True)

    def head(self, ref: ObjectRef, context: RequestContext, with_id: bool = False) -> Version | None:
        def attempt(client: S3Client, options: AttemptOptions, done: Done[Version]) -> Attempt:
            return client.head(ref, with_id, options, done)

        try:
            version: Version = self._runtime.ask(self, "head", ref, context, attempt)
        except HeadUnclear:
            return None
        self.note_version(version)
        return version

    def version_id(self, ref: ObjectRef, version: Version) -> str:
        with suppress(NotFound):
            if (found := self.head(ref, DEMAND, with_id=True)) is None or version.same_bytes(found):
                return found.id if found else ""
        raise changed(ref.uri(self._scheme))

    def kept_version(self, ref: ObjectRef, version: Version) -> Version | None:
        with suppress(StoreError):
            if self._scheme != "gs" and (kept := self.history.find(ref, version)):
                sink = BytesSink(0, 1, kept)  # Reading by id takes a permission of its own.
                self._runtime.ask(
                    self, "get", ref, DEMAND, lambda c, *rest: c.get(ref, kept, 0, 1, sink, *rest)
                )
                return kept
        return None

    def lists_only_folders(self, bucket: str) -> bool:
        return is_directory_bucket(bucket)

    def pages(
        self, ref: ObjectRef, recursive: bool, start_after: str, page_size: int, context: RequestContext
    ) -> Iterator[Page]:
        arguments = {"prefix": ref.key, "max-keys": str(page_size)} | (
            {} if recursive else {"delimiter": "/"}
        )
        api, token, marker, was_refused = self._list_api or 2, None, start_after, False
        visited: set[str] = set()
        while True:
            cursor = {"list-type": "2"} if api == 2 else {}
            if token or marker:
                name = "continuation-token" if token else "start-after" if api == 2 else "marker"
                cursor[name] = token or marker
            try:
                page = self._page(ref, arguments | cursor, context)
            except NoSuchPrefix:
                if visited or not self._may_list_nothing_as_404:  # Later, it would cut the listing short.
                    raise
                yield Page([], [], last=True)
                return
            except Unsupported:
                # One refusal may come from a proxy. Only a second says that the store lacks version 2.
                if api == 1 or (was_refused and self._list_api == 2):
                    raise
                api, was_refused = 1 if was_refused else 2, True
                continue
            if api == 2 and not page.last and page.token is None:
                api, token = 1, None  # It answered in version 1, and may have ignored where to start.
                continue
            self._list_api, was_refused = api, False
            yield page
            if page.last:
                return
            token = page.token if api == 2 else None
            marker = page.marker or page.highest or marker
            if (position := token or marker) in visited or not position:
                uri = ref.uri(self._scheme)
                raise StoreError(f"the listing of {uri} does not advance, so it cannot be completed")
            visited.add(position)

    def _page(self, ref: ObjectRef, arguments: dict[str, str], context: RequestContext) -> Page:
        page = None
        if self._encodes_names:
            page = self._query(ref, arguments | {"encoding-type": "url"}, parse_if_clear, context)
        if page is None:
            self._encodes_names = False
            page = self._query(ref, arguments, parse_page, context)
        if page.objects:
            self.note_version(page.objects[0][1])
        return page

    def _query(
        self, ref: ObjectRef, arguments: dict[str, str], read: Callable[[bytes], T], context: RequestContext
    ) -> T:
        """A GET of the bucket itself, such as one page of a listing."""

        def attempt(client: S3Client, options: AttemptOptions, done: Done[T]) -> Attempt:
            began = time.monotonic()

            def parse(body: bytes | Exception) -> None:
                """On a thread, so that the loop goes on. A page that is no listing fails its attempt."""
                if isinstance(body, Exception):
                    return done(body)
                self._list_timeout = max(2 * (time.monotonic() - began), 0.9 * self._list_timeout)
                return self._runtime.tasks.parsing.run(partial(read, body), self._runtime.loop, done)

            # Without the longer timeout, each page of a slow listing would first time out.
            return client.list(ref, arguments, max(options.timeout, self._list_timeout), parse)

        answer: T = self._runtime.ask(self, "list", ref, context, attempt)
        return answer
