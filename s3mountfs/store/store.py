"""HEAD, LIST and small GETs for threads: each call waits for a checked answer, or a typed failure.

These go through the mount's scheduler like any other request, but their attempts run in this process.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import uvloop

from s3mountfs import eventloop
from s3mountfs.errors import AccessDenied, NotFound, ObjectChanged, StoreError, Unavailable
from s3mountfs.eventloop import Done, Loop
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, ObjectRef, RequestContext, Version, id_of
from s3mountfs.store.access.logins import is_google
from s3mountfs.store.access.router import Router
from s3mountfs.store.access.routes import Routes
from s3mountfs.store.concurrency.renewals import Renewals
from s3mountfs.store.concurrency.tasks import TaskPool
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import (
    BadCredentials,
    HeadUnclear,
    NoSuchBucket,
    NoSuchPrefix,
    Transient,
    Unsupported,
    changed,
    cure_for_unreachable,
)
from s3mountfs.store.http.download import BytesSink
from s3mountfs.store.http.replies import is_real_etag
from s3mountfs.store.http.s3 import Bucket, Terms
from s3mountfs.store.http.transport import Exchange, Transport
from s3mountfs.store.listing.order import NameOrder
from s3mountfs.store.listing.page import Page, parse_page
from s3mountfs.store.listing.storage_classes import StorageClasses
from s3mountfs.store.scheduler import Request, Scheduler
from s3mountfs.threads import start_thread

T = TypeVar("T")
_Attempt = Callable[[Bucket, Terms, Done[Any]], Exchange]
_STARTUP_SECONDS = 8.0
_STARTUP_SECONDS_IF_CONNECTED = 60.0


class Store:
    def __init__(
        self,
        connection: Connection,
        metrics: Metrics,
        bucket: str,
        loop: Loop | None = None,
        endpoint: str | None = None,
    ) -> None:
        """Call this on a thread. Without a running `loop`, the store runs one of its own."""
        self.router = Router(connection, endpoint)
        self._owns_loop = loop is None
        if loop is None:
            loop = uvloop.new_event_loop()
            start_thread("store", loop.run_forever)
        self.loop: Loop = loop
        self.endpoint = self.router.endpoint
        self.tasks = TaskPool(connection.usable_connections, self.reconsider)
        self._routes = Routes(loop, self.router, self.tasks.credentials)
        self.scheduler = Scheduler(loop, self._routes, metrics, connection)
        self.renewals = Renewals(self.tasks.renewals, self.scheduler)
        self.transport = eventloop.call(loop, partial(Transport, loop, connection.usable_connections))
        self._bucket = bucket
        self._metrics = metrics
        self._buckets: dict[str, Bucket] = {}
        has_classes = not (connection.scheme == "gs" or is_google(self.endpoint))
        self.storage_classes = StorageClasses(self.head, are_listed=has_classes)
        self._orders: dict[str, NameOrder] = {}
        self._list_api: int | None = None
        """The version that has worked."""
        self._encodes_names = True
        self._list_seconds = 0.0
        """How long a page may take, going by the latest ones."""

    @property
    def region(self) -> str:
        return (self._routes.latest(self._bucket) or self.router.route(self._bucket)).region

    @property
    def answered_at(self) -> float:
        return self.scheduler.answered_at

    @property
    def may_list_nothing_as_404(self) -> bool:
        """Below a path in the endpoint, NoSuchKey may mean that the bucket was taken for a key."""
        return not urlsplit(self.endpoint).path.strip("/")

    def uri(self, ref: ObjectRef) -> str:
        return ref.uri(self.scheduler.scheme)

    def reconsider(self) -> None:
        """Any thread may call this, after it has promoted or cancelled a context."""
        self.loop.call_soon_threadsafe(self.scheduler.reconsider)

    def check(self, prefix: str) -> Page | None:
        """Fail within seconds if the bucket cannot be used. Gives a first page, or None if LIST is denied."""
        try:
            return self._at_startup(lambda: next(self.pages(self._bucket, prefix, page_size=1)))
        except BadCredentials:
            raise
        except AccessDenied:
            return None

    def check_without_list(self, prefix: str) -> None:
        """Like `check`, by one GET that is not expected to find anything."""
        ref = ObjectRef(self._bucket, prefix + ".s3mountfs-check")
        try:
            self._at_startup(lambda: self.get(ref, 0, 1))
        except BadCredentials:
            raise
        except (NotFound, AccessDenied):
            pass

    def head(self, ref: ObjectRef, context: RequestContext = DEMAND) -> Version:
        try:
            return self._head(ref, context)
        except HeadUnclear as unclear:
            try:
                return self._get(ref, 0, 1, None, context)[0]
            except ObjectChanged:
                raise StoreError(f"{self.uri(ref)} is empty, and {unclear}") from None

    def version_id(self, ref: ObjectRef, version: Version) -> str:
        """Of the current version, which has to be this one. Empty if the store does not tell."""
        try:
            found = self._ask("head", ref, DEMAND, lambda bucket, *rest: bucket.head(ref, *rest, pin=True))
        except HeadUnclear:
            return ""
        except NotFound:
            raise changed(self.uri(ref)) from None
        if not version.same_bytes(found):
            raise changed(self.uri(ref))
        return id_of(found)

    def get(
        self,
        ref: ObjectRef,
        start: int,
        stop: int,
        version: Version | None = None,
        context: RequestContext = DEMAND,
    ) -> tuple[Version, bytes]:
        """A range of one version. Without `version`, the first reply sets it."""
        try:
            return self._get(ref, start, stop, version, context)
        except ObjectChanged:
            # An empty object has no range to give.
            if version is None and (found := self.head(ref, context)).size <= start:
                return found, b""
            raise

    def order(self, bucket: str) -> NameOrder:
        return self._orders.get(bucket) or self._orders.setdefault(bucket, NameOrder(bucket))

    def pages(
        self,
        bucket: str,
        prefix: str,
        *,
        recursive: bool = False,
        start_after: str = "",
        page_size: int = 1000,
        context: RequestContext = DEMAND,
    ) -> Iterator[Page]:
        """The listing up to its very end, or an error. A page may be empty without being the last."""
        ref, order = ObjectRef(bucket, prefix), self.order(bucket)
        arguments = {"prefix": prefix, "max-keys": str(page_size)} | ({} if recursive else {"delimiter": "/"})
        api, token, marker = self._list_api or 2, None, start_after
        reached, was_refused = start_after, False
        visited: set[str] = set()
        while True:
            cursor = {"list-type": "2"} if api == 2 else {}
            if token or marker:
                name = "continuation-token" if token else "start-after" if api == 2 else "marker"
                cursor[name] = token or marker
            try:
                page = self._page(ref, arguments | cursor, context)
            except NoSuchPrefix:
                if visited or not self.may_list_nothing_as_404:  # Further on, it would cut the listing short.
                    raise
                yield Page([], [], last=True)
                return
            except Unsupported:
                # One refusal may be a proxy's whim. Only a second says that the store lacks version 2.
                if api == 1 or (was_refused and self._list_api == 2):
                    raise
                api, was_refused = 1 if was_refused else 2, True
                continue
            if api == 2 and not page.last and page.token is None:
                api, token = 1, None  # It answered in version 1, and may have ignored where to start.
                continue
            self._list_api, was_refused = api, False
            order.note(page, reached)
            reached = page.highest or reached
            yield page
            if page.last:
                return
            token = page.token if api == 2 else None
            marker = page.marker or page.highest or marker
            if (position := token or marker) in visited or not position:
                raise StoreError(
                    f"the listing of {self.uri(ref)} does not advance, so it cannot be completed"
                )
            visited.add(position)

    def close(self) -> None:
        eventloop.call(self.loop, self.transport.close)
        if self._owns_loop:
            self.loop.call_soon_threadsafe(self.loop.stop)

    def note_version(self, version: Version) -> None:
        if is_real_etag(version.etag):
            self.scheduler.note_etag()

    def bucket_for(self, request: Request) -> Bucket:
        assert request.route is not None
        bucket = self._buckets.get(request.route.bucket)
        if bucket is None or bucket.route is not request.route:
            bucket = self._buckets[request.route.bucket] = Bucket(self.transport, request.route)
        return bucket

    def _head(self, ref: ObjectRef, context: RequestContext) -> Version:
        version: Version = self._ask("head", ref, context, lambda bucket, *rest: bucket.head(ref, *rest))
        self.note_version(version)
        return version

    def _get(
        self, ref: ObjectRef, start: int, stop: int, version: Version | None, context: RequestContext
    ) -> tuple[Version, bytes]:
        sink = BytesSink(start, stop, version)

        def attempt(bucket: Bucket, terms: Terms, done: Done[Version]) -> Exchange:
            return bucket.get(ref, sink.version, sink.position, stop, sink, terms, done)

        found: Version = self._ask("get", ref, context, attempt)
        self._metrics.bytes_fetched += sink.position - start
        self.note_version(found)
        return found, sink.data

    def query(
        self,
        ref: ObjectRef,
        arguments: dict[str, str],
        read: Callable[[bytes], T],
        context: RequestContext = DEMAND,
    ) -> T:
        """A GET of the bucket itself, such as one page of a listing."""

        def attempt(bucket: Bucket, terms: Terms, done: Done[T]) -> Exchange:
            began = time.monotonic()

            def parse(body: bytes | Exception) -> None:
                """On a thread, so that the loop goes on. A page that is no listing fails its attempt."""
                if isinstance(body, Exception):
                    return done(body)
                self._list_seconds = max(2 * (time.monotonic() - began), 0.9 * self._list_seconds)
                return self.tasks.parsing.run(partial(read, body), self.loop, done)

            # Or each page of a slow listing would first time out.
            extended = terms._replace(timeout=max(terms.timeout, self._list_seconds))
            return bucket.list(ref, arguments, extended, parse)

        answer: T = self._ask("list", ref, context, attempt)
        return answer

    def _page(self, ref: ObjectRef, arguments: dict[str, str], context: RequestContext) -> Page:
        page = None
        if self._encodes_names:
            page = self.query(ref, arguments | {"encoding-type": "url"}, _parse_if_clear, context)
        if page is None:
            self._encodes_names = False
            page = self.query(ref, arguments, parse_page, context)
        if page.objects:
            self.note_version(page.objects[0][1])
        return page

    def _ask(self, kind: str, ref: ObjectRef, context: RequestContext, attempt: _Attempt) -> Any:
        return eventloop.wait_for(
            self.loop,
            lambda done: self.scheduler.submit(_LocalRequest(self, kind, ref, context, attempt, done)),
        )

    def _at_startup(self, request: Callable[[], T]) -> T:
        self.scheduler.starting = True
        answer = self.tasks.submit(request, DEMAND)
        try:
            try:
                return answer.result(_STARTUP_SECONDS)
            except TimeoutError:
                if not eventloop.call(self.loop, self.transport.is_connected):
                    raise
                return answer.result(_STARTUP_SECONDS_IF_CONNECTED)
        except NoSuchBucket as error:
            raise NotFound(str(error)) from None
        except (Unavailable, Transient, TimeoutError) as error:
            if source := self.router.awaited_source:
                raise BadCredentials(f"cannot get credentials from {source}: it does not answer.") from None
            cause = str(error) or "it does not answer"
            raise Unavailable(
                f"cannot reach {self.endpoint}: {cause}. {cure_for_unreachable(error)}"
            ) from None
        finally:
            self.scheduler.starting = False


def _parse_if_clear(body: bytes) -> Page | None:
    """None if its names may or may not be encoded.

    Some stores ignore the request to encode them, and Google's version 1 grants it without saying so.
    """
    page = parse_page(body)
    if b"EncodingType>url<" in body:
        return page
    names = "".join([*(key for key, _ in page.objects), *page.prefixes, page.marker or ""])
    return None if "%" in names or "+" in names else page


class _LocalRequest(Request):
    def __init__(
        self,
        store: Store,
        kind: str,
        ref: ObjectRef,
        context: RequestContext,
        attempt: _Attempt,
        done: Done[Any],
    ) -> None:
        super().__init__(ref, context)
        self.kind = kind
        self._store, self._attempt, self._done = store, attempt, done

    def attempt(self) -> None:
        ended = partial(self._store.scheduler.attempt_ended, self)
        self._exchange: Exchange | None = self._attempt(self._store.bucket_for(self), self.terms, ended)

    def abort(self) -> None:
        if self._exchange:
            self._store.transport.cancel(self._exchange)

    def finish(self, outcome: Any) -> None:
        self._exchange = None  # Breaks the cycle, so that the body goes at once.
        self._done(outcome)
