"""Copies local files to one bucket with boto3's managed transfer. An object appears whole or not at all.

The transfer manager makes the requests, so what it lacks is added in the client's event hooks: checksums,
retries, the ETag of the result, and a last look at the file before its object appears.

Each object carries a label in its metadata, which names its content or else this one upload. An ETag
could not do that: it depends on the size of the parts and on encryption.
"""

import io
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from boto3.s3.transfer import ProgressCallbackInvoker, TransferConfig
from botocore.exceptions import ClientError
from s3transfer.manager import TransferManager

from s3mountfs.checkpoints.marker import Stored
from s3mountfs.checkpoints.upload.checksums import checksum_config, content_md5
from s3mountfs.checkpoints.upload.executor import ExitSafeExecutor
from s3mountfs.checkpoints.upload.files import LocalFile, reading
from s3mountfs.checkpoints.upload.retries import Retries
from s3mountfs.errors import AccessDenied, NotFound, S3MountError, StoreError, Unavailable
from s3mountfs.model import MIB, ObjectRef
from s3mountfs.store.access.boto_failures import classify
from s3mountfs.store.access.client import make_client, request_arguments
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials, Transient, cure_for_unreachable

PART_SIZE = 16 * MIB
MAX_PARALLEL_REQUESTS = 16
LABEL = "s3mountfs-content"
_ARCHIVED = ("GLACIER", "DEEP_ARCHIVE")
_COMPLETE, _ABORT = "CompleteMultipartUpload", "AbortMultipartUpload"

Sent = Callable[[int], None]
"""Hears of each piece, from several threads, and gets a negative count for a repeated one."""


class Listed(NamedTuple):
    etags: dict[str, str]
    """By name below the prefix."""
    whole: bool
    """Whether these are all."""


@dataclass
class _Sending:
    file: LocalFile
    label: str
    etag: str | None = None
    """Set once the object is known to exist."""


def upload_file(connection: Connection, file: LocalFile, ref: ObjectRef, sent: Sent) -> None:
    with Uploader(connection, ref.bucket) as uploader:
        uploader.send(file, ref.key, sent)


class Uploader:
    """Threads may share it. Once `stop` is set, every request fails but those that clean up."""

    def __init__(self, connection: Connection, bucket: str, stop: threading.Event | None = None) -> None:
        self.stop = stop or threading.Event()
        self.parallel = min(MAX_PARALLEL_REQUESTS, connection.max_connections)
        self._connection = connection
        self._bucket = bucket
        self._arguments = request_arguments(connection)
        self._payer: dict[str, Any] = {"RequestPayer": "requester"} if connection.requester_pays else {}
        self._sending: dict[str, _Sending] = {}
        self._retries = Retries(connection.retry_deadline, self.stop)
        checksums = checksum_config(connection, bucket)
        self._needs_md5 = checksums is None
        self._client = make_client(connection, config=checksums)
        events: Any = self._client.meta.events
        events.register("before-parameter-build.s3", self._before_request)
        events.register("needs-retry.s3", self._after_attempt)
        for operation in ("PutObject", _COMPLETE):
            events.register(f"after-call.s3.{operation}", self._note_etag)
        config = TransferConfig(
            multipart_threshold=PART_SIZE, multipart_chunksize=PART_SIZE, max_concurrency=self.parallel
        )
        self._manager = TransferManager(self._client, config, executor_cls=ExitSafeExecutor)  # type: ignore[arg-type]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.stop.set()
        try:
            self._manager.__exit__(*exception)  # After a failure or an interrupt, this aborts the parts.
        finally:
            self._client.close()

    def uri(self, key: str) -> str:
        return f"{self._connection.scheme}://{self._bucket}/{key}"

    def check_not_stopped(self) -> None:
        if self.stop.is_set():
            raise StoreError("the upload was interrupted. Run it again.")

    def send(self, file: LocalFile, key: str, sent: Sent, label: str | None = None) -> Stored:
        file.check_unchanged()
        # A single PUT has no last step at which to back out, so a small file is read beforehand.
        source = file.in_memory() if file.size < PART_SIZE else file.path
        sending = self._sending[key] = _Sending(file, label or f"upload:{uuid.uuid4().hex}")
        arguments = {**self._arguments, "Metadata": {LABEL: sending.label}}
        try:
            subscribers = [ProgressCallbackInvoker(sent)]
            self._manager.upload(source, self._bucket, key, arguments, subscribers).result()
        except Exception as error:
            if sending.etag is None:
                file.check_unchanged()
                raise _explain(error, self.uri(key)) from None
        finally:
            del self._sending[key]
        return Stored(file.size, sending.etag or "")

    def find(self, key: str, size: int, label: str) -> Stored | None:
        """The object at `key`, if the store shows that it has this size and label and can be read."""
        with self._if_permitted(key):
            head = self._client.head_object(Bucket=self._bucket, Key=key, **self._arguments)
            labels = [value for name, value in head.get("Metadata", {}).items() if name.lower() == LABEL]
            if labels == [label] and head["ContentLength"] == size:
                return None if head.get("StorageClass") in _ARCHIVED else Stored(size, _etag(head))
        return None

    def list(self, prefix: str, most: int) -> Listed:
        """The files below `prefix`, up to the page on which there are more than `most`."""
        etags: dict[str, str] = {}
        whole = False
        with self._if_permitted(prefix):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, **self._payer):
                files = (row for row in page.get("Contents", ()) if not row["Key"].endswith("/"))
                etags |= {row["Key"].removeprefix(prefix): _etag(row) for row in files}
                whole = page.get("IsTruncated") is False
                if len(etags) > most:
                    break
        return Listed(etags, whole)

    def put(self, key: str, content: bytes) -> None:
        try:
            self._client.put_object(Bucket=self._bucket, Key=key, Body=io.BytesIO(content), **self._arguments)
        except Exception as error:
            raise _explain(error, self.uri(key)) from None

    def delete(self, key: str) -> bool:
        """False if the store does not let us."""
        with self._if_permitted(key):
            with suppress(self._client.exceptions.NoSuchKey):  # Google's answer for a missing one.
                self._client.delete_object(Bucket=self._bucket, Key=key, **self._payer)
            return True
        return False

    @contextmanager
    def _if_permitted(self, key: str) -> Iterator[None]:
        """A refusal just ends the block, because an upload must need no more than s3:PutObject."""
        try:
            yield
        except Exception as error:
            failure = _explain(error, self.uri(key))
            if isinstance(failure, Unavailable | BadCredentials) or not isinstance(error, ClientError):
                raise failure from None

    def _before_request(self, params: dict[str, Any], model: Any, context: dict[str, Any], **_: Any) -> None:
        key = context["upload_key"] = params.get("Key") or params.get("Prefix", "")
        if model.name == _ABORT:
            return
        self.check_not_stopped()
        if "Body" in params and self._needs_md5:
            sending = self._sending.get(key)
            with reading(sending.file.path if sending else key):
                params["ContentMD5"] = content_md5(params["Body"])
        if model.name == _COMPLETE:
            if sending := self._sending.get(key):
                sending.file.check_unchanged()
            # Some stores are silent while they join the parts. Older botocore ignores this, and retries.
            usual = context["client_config"].read_timeout
            context["read_timeout"] = max(usual, self._connection.retry_deadline)

    def _note_etag(self, http_response: Any, parsed: Any, context: dict[str, Any], **_: Any) -> None:
        if http_response.status_code < 300 and (sending := self._sending.get(context["upload_key"])):
            sending.etag = _etag(parsed)

    def _after_attempt(
        self,
        response: tuple[Any, Any] | None,
        caught_exception: Exception | None,
        attempts: int,
        operation: Any,
        request_dict: dict[str, Any],
        **_: Any,
    ) -> float | None:
        """Seconds until the next attempt, or None for no other."""
        if response is not None and response[0].status_code >= 300:
            caught_exception = ClientError(response[1], operation.name)
        if caught_exception is None:
            return None
        context = request_dict["context"]
        key = context["upload_key"]
        failure = classify(caught_exception, self.uri(key))
        if operation.name == _ABORT:
            return self._retries.cleanup_pause(failure, attempts, context)
        if sending := self._sending.get(key):
            if operation.name == _COMPLETE and attempts > 1 and isinstance(failure, NotFound):
                # The store forgets an upload as it completes it, so an earlier attempt may have worked.
                if stored := self.find(key, sending.file.size, sending.label):
                    sending.etag = stored.etag
                    return None
                failure = Transient("the store is still joining the parts")
            elif isinstance(failure, Transient):
                sending.file.check_unchanged()
        return self._retries.pause(failure, attempts, context)


def _etag(reply: Any) -> str:
    return str(reply.get("ETag", "")).strip('"')


def _explain(error: Exception, uri: str) -> S3MountError:
    if isinstance(error, ClientError) and error.response.get("Error", {}).get("Code") == "NoSuchUpload":
        return StoreError(
            f"the store no longer knows the upload of {uri}, and does not show that it arrived. Run it again."
        )
    failure = classify(error, uri)
    if isinstance(failure, Transient):
        return Unavailable(f"could not upload {uri}: {failure}. {cure_for_unreachable(failure)}")
    if type(failure) is AccessDenied:
        return AccessDenied(f"{failure} An upload needs s3:PutObject.")
    return failure
