"""The lane that can do everything, and has the last word on errors."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Mapping
from typing import Any, NamedTuple, cast
from urllib.parse import quote

from botocore.exceptions import ClientError

from s3mountfs.errors import AccessDenied, ObjectChanged
from s3mountfs.model import KIB, Bytes, ObjectRef, Version
from s3mountfs.store.client import Login, request_arguments
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import Transient, classify, no_such_bucket, status_of
from s3mountfs.store.lane import Reply, is_real_etag, paced, parse_content_range, stall_seconds, version_of
from s3mountfs.store.listing import Page, parse_page

_PIECE = 256 * KIB


class Route(NamedTuple):
    """Where boto3 found a bucket, after endpoint rules and redirects."""

    url: str
    region: str


class BotoLane:
    def __init__(self, connection: Connection, login: Login) -> None:
        self.login = login
        self.client = login.client()
        self.routes: dict[str, Route | None] = {}
        """By bucket. None where requests need more than a plain version 4 signature."""
        self._arguments = request_arguments(connection)
        self._payer = {"RequestPayer": "requester"} if connection.requester_pays else {}
        self._patience = stall_seconds(connection.retry_deadline)
        self._sent = threading.local()
        events = self.client.meta.events
        events.register("before-send.s3", self._note_request)
        for operation in ("ListObjects", "ListObjectsV2"):
            # The wildcard puts this ahead of botocore's search for errors, which would parse each page too.
            events.register_first(f"before-parse.*.{operation}", _keep_raw_listing)

    def head(self, ref: ObjectRef) -> Version:
        try:
            reply = self._call(self.client.head_object, ref, self._arguments)
        except Exception as error:
            if isinstance(error, ClientError) and status_of(error) in (400, 403):
                return self._explain_refusal(ref)
            raise classify(error, str(ref)) from None
        return _version(reply, reply.get("ContentLength"))

    def get(self, ref: ObjectRef, start: int, stop: int, etag: str | None) -> Reply:
        arguments = {**self._arguments, "Range": f"bytes={start}-{stop - 1}"}
        if etag and is_real_etag(etag):
            arguments["IfMatch"] = f'"{etag}"'
        try:
            reply = self._call(self.client.get_object, ref, arguments)
        except Exception as error:
            failure = classify(error, str(ref))
            if type(failure) is AccessDenied and "SSECustomerKey" in arguments:
                failure = AccessDenied(f"{failure} A wrong key in --sse-c-key-file is denied like this too.")
            raise failure from None
        try:
            status, size = reply["ResponseMetadata"]["HTTPStatusCode"], reply.get("ContentLength")
            if status == 206 or "ContentRange" in reply:
                size = parse_content_range(reply.get("ContentRange"), start, size)
            elif status == 200:
                start = 0
            else:
                raise Transient(f"the store answered GET with status {status}")
            return Reply(_version(reply, size), start, self._pieces(reply["Body"], ref))
        except Transient:
            reply["Body"].close()
            raise

    def list(self, prefix: ObjectRef, api_version: int, arguments: Mapping[str, Any]) -> Page:
        method = self.client.list_objects if api_version == 1 else self.client.list_objects_v2
        arguments = {**arguments, **self._payer, "Prefix": prefix.key, "EncodingType": "url"}
        try:
            reply = self._call(method, ObjectRef(prefix.bucket, ""), arguments)
        except Exception as error:
            if isinstance(error, ClientError) and status_of(error) == 404:
                raise no_such_bucket(str(prefix)) from None
            raise classify(error, f"the listing of {prefix}") from None
        return parse_page(reply["RawListing"])

    def _explain_refusal(self, ref: ObjectRef) -> Version:
        """A refused HEAD has no body, so expired keys look like a denial. A GET tells which it is."""
        try:
            reply = self.get(ref, 0, 1, None)
        except ObjectChanged:
            raise Transient("the store refused HEAD, but not GET") from None
        reply.pieces.close()
        return reply.version

    def _pieces(self, body: Any, ref: ObjectRef) -> Generator[Bytes, None, None]:
        try:
            # read1 hands over what has arrived, so a body that breaks loses nothing.
            with body as stream:
                yield from paced(iter(lambda: stream.read1(_PIECE), b""), self._patience)
        except Exception as error:
            raise classify(error, str(ref)) from None

    def _call(
        self, method: Callable[..., Any], ref: ObjectRef, arguments: Mapping[str, Any]
    ) -> dict[str, Any]:
        reply = method(Bucket=ref.bucket, **({"Key": ref.key} if ref.key else {}), **arguments)
        if ref.bucket not in self.routes:
            self.routes[ref.bucket] = _route(self._sent.request, ref.key)
        return cast("dict[str, Any]", reply)

    def _note_request(self, request: Any, **_: Any) -> None:
        self._sent.request = request


def _route(request: Any, key: str) -> Route | None:
    url = request.url.partition("?")[0].removesuffix(quote(key, safe="/~")).rstrip("/")
    authorization = request.headers.get("Authorization")
    if authorization is None:
        return Route(url, "us-east-1")
    scheme, _, rest = (authorization if isinstance(authorization, str) else authorization.decode()).partition(
        " "
    )
    if scheme != "AWS4-HMAC-SHA256":
        return None
    region, service = rest.partition(",")[0].split("/")[-3:-1]
    return Route(url, region) if service == "s3" else None


def _version(reply: Mapping[str, Any], size: int | None) -> Version:
    if size is None:
        raise Transient("the store did not say how long the object is")
    mtime = reply["LastModified"].timestamp() if "LastModified" in reply else 0
    return version_of(size, reply.get("ETag"), mtime, reply.get("StorageClass"))


def _keep_raw_listing(
    response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any
) -> None:
    if response_dict["status_code"] < 300:
        customized_response_dict["RawListing"] = response_dict["body"]
        response_dict["body"] = b"<ListBucketResult/>"
