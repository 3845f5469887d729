"""Asks boto3 how it would reach a bucket. Everything here may block.

boto3 is given a request to prepare, and is stopped just before it sends. By then it has applied its endpoint
rules, chosen how to sign, and opened a session if the bucket is a directory bucket. Only its
documented events, and the URL and headers of that request, are used: the rest differs between versions.
"""

import base64
import dataclasses
import hashlib
import threading
from typing import Any
from urllib.parse import urlsplit

from botocore.exceptions import ClientError
from botocore.httpsession import ProxyConfiguration, get_cert_path
from botocore.utils import get_environ_proxies
from cachetools import LRUCache

from s3mountfs.errors import StoreError
from s3mountfs.store.connection import Connection
from s3mountfs.store.http.transport import Network
from s3mountfs.store.s3.addresses import Addresses, host_and_port
from s3mountfs.store.s3.boto_failures import classify
from s3mountfs.store.s3.client import S3Route
from s3mountfs.store.s3.google import GoogleLogin
from s3mountfs.store.s3.route import Headers, Keys, Signature
from s3mountfs.store.s3.session import Sessions

_MOST_SESSIONS = 1024
_SESSION_HEADER = "x-amz-s3session-token"
_KEY = "key"
_SIGNATURES: dict[str, Signature] = {"AWS4-HMAC-SHA256": "v4", "AWS": "v2", "Bearer": "bearer", "": "none"}
"""By the first word of the Authorization header."""


def is_directory_bucket(bucket: str) -> bool:
    """Or an access point of one."""
    return bucket.endswith(("--x-s3", "--xa-s3"))


class _Prepared(Exception):
    def __init__(self, request: Any) -> None:
        self.request = request


class Router:
    def __init__(self, connection: Connection, endpoint: str | None = None) -> None:
        """If an earlier router has found the `endpoint`, this one logs in only once it has to."""
        self._connection = connection
        self._lock = threading.Lock()
        self._sessions = Sessions(connection, is_lazy=endpoint is not None)
        self._clients: dict[str | None, Any] = {}
        self._regions: dict[str, str] = {}
        self._templates: dict[str, S3Route] = {}
        self._bucket_sessions: LRUCache[str, Keys] = LRUCache(_MOST_SESSIONS)
        """By their tokens."""
        self._addresses = Addresses()
        self.awaited_source = ""
        """Where credentials come from, while a route waits for them."""
        self.endpoint: str = endpoint or self._client(None).meta.endpoint_url

    def refuse_prompts(self) -> None:
        self._sessions.current.login.refuse_prompts()

    def route(self, bucket: str) -> S3Route:
        """With today's keys and addresses."""
        with self._lock:
            try:
                keys = self._await_keys()
                if bucket not in self._templates:
                    self._templates[bucket] = self._template(bucket)
                route = self._templates[bucket]
                if route.service == "s3express":
                    keys = self._session_keys(bucket) or keys
            except Exception as error:
                raise classify(
                    error, f"{self._connection.scheme}://{bucket}", self._connection.flags
                ) from None
            addresses = self._addresses.look_up(route.network.host_and_port)
            network = dataclasses.replace(route.network, addresses=addresses)
            return dataclasses.replace(route, keys=keys, network=network)

    def relocate(self, bucket: str, region: str) -> None:
        """Note that the bucket is in another region. Without its name, boto3 finds that out."""
        with self._lock:
            if region := region or self._ask_region(bucket):
                self._regions[bucket] = region
                self._templates.pop(bucket, None)

    def reload_credentials(self, keys_are_bad: bool) -> None:
        with self._lock:
            if self._sessions.renew(keys_are_bad):
                self._clients, self._templates = {}, {}

    def _await_keys(self) -> Keys | None:
        self.awaited_source = self._sessions.current.login.source
        try:
            return self._sessions.current.login.keys()
        finally:
            self.awaited_source = ""

    def _client(self, region: str | None) -> Any:
        if region not in self._clients:
            client = self._clients[region] = self._sessions.current.client(region=region)
            client.meta.events.register("before-send.s3.GetObject", _stop_before_sending)
            client.meta.events.register("after-call.s3.CreateSession", self._note_session)
        return self._clients[region]

    def _prepare(self, bucket: str) -> Any:
        try:
            self._client(self._regions.get(bucket)).get_object(Bucket=bucket, Key=_KEY)
        except _Prepared as prepared:
            return prepared.request
        raise StoreError("boto3 sent a request that it was only to prepare")

    def _template(self, bucket: str) -> S3Route:
        """A route without keys and addresses."""
        connection, client = self._connection, self._client(self._regions.get(bucket))
        request = self._prepare(bucket)
        url = urlsplit(request.url)
        scheme, _, rest = _text(request.headers.get("Authorization", "")).partition(" ")
        region, service = client.meta.region_name, "s3"
        if scheme == "AWS4-HMAC-SHA256":
            region, service = rest.partition(",")[0].split("/")[-3:-1]
        elif scheme not in _SIGNATURES:
            raise StoreError(f"{bucket} needs {scheme} signatures. Mount the bucket in one region instead.")
        proxy = ProxyConfiguration(get_environ_proxies(client.meta.endpoint_url)).proxy_url_for(request.url)
        verify = self._sessions.current.verify
        bundle = verify if isinstance(verify, str) else get_cert_path(True) if verify else None
        login = self._sessions.current.login
        if isinstance(login, GoogleLogin):
            headers, object_headers = login.headers, login.object_headers
        else:
            headers = (("x-amz-request-payer", "requester"),) if connection.requester_pays else ()
            object_headers = _sse_c_headers(connection.sse_c_key) if connection.sse_c_key else ()
        return S3Route(
            bucket,
            f"{url.scheme}://{url.netloc}",
            url.path.removesuffix(f"/{_KEY}"),
            Network(proxy or "", bundle, host_and_port=host_and_port(proxy or request.url)),
            region,
            service,
            _SIGNATURES[scheme],
            None,
            login.cure,
            headers,
            object_headers,
            connection.scheme,
            connection.flags,
        )

    def _note_session(self, parsed: dict[str, Any], **_: Any) -> None:
        if issued := parsed.get("Credentials"):
            token = issued["SessionToken"]
            self._bucket_sessions[token] = Keys(
                issued["AccessKeyId"], issued["SecretAccessKey"], token, _SESSION_HEADER
            )

    def _session_keys(self, bucket: str) -> Keys | None:
        """Those of a directory bucket's session, if boto3 uses one. It renews that as it prepares."""
        token = _text(self._prepare(bucket).headers.get(_SESSION_HEADER, ""))
        return self._bucket_sessions[token] if token else None

    def _ask_region(self, bucket: str) -> str:
        try:
            reply = self._client(None).head_bucket(Bucket=bucket)
        except ClientError as refusal:
            reply = refusal.response
        except Exception as error:
            raise classify(error, bucket, self._connection.flags) from None
        return str(reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", ""))


def _stop_before_sending(request: Any, **_: Any) -> None:
    raise _Prepared(request)


def _text(header: str | bytes) -> str:
    return header if isinstance(header, str) else header.decode()


def _sse_c_headers(key: bytes) -> Headers:
    name = "x-amz-server-side-encryption-customer-"
    digest = hashlib.md5(key, usedforsecurity=False).digest()
    return (
        (f"{name}algorithm", "AES256"),
        (f"{name}key", base64.b64encode(key).decode()),
        (f"{name}key-md5", base64.b64encode(digest).decode()),
    )
