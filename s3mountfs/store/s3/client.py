"""S3's side of an attempt: the request to send, and what its reply means."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from s3mountfs.errors import AccessDenied, NotFound, ObjectChanged, StoreError
from s3mountfs.eventloop import Done
from s3mountfs.model import ObjectRef, Version
from s3mountfs.store.backend import AttemptOptions, Client
from s3mountfs.store.failures import Interrupted, Transient, changed
from s3mountfs.store.http.download import Body, Download, Sink
from s3mountfs.store.http.replies import is_real_etag, parse_content_range, version_in
from s3mountfs.store.http.transport import Exchange, Transport
from s3mountfs.store.s3 import refusals
from s3mountfs.store.s3.refusals import HeadUnclear, IfMatchRefused, WrongEncoding, refusal_in
from s3mountfs.store.s3.route import BucketAccess
from s3mountfs.store.s3.signing import Signer

_LONGEST_ERROR = 4096
_FOREIGN_404 = "the answer is a 404 that does not come from an S3 store"
_PLAIN_KEY = re.compile(r"[A-Za-z0-9_.~/-]*")
_ACCEPTED = "Accept-Encoding: identity", "Accept-Encoding: gzip"
HeaderLines = list[str]


class S3Route(BucketAccess):
    def connect(self, transport: Transport) -> "S3Client":
        return S3Client(transport, self)


class S3Client(Client):
    def __init__(self, transport: Transport, route: S3Route) -> None:
        self.route = route
        self._transport = transport
        self._object_signer, self._list_signer = Signer(route, True), Signer(route, False)

    def get(
        self,
        ref: ObjectRef,
        version: Version | None,
        start: int,
        stop: int,
        sink: Sink,
        options: AttemptOptions,
        done: Done[Version],
    ) -> Exchange:
        path, headers = self._signed_get(ref.key, version.id if version else "")
        headers += f"Range: bytes={start}-{stop - 1}", _ACCEPTED[options.gzip]
        if conditional := bool(version and options.if_match and is_real_etag(version.etag)):
            headers.append(f'If-Match: "{version and version.etag}"')
        download = _Get(start, stop, sink, options.timeout, done)
        download.expect(self.route, ref, version, options, conditional)
        self._transport.start(download, self.route.network, self.route.origin + path, headers)
        return download

    def get_whole(
        self,
        ref: ObjectRef,
        etag: str,
        size: int,
        version_id: str,
        options: AttemptOptions,
        done: Done[bytes],
    ) -> Exchange:
        """It fails on anything unusual, and leaves that to `get`."""
        path, headers = self._signed_get(ref.key, version_id)
        headers += f"Range: bytes=0-{size - 1}", _ACCEPTED[options.gzip]
        if options.if_match:
            headers.append(f'If-Match: "{etag}"')
        exchange = _GetWhole(options.timeout, done)
        exchange.pieces, exchange.expected = [], (self.route, ref, etag, size)
        self._transport.start(exchange, self.route.network, self.route.origin + path, headers)
        return exchange

    def head(self, ref: ObjectRef, with_id: bool, options: AttemptOptions, done: Done[Version]) -> Exchange:
        path = self._path(ref.key)
        headers = [*self._object_signer.headers("HEAD", path), "Accept-Encoding: gzip"]
        exchange = _Head(self.route, ref, with_id, options, done)
        self._transport.start(exchange, self.route.network, self.route.origin + path, headers, head=True)
        return exchange

    def list(
        self, ref: ObjectRef, arguments: Mapping[str, str], timeout: float, done: Done[bytes]
    ) -> Exchange:
        """One page, as XML. `ref` is only for messages."""
        path = self.route.path or "/"
        query = "&".join(f"{name}={_quote(value, '')}" for name, value in sorted(arguments.items()))
        headers = [*self._list_signer.headers("GET", path, query), "Accept-Encoding: identity"]
        exchange = _List(self.route, ref, timeout, done)
        self._transport.start(exchange, self.route.network, f"{self.route.origin}{path}?{query}", headers)
        return exchange

    def _signed_get(self, key: str, version_id: str) -> tuple[str, HeaderLines]:
        path = self._path(key)
        if not version_id:
            return path, self._object_signer.headers("GET", path)
        query = f"versionId={_quote(version_id, '')}"
        return f"{path}?{query}", self._object_signer.headers("GET", path, query)

    def _path(self, key: str) -> str:
        return f"{self.route.path}/{key if _PLAIN_KEY.fullmatch(key) else quote_key(key)}"


def quote_key(key: str) -> str:
    return _quote(key, "/")


def _quote(text: str, safe: str) -> str:
    return quote(text, safe, errors="surrogateescape")


def _is_foreign_404(reply: Exchange) -> bool:
    """A gateway sends one while it has no route to the store. That says nothing about a key or a bucket."""
    return (
        reply.status == 404
        and b"<Error" not in reply.body
        and not any(name.startswith(("x-amz-", "x-goog-", "x-guploader-")) for name in reply.headers)
    )


def _identified(version: Version, options: AttemptOptions) -> Version:
    if options.needs_etag and not is_real_etag(version.etag):
        raise Transient("the reply has no ETag, unlike the store's others")
    return version


class _Get(Download):
    def expect(
        self,
        route: S3Route,
        ref: ObjectRef,
        version: Version | None,
        options: AttemptOptions,
        conditional: bool,
    ) -> None:
        self._route, self._ref, self._expected = route, ref, version
        self._options, self._conditional = options, conditional

    def accept(self) -> Body:
        if self.status == 206 or "content-range" in self.headers:
            stop, size = parse_content_range(self.headers.get("content-range"), self._start, self.length)
            return Body(self._agreed_version(size), self._start, stop)
        if self.status != 200:
            raise Transient(f"the store answered GET with status {self.status}")
        # A store that inflates an object ignores Range as well.
        expected, length = self._expected, self.length
        if expected is None:
            is_encoded = "content-encoding" in self.headers
            is_doubtful = is_encoded if self._options.gzip else not (is_encoded or self._options.tried_gzip)
        else:
            is_doubtful = length != expected.size and version_in(self.headers, 0).etag == expected.etag
        if length is None or is_doubtful:
            raise WrongEncoding("the store sends the object with another length than it is stored with")
        return Body(self._agreed_version(length), 0, length)

    def refusal(self) -> StoreError:
        what = self._ref.uri(self._route.uri_scheme)
        if self.status == 412 and self._conditional:
            return IfMatchRefused("the store refused If-Match")
        failure = refusal_in(self, self._route, what)
        version_id = self._expected.id if self._expected else ""
        if isinstance(failure, NotFound):
            if _is_foreign_404(self):
                return Transient(_FOREIGN_404)
            if version_id:
                return ObjectChanged(
                    f"version {version_id} of {what} no longer exists. {refusals.EXPIRY_CURE}"
                )
            return failure if self._expected is None else changed(what)
        if type(failure) is AccessDenied and version_id:
            failure = AccessDenied(f"{failure} Reading a version by its id needs s3:GetObjectVersion.")
        if type(failure) is AccessDenied and self._route.object_headers:
            return AccessDenied(f"{failure} A wrong key in --sse-c-key-file is denied like this too.")
        return failure

    def _agreed_version(self, size: int) -> Version:
        expected = self._expected
        if expected and size == expected.size and self.headers.get("etag") == f'"{expected.etag}"':
            return expected
        found = version_in(self.headers, size)
        if expected is None:
            return _identified(found, self._options)
        if expected.same_bytes(found):
            return expected
        if not is_real_etag(expected.etag):
            if (expected.size, expected.mtime) == (found.size, found.mtime):
                return expected
        elif expected.etag == found.etag:
            raise Transient(f"the reply gives the size as {found.size}, not {expected.size}")
        elif not is_real_etag(found.etag):
            raise Transient("the reply has no ETag, so its version is unknown")
        raise changed(self._ref.uri(self._route.uri_scheme))


class _GetWhole(Exchange):
    pieces: list[bytes]
    expected: tuple[S3Route, ObjectRef, str, int]

    @property
    def received(self) -> int:
        return sum(map(len, self.pieces))

    def conclude(self, breakage: Transient | None) -> bytes:
        route, ref, etag, size = self.expected
        if breakage:
            raise breakage
        data, head = b"".join(self.pieces), b"".join(self.header_lines)
        self.pieces.clear()
        if len(data) == size and head.startswith(b"HTTP/1.1 206 "):  # The usual reply is not worth parsing.
            last = size - 1
            if (
                f'\nETag: "{etag}"\r'.encode() in head
                and b"\nContent-Range: bytes 0-%d/%d\r" % (last, size) in head
            ):
                return data
        self.read_headers()
        headers = self.headers
        is_whole = headers.get("content-range") == (
            f"bytes 0-{size - 1}/{size}" if self.status == 206 else None
        )
        if self.status in (200, 206) and is_whole and len(data) == size:
            is_encoded = self.status == 200 and "content-encoding" in headers
            if headers.get("etag", "").removeprefix("W/").strip('"') == etag and not is_encoded:
                return data
        self.body += data[:_LONGEST_ERROR]
        failure = refusal_in(self, route, ref.uri(route.uri_scheme)) if self.status >= 300 else None
        if isinstance(failure, Transient):
            raise failure
        raise Interrupted("the reply is not the plain one that was expected")


class _Head(Exchange):
    def __init__(
        self, route: S3Route, ref: ObjectRef, with_id: bool, options: AttemptOptions, done: Done[Version]
    ) -> None:
        super().__init__(options.timeout, done)
        self._route, self._ref, self._with_id, self._options = route, ref, with_id, options

    def conclude(self, breakage: Transient | None) -> Version:
        super().conclude(breakage)
        if _is_foreign_404(self) and "/xml" not in self.headers.get("content-type", ""):
            raise HeadUnclear(_FOREIGN_404)
        if self.status >= 300:
            failure = refusal_in(self, self._route, self._ref.uri(self._route.uri_scheme))
            # Expired keys look like any other denial.
            if self.status in (400, 403) and not isinstance(failure, refusals.WrongRegion):
                raise HeadUnclear(f"the store refused HEAD ({self.status})")
            raise failure
        if self.length is None or "gzip" in self.headers.get("content-encoding", ""):
            raise HeadUnclear("HEAD does not tell the size as stored")
        if self.status != 200:
            raise Transient(f"the store answered HEAD with status {self.status}")
        version = _identified(version_in(self.headers, self.length), self._options)
        return version._replace(id=self.headers.get("x-amz-version-id", "")) if self._with_id else version


class _List(Exchange):
    def __init__(self, route: S3Route, ref: ObjectRef, timeout: float, done: Done[bytes]) -> None:
        super().__init__(timeout, done)
        self._route, self._ref = route, ref

    def conclude(self, breakage: Transient | None) -> bytes:
        super().conclude(breakage)
        if self.status < 300:
            return bytes(self.body)
        what = self._ref.uri(self._route.uri_scheme)
        if self.status == 404 and b"<Code>NoSuchKey</Code>" in self.body:
            raise refusals.NoSuchPrefix(
                f"the store answered the listing of {what} with NoSuchKey. "
                f"Check that {self._route.flags.endpoint_url} does not end in the name of a bucket."
            )
        if _is_foreign_404(self):
            raise Transient(_FOREIGN_404)
        if self.status == 404:
            raise refusals.no_such_bucket(what, self._route.flags)
        raise refusal_in(self, self._route, f"the listing of {what}")
