"""A stand-in for S3 with its latency and its speed per connection, and next to no CPU cost.

It shares the cores with the mount and the readers, so bodies go out by sendfile and signatures
are not checked. A second port speaks TLS.
The bucket NAME-nolist is NAME for somebody who has GetObject permission only.
"""

import bisect
import contextlib
import functools
import multiprocessing
import os
import socket
import ssl
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

import trustme

from benchmarks.data import MIB, PATTERN, PERIOD, Bucket, Catalog, origin
from benchmarks.limits import FIRST_BYTE, Conditions, Link, SharedConditions, Throttle

LIST_PAGE = 0.050
BYTES_PER_SECOND = 90e6
NO_LIST = "-nolist"

_SLICE = MIB // 2
_CATCH_UP = 0.010  # Lateness that a connection may make up for. A stalled client saves up no more.
_COUNTERS = ("get", "head", "list", "bytes", "throttled")
_GET, _HEAD, _LIST, _BYTES, _THROTTLED = range(len(_COUNTERS))
_XML = '<?xml version="1.0" encoding="UTF-8"?>\n'
_NAMESPACE = 'xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'


@dataclass(frozen=True)
class Store:
    url: str
    tls_url: str
    authority: Path
    pid: int
    _counters: Any
    _conditions: SharedConditions

    def counts(self) -> dict[str, int]:
        """Requests by kind and body bytes sent, since the start."""
        return dict(zip(_COUNTERS, self._counters, strict=True))

    @contextlib.contextmanager
    def under(self, conditions: Conditions) -> Iterator[None]:
        self._conditions.set(conditions)
        try:
            yield
        finally:
            self._conditions.set(Conditions())


@contextlib.contextmanager
def running_store(catalog: Catalog) -> Iterator[Store]:
    counters = multiprocessing.RawArray("q", len(_COUNTERS))
    conditions = multiprocessing.RawValue(SharedConditions, *Conditions())
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with tempfile.NamedTemporaryFile(suffix=".pem") as certificate:
        authority.cert_pem.write_to_path(certificate.name)
        with _listener() as plain, _listener() as secure:
            urls = (
                f"http://127.0.0.1:{plain.getsockname()[1]}",
                f"https://127.0.0.1:{secure.getsockname()[1]}",
            )
            serve = functools.partial(_Server(catalog, counters, conditions).serve, plain, secure, tls)
            process = multiprocessing.get_context("fork").Process(target=serve)
            process.start()
        try:
            yield Store(*urls, Path(certificate.name), process.pid, counters, conditions)
        finally:
            process.kill()
            process.join()


def _listener() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0), backlog=4096)


class _Server:
    def __init__(self, catalog: Catalog, counters: Any, conditions: SharedConditions) -> None:
        self._conditions, self._link, self._throttle = conditions, Link(conditions), Throttle(conditions)
        self._buckets = catalog.buckets
        self._counters = counters
        self._pattern = os.memfd_create("pattern")
        os.write(self._pattern, PATTERN)

    def serve(self, plain: socket.socket, secure: socket.socket, tls: ssl.SSLContext) -> None:
        os.setpgid(0, 0)  # Outlive a Ctrl-C until the mounts are gone.
        threading.Thread(target=self._accept, args=(secure, tls), daemon=True).start()
        self._accept(plain, None)

    def _accept(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        while True:
            client, _ = listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if tls:
                try:  # The handshake happens in the first read, on the connection's own thread.
                    client = tls.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
                except OSError:
                    continue
            threading.Thread(target=self._converse, args=(client,), daemon=True).start()

    def _converse(self, client: socket.socket) -> None:
        received = b""
        with client, contextlib.suppress(ConnectionError, ssl.SSLError):
            while more := client.recv(65536):
                received += more
                while b"\r\n\r\n" in received:
                    request, _, received = received.partition(b"\r\n\r\n")
                    self._answer(client, request.decode("latin-1"))

    def _answer(self, client: socket.socket, request: str) -> None:
        method, target, rest = request.split(" ", 2)
        if not target.startswith("/"):  # Run:ai's streamer sends whole URLs.
            target = "/" + target.split("/", 3)[3]
        path, _, query = target.partition("?")
        name, _, key = unquote(path[1:]).partition("/")
        bucket = self._buckets.get(name.removesuffix(NO_LIST))
        listing = method == "GET" and not key
        self._counters[_LIST if listing else _GET if method == "GET" else _HEAD] += 1
        number = bucket.find(key) if bucket else None
        if (farther := self._conditions.first_byte - FIRST_BYTE) > 0:
            time.sleep(farther)
        if not self._throttle.admits():
            self._counters[_THROTTLED] += 1
            _refuse(client, method, 503, "SlowDown")
        elif bucket is None:
            _refuse(client, method, 404, "NoSuchBucket")
        elif number is not None:
            self._send_object(client, method, bucket, number, rest.lower())
        elif name.endswith(NO_LIST):
            _refuse(client, method, 403, "AccessDenied")
        elif key:
            _refuse(client, method, 404, "NoSuchKey")
        elif listing:
            due = time.monotonic() + LIST_PAGE
            page = _page(bucket, query)
            _sleep_until(due)
            _sleep_until(self._link.book(len(page), due))
            client.sendall(_head(200, len(page), "Content-Type: application/xml\r\n") + page)
        else:
            time.sleep(FIRST_BYTE)
            client.sendall(_head(200, 0, "x-amz-bucket-region: us-east-1\r\n"))

    def _send_object(
        self, client: socket.socket, method: str, bucket: Bucket, number: int, headers: str
    ) -> None:
        size, file = bucket.body(number)
        if _header(headers, "if-match").strip('"') not in ("", _etag(number)):
            _refuse(client, method, 412, "PreconditionFailed")
            return
        fields = (
            f'ETag: "{_etag(number)}"\r\nLast-Modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n'
            "Accept-Ranges: bytes\r\nContent-Type: application/octet-stream\r\n"
        )
        status, start, stop = 200, 0, size
        if wanted := _header(headers, "range"):
            first, last = wanted.removeprefix("bytes=").split("-")
            start = int(first) if first else max(0, size - int(last))
            stop = min(size, int(last) + 1) if first and last else size
            if start >= size:
                _refuse(client, method, 416, "InvalidRange")
                return
            status = 206
            fields += f"Content-Range: bytes {start}-{stop - 1}/{size}\r\n"
        head = _head(status, stop - start, fields)
        if method == "HEAD":
            time.sleep(FIRST_BYTE)
            client.sendall(head)
        elif file:
            with open(file, "rb", buffering=0) as source:
                self._send_paced(client, head, source.fileno(), start, stop, period=size)
        else:
            shift = origin(number)
            self._send_paced(client, head, self._pattern, shift + start, shift + stop, period=PERIOD)

    def _send_paced(
        self, client: socket.socket, head: bytes, source: int, start: int, stop: int, period: int
    ) -> None:
        """Send each slice at the time when its last byte would arrive."""
        due = time.monotonic() + FIRST_BYTE
        if turn := self._link.turn:
            _sleep_until(due)  # Or its booking would hold up the bytes that are ready before.
        while start < stop:
            # A long body's first slice is short, or its first byte would be late.
            end = min(stop, start + (turn or (_SLICE // 4 if head else _SLICE)))
            ready = max(due, time.monotonic() - _CATCH_UP)
            due = max(ready + (end - start) / BYTES_PER_SECOND, self._link.book(end - start, ready))
            _sleep_until(due)
            if isinstance(client, ssl.SSLSocket):
                self._send_encrypted(client, head, source, start % period, end - start)
            else:
                self._send_plain(client, head, source, start % period, end - start)
            head, start = b"", end

    def _send_plain(self, client: socket.socket, head: bytes, source: int, offset: int, length: int) -> None:
        if head:
            client.sendall(head, socket.MSG_MORE)
        end = offset + length
        while offset < end:
            sent = os.sendfile(client.fileno(), source, offset, end - offset)
            self._counters[_BYTES] += sent
            offset += sent

    def _send_encrypted(
        self, client: ssl.SSLSocket, head: bytes, source: int, offset: int, length: int
    ) -> None:
        if source == self._pattern:
            body = memoryview(PATTERN)[offset : offset + length]
        else:
            body = os.pread(source, length, offset)
        # Or each record of 16 KiB would be a packet, and wake the client.
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        client.sendall(head)
        client.sendall(body)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
        self._counters[_BYTES] += length


def _sleep_until(due: float) -> None:
    if (wait := due - time.monotonic()) > 0:
        time.sleep(wait)


def _etag(number: int) -> str:
    # Shaped like an MD5, which no contender verifies: a multipart ETag would cost rclone a HEAD per file.
    return f"{number + 1:032x}"


def _header(headers: str, name: str) -> str:
    return headers.partition(f"\r\n{name}:")[2].partition("\r\n")[0].strip()


def _head(status: int, length: int, fields: str) -> bytes:
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Length: {length}\r\n{fields}\r\n".encode()
    )


def _refuse(client: socket.socket, method: str, status: int, code: str) -> None:
    body = f"{_XML}<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
    time.sleep(FIRST_BYTE)
    head = _head(status, len(body), "Content-Type: application/xml\r\n")
    client.sendall(head if method == "HEAD" else head + body)


@functools.lru_cache(maxsize=512)
def _page(bucket: Bucket, query: str) -> bytes:
    """One page of ListObjects, version 1 or 2. No key here needs escaping or encoding."""
    asked = dict(parse_qsl(query, keep_blank_values=True))
    if "location" in asked:
        return f"{_XML}<LocationConstraint {_NAMESPACE}/>".encode()
    prefix, delimiter = asked.get("prefix", ""), asked.get("delimiter", "")
    limit = min(1000, int(asked.get("max-keys", 1000)))
    resume = asked.get("continuation-token") or asked.get("marker")
    after = resume or asked.get("start-after", "")

    def first_after(key: str) -> int:
        return bisect.bisect_right(range(bucket.count), key, key=bucket.key)

    number = max(
        bisect.bisect_left(range(bucket.count), prefix, key=bucket.key),
        first_after(after + "~" if resume and delimiter and after.endswith(delimiter) else after),
    )
    end = first_after(prefix + "~")
    objects, folders, last = [], [], ""
    while number < end and len(objects) + len(folders) < limit:
        last = bucket.key(number)
        if delimiter and (cut := last.find(delimiter, len(prefix))) >= 0:
            last = last[: cut + len(delimiter)]
            folders.append(f"<CommonPrefixes><Prefix>{last}</Prefix></CommonPrefixes>")
            number = first_after(last + "~")
        else:
            objects.append(
                f"<Contents><Key>{last}</Key><LastModified>2024-01-01T00:00:00.000Z</LastModified>"
                f"<ETag>&quot;{_etag(number)}&quot;</ETag><Size>{bucket.body(number).size}</Size>"
                "<StorageClass>STANDARD</StorageClass></Contents>"
            )
            number += 1
    fields = {"Name": bucket.name, "Prefix": escape(prefix), "MaxKeys": limit}
    fields["IsTruncated"] = "true" if number < end else "false"
    if "list-type" in asked:
        fields["KeyCount"] = len(objects) + len(folders)
    if number < end:
        fields["NextContinuationToken" if "list-type" in asked else "NextMarker"] = last
    head = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return (
        f"{_XML}<ListBucketResult {_NAMESPACE}>{head}{''.join(objects + folders)}</ListBucketResult>".encode()
    )
