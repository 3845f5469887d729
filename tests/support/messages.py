"""The requests and replies that pass between the test server, its buckets and its faults."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote


@dataclass
class Request:
    kind: str
    """GET, HEAD, LIST or BUCKET (a HEAD of the bucket). Any other method stands for itself."""
    bucket: str
    key: str
    """The prefix, for a LIST."""
    query: dict[str, str]
    headers: dict[str, str]
    """Names are in lower case."""
    arrived: float = field(default_factory=time.monotonic)
    status: int | None = None
    sent: int = 0
    """Bytes of the reply's body that were handed to the socket."""
    faulted: bool = False
    finished: bool = False
    body: bytes = field(default=b"", repr=False)

    @classmethod
    def parse(cls, method: str, target: str, headers: dict[str, str]) -> "Request":
        path, _, query_text = target.partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        query = dict(parse_qsl(query_text, keep_blank_values=True))
        if key:
            return cls(method, bucket, key, query, headers)
        kind = {"GET": "LIST", "HEAD": "BUCKET"}.get(method, method)
        return cls(kind, bucket, query.get("prefix", ""), query, headers)

    @property
    def access_key(self) -> str | None:
        found = re.search(r"(?:Credential=|^AWS )([^/:]+)", self.headers.get("authorization", ""))
        return found[1] if found else None

    @property
    def signing_region(self) -> str | None:
        found = re.search(r"Credential=[^/]+/\d+/([^/]+)/", self.headers.get("authorization", ""))
        return found[1] if found else None

    @property
    def start(self) -> int:
        """The first byte asked for."""
        found = re.match(r"bytes=(\d+)", self.headers.get("range", ""))
        return int(found[1]) if found else 0


@dataclass
class Reply:
    status: int
    headers: dict[str, str | None] = field(default_factory=dict)
    """Content-Length is the length of `body` unless it is given here. None leaves a header out."""
    body: bytes | memoryview = b""
    delivery: Iterable[bytes | memoryview] | None = None
    """What is sent in place of `body`. A generator may pause between pieces, or raise Disconnect."""


class Disconnect(Exception):
    """Raised by a fault to end the connection, politely or with a TCP reset."""

    def __init__(self, *, reset: bool = False) -> None:
        self.reset = reset


Answer = Callable[[Request], Reply]
Fault = Callable[[Request, Answer], Reply]
"""Stands between a request and its honest answer, and may change either."""


def error_reply(status: int, code: str, headers: dict[str, str] | None = None) -> Reply:
    body = f'<?xml version="1.0"?><Error><Code>{code}</Code><Message>Test server: {code}</Message></Error>'
    return Reply(status, {"Content-Type": "application/xml", **(headers or {})}, body.encode())
