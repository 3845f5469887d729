"""HEAD, LIST and small GETs for threads: each call waits for a checked answer, or a typed failure."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from s3mountfs import eventloop
from s3mountfs.errors import AccessDenied, NotFound, ObjectChanged, StoreError, Unavailable
from s3mountfs.eventloop import Done
from s3mountfs.metrics import Metrics
from s3mountfs.model import DEMAND, ObjectRef, RequestContext, Source, Version
from s3mountfs.store.backend import Attempt, AttemptOptions, Backend, Client, Page
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials, NoSuchBucket, Transient
from s3mountfs.store.http.download import BytesSink
from s3mountfs.store.order import NameOrder
from s3mountfs.store.runtime.runtime import Runtime
from s3mountfs.store.s3.backend import S3Backend
from s3mountfs.store.s3.router import Router
from s3mountfs.store.storage_classes import StorageClasses
from s3mountfs.store.urls.backend import UrlBackend

T = TypeVar("T")
_STARTUP_SECONDS = 8.0
_STARTUP_SECONDS_IF_CONNECTED = 60.0


class Store:
    def __init__(
        self,
        connection: Connection,
        metrics: Metrics,
        bucket: str,
        runtime: Runtime | None = None,
        endpoint: str | None = None,
        spool_dir: Path | None = None,
    ) -> None:
        """Call this on a thread. Given the `endpoint` of an earlier store, it logs in only once it has to."""
        router = Router(connection, endpoint)
        self.runtime, self.endpoint = runtime or Runtime(connection, metrics), router.endpoint
        self.s3, self._urls = S3Backend(connection, router, self.runtime), UrlBackend(connection, spool_dir)
        """Outside this folder, `s3` is for what only S3 has: regions, histories and the shared cache."""
        self.cache_name = " ".join(filter(None, [connection.cache_partition, self.endpoint]))
        """Stands for the store in the identity of all that is cached."""
        self.storage_classes = StorageClasses(self.head, are_listed=self.s3.lists_storage_classes)
        self._scheme, self._bucket, self._metrics = connection.scheme, bucket, metrics
        self._flags = connection.flags
        self._orders: dict[str, NameOrder] = {}

    def backend_for(self, ref: ObjectRef) -> Backend:
        return self._urls if ref.is_url else self.s3

    def uri(self, ref: ObjectRef) -> str:
        return ref.uri(self._scheme)

    def check(self, prefix: str) -> Page | None:
        """Fail within seconds if the bucket cannot be used. Gives a first page, or None if LIST is denied."""
        return self._at_startup(lambda: next(self.pages(self._bucket, prefix, page_size=1)))

    def check_without_list(self, prefix: str) -> None:
        """Like `check`, by one GET that is not expected to find anything."""
        with suppress(NotFound):
            self._at_startup(lambda: self.get(ObjectRef(self._bucket, prefix + ".s3mountfs-check"), 0, 1))

    def head(self, ref: ObjectRef, context: RequestContext = DEMAND) -> Version:
        try:
            return self.backend_for(ref).head(ref, context) or self._get(ref, 0, 1, None, context)[0]
        except ObjectChanged:  # An empty object has no range to give.
            raise StoreError(f"{self.uri(ref)} is empty, and HEAD does not tell its version") from None

    def get(
        self, ref: ObjectRef, start: int, stop: int, version: Version | None = None
    ) -> tuple[Version, bytes]:
        """A range of one version. Without `version`, the first reply sets it."""
        try:
            return self._get(ref, start, stop, version, DEMAND)
        except ObjectChanged:
            if version is None and (found := self.head(ref)).size <= start:
                return found, b""
            raise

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
        ref = ObjectRef(bucket, prefix)
        pages = self.backend_for(ref).pages(ref, recursive, start_after, page_size, context)
        return self.order(bucket).watch(pages, start_after)

    def order(self, bucket: str) -> NameOrder:
        if bucket not in self._orders:
            only_folders = self.backend_for(ObjectRef(bucket, "")).lists_only_folders(bucket)
            self._orders.setdefault(bucket, NameOrder(bucket, only_folders))
        return self._orders[bucket]

    def close(self) -> None:
        self.runtime.close()

    def _get(
        self, ref: ObjectRef, start: int, stop: int, version: Version | None, context: RequestContext
    ) -> tuple[Version, bytes]:
        backend, sink = self.backend_for(ref), BytesSink(start, stop, version)

        def attempt(client: Client, options: AttemptOptions, done: Done[Version]) -> Attempt:
            return client.get(ref, sink.version, sink.position, stop, sink, options, done)

        backend.note_version(found := self.runtime.ask(backend, "get", ref, context, attempt))
        self._metrics.bytes_fetched += sink.position - start
        return found, sink.data

    def _at_startup(self, request: Callable[[], T]) -> T | None:
        """None if the credentials are good, but lack the permission."""
        runtime = self.runtime
        runtime.scheduler.starting = True
        answer = runtime.tasks.submit(request, DEMAND)
        try:
            try:
                return answer.result(_STARTUP_SECONDS)
            except TimeoutError:
                if not eventloop.call(runtime.loop, runtime.transport.is_connected):
                    raise
                return answer.result(_STARTUP_SECONDS_IF_CONNECTED)
        except BadCredentials:
            raise
        except AccessDenied:
            return None
        except NoSuchBucket as error:
            raise NotFound(str(error)) from None
        except (Unavailable, Transient, TimeoutError) as error:
            if source := self.s3.router.awaited_source:
                raise BadCredentials(f"cannot get credentials from {source}: it does not answer.") from None
            cause, cure = str(error) or "it does not answer", getattr(error.__cause__, "cure", Transient.cure)
            raise Unavailable(
                f"cannot reach {self.endpoint}: {cause}. {cure.format(flags=self._flags)}"
            ) from None
        finally:
            runtime.scheduler.starting = False


def open_store(connection: Connection, source: Source) -> AbstractContextManager[Store]:
    """For work without a mount."""
    return closing(Store(replace(connection, scheme=source.scheme), Metrics(), source.bucket))
