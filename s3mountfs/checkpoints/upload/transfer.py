"""Copies local files to one bucket, and makes the other requests that an upload needs.

An object appears whole or not at all. Each carries a label in its metadata, which names its content or else
this one upload. An ETag could not do that: it depends on the size of the parts and on encryption.
"""

import io
import logging
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import as_completed, wait
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple, Self, TypeVar, cast

from s3transfer.utils import ChunksizeAdjuster, ReadFileChunk

from s3mountfs.checkpoints.marker import Stored
from s3mountfs.checkpoints.upload.checksums import content_md5
from s3mountfs.checkpoints.upload.executor import ExitSafeExecutor
from s3mountfs.checkpoints.upload.files import LocalFile, reading
from s3mountfs.checkpoints.upload.requests import Refused, Requests
from s3mountfs.errors import AccessDenied, NotFound, S3MountError, StoreError, Unavailable, printable
from s3mountfs.model import MIB, Version, is_hadoop_marker
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import Cancelled, Transient, Unsupported

log = logging.getLogger(__name__)

PART_SIZE = 16 * MIB
MAX_PARALLEL_REQUESTS = 16
LABEL = "s3mountfs-content"
_ARCHIVED = ("GLACIER", "DEEP_ARCHIVE")

T = TypeVar("T")
U = TypeVar("U")
Sent = Callable[[int], None]
"""Hears of each piece that has arrived, from several threads."""


class Listed(NamedTuple):
    objects: dict[str, Version]
    """By name below the prefix."""
    whole: bool
    """Whether these are all."""

    def may_hold(self, name: str) -> bool:
        return name in self.objects or not self.whole

    def may_match(self, name: str, stored: Stored) -> bool:
        return stored.matches(self.objects[name]) if name in self.objects else not self.whole


class Head(NamedTuple):
    stored: Stored
    """Its content is the label, which objects of other tools lack."""
    is_archived: bool


class AlreadyExists(Exception):
    """A write that was only to create its object has found one."""


class Uploader:
    """Threads may share it. Only `send` and `put` fail for a lack of permission, as s3:PutObject must do."""

    def __init__(self, connection: Connection, bucket: str, stop: threading.Event | None = None) -> None:
        self._stop = stop or threading.Event()
        self._parallel = min(MAX_PARALLEL_REQUESTS, connection.max_connections)
        self._scheme, self._bucket = connection.scheme, bucket
        payer = {"RequestPayer": "requester"} if connection.requester_pays else {}
        self._plain: dict[str, Any] = {"Bucket": bucket, **payer}
        key = connection.sse_c_key
        self._with_key = self._plain | (
            {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": key} if key else {}
        )
        self.requests = Requests(connection, bucket, self._stop)
        self._checksum = {"ChecksumAlgorithm": "CRC32"} if self.requests.checksums else {}
        self._bodies = ExitSafeExecutor(self._parallel)
        self.denied: set[str] = set()
        """The keys that it was not allowed to read, and which therefore may exist."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stop.set()
        self._bodies.shutdown()
        self.requests.close()

    def uri(self, key: str) -> str:
        return f"{self._scheme}://{self._bucket}/{key}"

    def each(self, work: Callable[[T], U], items: Iterable[T]) -> dict[T, U]:
        """Side by side. The first failure stops the upload."""
        with ExitSafeExecutor(self._parallel) as threads:
            try:
                futures = {threads.submit(work, item): item for item in items}
                for future in as_completed(futures):
                    if not isinstance(future.exception(), Cancelled):  # That would hide what stopped it.
                        future.result()
                return {item: future.result() for future, item in futures.items()}
            except BaseException:
                self._stop.set()
                raise

    def send(
        self, file: LocalFile, key: str, sent: Sent, label: str | None = None, *, if_new: bool = False
    ) -> Stored:
        self.requests.check_not_stopped()
        file.check_unchanged()
        stored = Stored(file.size, "", label or f"upload:{uuid.uuid4().hex}")
        try:
            with self._needing_permission(key):
                if file.size >= PART_SIZE:
                    return stored._replace(etag=self._send_in_parts(file, key, stored, sent, if_new))
                # A single PUT has no last step at which to back out, so a small file is read beforehand.
                etag = _write(
                    partial(self._put, key, file.content(), Metadata={LABEL: stored.content}), if_new
                )
        except S3MountError:
            file.check_unchanged()  # If it has changed, that is the true cause.
            raise
        sent(file.size)
        return stored._replace(etag=etag)

    def put(self, key: str, content: bytes, *, if_new: bool = False) -> None:
        with self._needing_permission(key):
            _write(partial(self._put, key, content), if_new)

    def head(self, key: str) -> Head | None:
        """None if it is missing, or may not be read."""
        with self._noting_denial(key):
            reply = self._request(key, lambda client: client.head_object(Key=key, **self._with_key))
            labels = {name.lower(): value for name, value in reply.get("Metadata", {}).items()}
            stored = Stored(reply["ContentLength"], _etag(reply), labels.get(LABEL, ""))
            return Head(stored, reply.get("StorageClass") in _ARCHIVED)
        return None

    def find(self, key: str, wanted: Stored) -> Stored | None:
        """The object at `key`, if the store shows that it has this size and content and can be read."""
        head = self.head(key)
        if head and not head.is_archived and head.stored._replace(etag=wanted.etag) == wanted:
            return head.stored
        return None

    def get(self, key: str) -> bytes | None:
        """None if it is missing, or may not be read."""
        with self._noting_denial(key):
            return bytes(self._request(key, lambda c: c.get_object(Key=key, **self._with_key)["Body"].read()))
        return None

    def list(self, prefix: str, most: float = float("inf")) -> Listed:
        """The files below `prefix`, up to the page on which there are more than `most`."""
        objects: dict[str, Version] = {}
        arguments = self._plain | {"Prefix": prefix}
        while True:
            try:
                page = self._request(prefix, lambda client: client.list_objects_v2(**arguments))
            except Refused as refused:  # Some stores have no empty page.
                return Listed(objects, refused.code == "NoSuchKey" and not objects)
            for row in page.get("Contents", ()):
                if not row["Key"].endswith("/") and not is_hadoop_marker(row["Key"], row["Size"]):
                    version = Version(row["Size"], _etag(row), int(row["LastModified"].timestamp()))
                    objects[row["Key"].removeprefix(prefix)] = version
            token = page.get("NextContinuationToken")
            if page.get("IsTruncated") is False or len(objects) > most or not token:
                return Listed(objects, page.get("IsTruncated") is False)
            if token == arguments.get("ContinuationToken"):
                return Listed(objects, False)
            arguments["ContinuationToken"] = token

    def delete(self, key: str) -> bool:
        """False if the store does not let us."""
        try:
            self._request(key, lambda client: client.delete_object(Key=key, **self._plain))
        except Refused as refused:
            return refused.code == "NoSuchKey"  # Google's answer for a missing one.
        return True

    def _request(self, key: str, attempt: Callable[[Any], Any], **options: bool) -> Any:
        return self.requests.make(self.uri(key), attempt, **options)

    @contextmanager
    def _noting_denial(self, key: str) -> Iterator[None]:
        """Suppresses any refusal."""
        try:
            yield
        except Refused as refused:
            if isinstance(refused.failure, AccessDenied):
                self.denied.add(key)

    @contextmanager
    def _needing_permission(self, key: str) -> Iterator[None]:
        try:
            yield
        except Refused as refused:
            if refused.code == "NoSuchUpload":
                raise _forgotten(self.uri(key)) from None
            if type(refused.failure) is AccessDenied:
                raise AccessDenied(f"{refused.failure} An upload needs s3:PutObject.") from None
            raise refused.failure from None

    def _checked(self, body: IO[bytes]) -> dict[str, Any]:
        return {"Body": body, **(self._checksum or {"ContentMD5": content_md5(body)})}

    def _put(self, key: str, content: bytes, **more: Any) -> str:
        def attempt(client: Any) -> Any:
            return client.put_object(Key=key, **self._checked(io.BytesIO(content)), **more, **self._with_key)

        return _etag(self._bodies.submit(self._request, key, attempt).result())

    def _send_in_parts(self, file: LocalFile, key: str, stored: Stored, sent: Sent, if_new: bool) -> str:
        arguments = {"Key": key, "Metadata": {LABEL: stored.content}, **self._checksum, **self._with_key}
        begun = self._request(key, lambda client: client.create_multipart_upload(**arguments))
        upload = {"Key": key, "UploadId": begun["UploadId"]}
        size, futures = ChunksizeAdjuster().adjust_chunksize(PART_SIZE, file.size), []
        try:
            for number, start in enumerate(range(0, file.size, size), 1):
                piece = range(start, min(start + size, file.size))
                futures.append(self._bodies.submit(self._send_part, file, upload, number, piece, sent))
            for future in as_completed(futures):
                future.result()
            file.check_unchanged()
            return _write(
                partial(self._join, upload, [future.result() for future in futures], stored), if_new
            )
        except BaseException:
            self._stop.set()
            wait(futures)  # A part that is still on its way could outlast the abort.
            self._abort(upload)
            raise

    def _send_part(
        self, file: LocalFile, upload: dict[str, str], number: int, piece: range, sent: Sent
    ) -> dict[str, Any]:
        def check(bytes_transferred: int) -> None:
            self.requests.check_not_stopped()

        def attempt(client: Any) -> Any:
            file.check_unchanged()
            with reading(file.path):
                body = ReadFileChunk.from_filename(file.path, piece.start, len(piece), [check])
            with body:
                with reading(file.path):
                    checked = self._checked(cast(IO[bytes], body))
                return client.upload_part(PartNumber=number, **checked, **upload, **self._with_key)

        reply = self._request(upload["Key"], attempt)
        sent(len(piece))
        checksum = {name: reply[name] for name in ("ChecksumCRC32",) if self._checksum and name in reply}
        return {"PartNumber": number, "ETag": reply["ETag"], **checksum}

    def _join(
        self, upload: dict[str, str], parts: Iterable[dict[str, Any]], stored: Stored, **more: str
    ) -> str:
        key, attempts, was_forgotten = upload["Key"], 0, False

        def attempt(client: Any) -> str:
            nonlocal attempts, was_forgotten
            attempts, was_forgotten = attempts + 1, False
            try:
                joined = {"MultipartUpload": {"Parts": list(parts)}, **more}
                return _etag(client.complete_multipart_upload(**joined, **upload, **self._with_key))
            except client.exceptions.NoSuchUpload:
                if attempts == 1:
                    raise
            # The store forgets an upload as it completes it, so an earlier attempt may have worked.
            if found := self.find(key, stored):
                return found.etag
            was_forgotten = True
            raise Transient("the store is still joining the parts")

        try:
            return str(self._request(key, attempt, is_slow=True))  # Some stores are silent while they join.
        except Unavailable:
            if was_forgotten:
                raise _forgotten(self.uri(key)) from None
            raise

    def _abort(self, upload: dict[str, str]) -> None:
        abort = partial(self._request, upload["Key"], cleans_up=True)
        try:
            abort(lambda client: client.abort_multipart_upload(**upload, **self._plain))
        except S3MountError as error:
            failure = error.failure if isinstance(error, Refused) else error
            if not isinstance(failure, NotFound):
                log.warning("the parts sent so far could not be removed: %s", printable(str(failure)))


def _write(request: Callable[..., str], if_new: bool) -> str:
    if if_new:
        try:
            return request(IfNoneMatch="*")
        except Refused as refused:
            if refused.code in ("PreconditionFailed", "ConditionalRequestConflict"):
                raise AlreadyExists from None
            if not isinstance(refused.failure, Unsupported):  # Not every store has conditional writes.
                raise
    return request()


def _etag(reply: Any) -> str:
    return str(reply.get("ETag", "")).strip('"')


def _forgotten(uri: str) -> StoreError:
    return StoreError(
        f"the store no longer knows the upload of {uri}, and does not show that it arrived. Run it again."
    )
