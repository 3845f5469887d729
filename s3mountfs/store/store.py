"""HEAD, LIST and ranged GET that give checked answers or a typed failure."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from s3mountfs.errors import AccessDenied, NotFound, ObjectChanged, StoreError, Unavailable
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, Errand, ObjectRef, Version
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import (
    BadCredentials,
    NoSuchBucket,
    Transient,
    Unsupported,
    changed,
    cure_for_unreachable,
)
from s3mountfs.store.gate import Gate
from s3mountfs.store.lane import Lane, stall_seconds
from s3mountfs.store.lanes import Lanes
from s3mountfs.store.listing import Page
from s3mountfs.store.retry import Retrier
from s3mountfs.store.transfer import Sink, Transfer
from s3mountfs.store.workers import Workers

T = TypeVar("T")
_STARTUP_SECONDS = 8.0


class Store:
    def __init__(
        self, connection: Connection, metrics: Metrics, bucket: str, *, urls: Lane | None = None
    ) -> None:
        self._bucket = bucket
        self._metrics = metrics
        self._lanes = Lanes(connection, urls)
        self._gate = Gate(connection.max_connections)
        self._retrier = Retrier(self._lanes, self._gate, metrics, connection.retry_deadline)
        self._patience = stall_seconds(connection.retry_deadline)
        self._list_api = 2
        self._takes_if_match = True
        self.workers = Workers(self._gate, connection.max_connections)
        self.endpoint: str = self._lanes.boto.client.meta.endpoint_url

    @property
    def region(self) -> str:
        route = self._lanes.boto.routes.get(self._bucket)
        return route.region if route else self._lanes.boto.client.meta.region_name

    @property
    def throttled(self) -> bool:
        return self._gate.throttled

    @property
    def answered_at(self) -> float:
        return self._retrier.answered_at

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
            self._at_startup(lambda: self.get(ref, 0, 1, None, lambda *_: None))
        except BadCredentials:
            raise
        except (NotFound, AccessDenied):
            pass

    def head(self, ref: ObjectRef, errand: Errand = DEMAND, *, with_class: bool = False) -> Version:
        """`with_class` makes sure of `cold`, at the price of boto3's CPU: the fast lane cannot see it."""
        return self._retrier.run(
            "head", ref, lambda first: self._lanes.choose(ref, first and not with_class).head(ref), errand
        )

    def get(
        self,
        ref: ObjectRef,
        start: int,
        stop: int,
        version: Version | None,
        sink: Sink,
        errand: Errand = DEMAND,
    ) -> Version:
        """Feed `sink` the range in order, from one version. Without `version`, the first reply sets it."""
        conditional = self._takes_if_match or not ref.bucket
        transfer = Transfer(ref, start, stop, version, sink, errand, self._metrics, conditional)
        try:
            found = self._retrier.run(
                "get", ref, lambda first: transfer.attempt(self._lanes.choose(ref, first)), errand
            )
        except NotFound:
            if transfer.version is None:
                raise
            raise changed(str(ref)) from None
        except ObjectChanged:
            # An empty object has no range to give.
            if transfer.version is None and (found := self.head(ref, errand)).size <= start:
                return found
            raise
        if not transfer.conditional:
            self._takes_if_match = False
        return found

    def pages(
        self,
        bucket: str,
        prefix: str,
        *,
        recursive: bool = False,
        start_after: str = "",
        page_size: int = 1000,
        errand: Errand = DEMAND,
    ) -> Iterator[Page]:
        """The listing up to its very end, or an error. A page may be empty without being the last."""
        ref = ObjectRef(bucket, prefix)
        arguments: dict[str, Any] = {"MaxKeys": page_size} | ({} if recursive else {"Delimiter": "/"})
        api, token, marker = self._list_api, None, start_after
        visited: set[str] = set()
        while True:
            cursor = (
                {"ContinuationToken": token} if token else {"StartAfter" if api == 2 else "Marker": marker}
            )
            attempt = partial(self._list, ref, api, arguments | (cursor if token or marker else {}))
            try:
                page = self._retrier.run("list", ref, attempt, errand)
            except Unsupported:
                if api == 1:
                    raise
                api, token = 1, None
                continue
            if api == 2 and not page.last and page.token is None:
                api, token = 1, None  # It answered in version 1, and may have ignored where to start.
                continue
            self._list_api = api
            yield page
            if page.last:
                return
            token = page.token if api == 2 else None
            marker = page.marker or page.highest or marker
            if (position := token or marker) in visited or not position:
                raise StoreError(f"the listing of {ref} does not advance, so it cannot be completed")
            visited.add(position)

    def close(self) -> None:
        self._lanes.boto.client.close()

    def _list(self, ref: ObjectRef, api: int, arguments: dict[str, Any], _first: bool) -> Page:
        # boto3 reads this body itself and would wait for ever on a trickle, so another thread waits.
        patience = self._patience * 1.5
        try:
            return self.workers.submit(partial(self._lanes.boto.list, ref, api, arguments), DEMAND).result(
                patience
            )
        except TimeoutError:
            raise Transient(f"a page of the listing took over {patience:g} s") from None

    def _at_startup(self, request: Callable[[], T]) -> T:
        self._retrier.starting = True
        try:
            return self.workers.submit(request, DEMAND).result(_STARTUP_SECONDS)
        except NoSuchBucket as error:
            raise NotFound(str(error)) from None
        except (Unavailable, TimeoutError) as error:
            cause = str(error) or "it does not answer"
            raise Unavailable(
                f"cannot reach {self.endpoint}: {cause}. {cure_for_unreachable(error)}"
            ) from None
        finally:
            self._retrier.starting = False
