"""HEAD and GET through obstore, at a tenth of boto3's CPU. It borrows boto3's route and credentials."""

from __future__ import annotations

import base64
import re
import threading
import time
from collections import deque
from collections.abc import Generator
from datetime import timedelta
from pathlib import Path
from typing import Any

import obstore
from obstore.exceptions import PermissionDeniedError, PreconditionError, UnauthenticatedError
from obstore.store import S3Store

from s3mountfs.errors import NotFound, StoreError
from s3mountfs.model import KIB, Bytes, ObjectRef, Version
from s3mountfs.store.boto_lane import BotoLane, Route
from s3mountfs.store.client import USER_AGENT
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import Refused, Transient, Unclear, changed, classify
from s3mountfs.store.lane import Reply, is_real_etag, stall_seconds, version_of

_PIECE = 128 * KIB
_FAILURES_BEFORE_REST = 16
_REST_SECONDS = 5.0
# obstore drops or rejects these, and could then fetch another object.
_AWKWARD_KEY = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]|(?:^|/)\.{0,2}(?:/|$)")
_SERVER_FAULT = re.compile(r"status code: (429|5\d\d)")


class FastLane:
    def __init__(self, connection: Connection, boto: BotoLane) -> None:
        self._connection = connection
        self._boto = boto
        self._lock = threading.Lock()
        self._stores: dict[str, tuple[Any, S3Store]] = {}
        self._failures_in_a_row = 0
        self._rest_until = 0.0

    def accepts(self, ref: ObjectRef) -> bool:
        if self._connection.scheme == "gs" and not self._connection.anonymous:
            return False  # obstore would sign Accept-Encoding, which Google rewrites before it checks.
        if self._failures_in_a_row >= _FAILURES_BEFORE_REST and time.monotonic() < self._rest_until:
            return False
        return self._boto.routes.get(ref.bucket) is not None and not _AWKWARD_KEY.search(ref.key)

    def head(self, ref: ObjectRef) -> Version:
        return self._request(ref, {"head": True})[1]

    def get(self, ref: ObjectRef, start: int, stop: int, etag: str | None) -> Reply:
        options: dict[str, Any] = {"range": (start, stop)}
        if etag and is_real_etag(etag):
            options["if_match"] = f'"{etag}"'
        # obstore itself insists on 206 and on a Content-Range that matches the request.
        result, version = self._request(ref, options)
        return Reply(version, start, self._pieces(result, ref, min(stop, version.size) - start))

    def _request(self, ref: ObjectRef, options: Any) -> tuple[obstore.GetResult, Version]:
        try:
            keys = (credentials := self._boto.login.credentials) and credentials.get_frozen_credentials()
        except Exception as error:
            raise classify(error, str(ref)) from None
        try:
            result = obstore.get(self._store(ref.bucket, keys), ref.key, options=options)
            meta = result.meta
            mtime = meta["last_modified"].timestamp()
            version = version_of(meta["size"], meta["e_tag"], mtime)  # obstore shows no storage class.
        except Exception as error:
            raise self._failure(error, ref) from None
        self._failures_in_a_row = 0
        return result, version

    def _pieces(self, result: obstore.GetResult, ref: ObjectRef, length: int) -> Generator[Bytes, None, None]:
        """obstore neither checks nor shows Content-Length, so the body is held until its length is known."""
        pieces: deque[Bytes] = deque()
        received, failure = 0, None
        try:
            # Each piece costs a turn at the GIL, and a break loses the piece that is under way.
            small = length <= 2 * _PIECE
            for piece in (memoryview(result.bytes()),) if small else result.stream(max(length // 4, _PIECE)):
                pieces.append(piece)
                received += len(piece)
                if received > length:
                    break
        except Exception as error:
            failure = self._failure(error, ref)
        if received > length or (received < length and failure is None):
            raise Unclear(f"the body is not the {length} bytes that its Content-Range names")
        while pieces:
            yield pieces.popleft()
        if failure is not None:
            raise failure

    def _failure(self, error: Exception, ref: ObjectRef) -> StoreError:
        # obstore's text quotes the reply, which can echo credentials, so none of it is passed on.
        if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error):
            return NotFound(f"{ref} does not exist")
        if isinstance(error, PreconditionError):
            return changed(str(ref))
        if match := _SERVER_FAULT.search(str(error)):
            return Transient(f"the store answered {match[1]}", throttled=match[1] in ("429", "503"))
        self._failures_in_a_row += 1
        self._rest_until = time.monotonic() + _REST_SECONDS
        if isinstance(error, PermissionDeniedError | UnauthenticatedError):
            return Refused("access is denied")
        return Unclear(f"the request failed or timed out ({type(error).__name__})")

    def _store(self, bucket: str, keys: Any) -> S3Store:
        known = self._stores.get(bucket)
        if known is None or known[0] != keys:
            with self._lock:
                known = self._stores.get(bucket)
                if known is None or known[0] != keys:
                    route = self._boto.routes[bucket]
                    assert route is not None
                    known = self._stores[bucket] = keys, self._build(bucket, route, keys)
        return known[1]

    def _build(self, bucket: str, route: Route, keys: Any) -> S3Store:
        connection, verify = self._connection, self._boto.login.verify
        # obstore also reads AWS_* variables, so everything that they could change is spelled out.
        config: Any = {
            "endpoint": route.url,
            "aws_endpoint_url_s3": route.url,
            "region": route.region,
            "virtual_hosted_style_request": True,  # The route already names the bucket.
            "skip_signature": keys is None,
            "request_payer": connection.requester_pays,
        }
        if connection.sse_c_key:
            config["aws_server_side_encryption"] = "sse-c"
            config["aws_sse_customer_key_base64"] = base64.b64encode(connection.sse_c_key).decode()
        # The limit covers the whole request, which also ends a trickle. A slow one resumes through boto3.
        patience = timedelta(seconds=stall_seconds(connection.retry_deadline))
        options: Any = {
            "allow_http": True,
            "allow_invalid_certificates": verify is False,
            "connect_timeout": patience,
            "timeout": patience,
            "user_agent": USER_AGENT,
        }
        if connection.scheme == "gs":  # Or Google inflates gzipped objects.
            options["default_headers"] = {"Accept-Encoding": "gzip"}
        if isinstance(verify, str) and route.url.startswith("https:"):
            options["root_certificate"] = Path(verify).read_bytes()
        credential: Any = {
            "access_key_id": keys.access_key if keys else "",
            "secret_access_key": keys.secret_key if keys else "",
            "token": keys.token if keys else None,
            "expires_at": None,
        }
        return S3Store(
            bucket,
            config=config,
            client_options=options,
            retry_config={"max_retries": 0},
            credential_provider=lambda: credential,
        )
