"""An S3 server on loopback that records every request and misbehaves by rule."""

import random
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.client import responses
from typing import BinaryIO, Self

from tests.support.bucket import Bucket
from tests.support.messages import Answer, Disconnect, Fault, Reply, Request, error_reply

PIECE = 256 * 1024
Choice = str | Collection[str] | None


def _chosen(value: str, choice: Choice) -> bool:
    return choice is None or (value == choice if isinstance(choice, str) else value in choice)


@dataclass(eq=False)
class Rule:
    """A fault and the requests it applies to. As a context manager, it is lifted at the end of the block."""

    fault: Fault
    matches: Callable[[Request], bool]
    times: int | None
    after: int
    seen: int = 0
    hits: int = 0

    def fires(self, request: Request) -> bool:
        if self.hits == self.times or not self.matches(request):
            return False
        self.seen += 1
        if self.seen <= self.after:
            return False
        self.hits += 1
        return True

    def lift(self) -> None:
        self.matches = lambda request: False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.lift()


class FaultyS3(Bucket):
    """The server, which is also its own first bucket. It serves path-style requests, signed or not.

    s3.put("a.bin", data)
    s3.inject(faults.status(503, "SlowDown"), kind="GET", key="a.bin", times=3)
    assert s3.count("GET") == 4
    """

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__("bucket")
        self.buckets: dict[str, Bucket] = {self.name: self}
        self.latency = 0.0
        self.tls = tls
        self.log: list[Request] = []
        self.in_flight = 0
        self.most_in_flight = 0
        self._rules: list[Rule] = []
        self._random = random.Random(0)
        self._state_lock = threading.Lock()
        self._connections: set[socket.socket] = set()
        # This socket never listens. It keeps the port ours during an outage.
        self._reservation = socket.socket()
        self._reservation.bind(("127.0.0.1", 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.port: int = self._reservation.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self._listen()

    def add_bucket(self, name: str) -> Bucket:
        return self.buckets.setdefault(name, Bucket(name))

    def inject(
        self,
        fault: Fault,
        *,
        kind: Choice = None,
        key: Choice = None,
        when: Callable[[Request], bool] = lambda request: True,
        times: int | None = None,
        after: int = 0,
        probability: float = 1.0,
    ) -> Rule:
        """Apply a fault to matching requests: skip the first `after`, then hit at most `times`.

        Several rules may hit one request. The one injected first is the outermost.
        """

        def matches(request: Request) -> bool:
            chosen = _chosen(request.kind, kind) and _chosen(request.key, key) and when(request)
            return chosen and self._random.random() < probability

        rule = Rule(fault, matches, times, after)
        self._rules.append(rule)
        return rule

    def heal(self) -> None:
        self._rules = []

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Cut every connection, and refuse new ones until the block ends."""
        self._stop_listening()
        try:
            yield
        finally:
            self._listen()

    def requests(self, kind: Choice = None, key: Choice = None) -> list[Request]:
        return [entry for entry in self.log if _chosen(entry.kind, kind) and _chosen(entry.key, key)]

    def count(self, kind: Choice = None, key: Choice = None) -> int:
        return len(self.requests(kind, key))

    def bytes_sent(self, key: Choice = None) -> int:
        """Bytes of object data sent, without listings and error messages."""
        return sum(entry.sent for entry in self.requests("GET", key) if entry.status in (200, 206))

    def clear_log(self) -> None:
        self.log = []
        self.most_in_flight = 0

    def drop_connections(self) -> None:
        for connection in list(self._connections):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # Beneath TLS, if there is any.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_listening()
        self._reservation.close()

    def _listen(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _stop_listening(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.drop_connections()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.tls:
                    connection = self.tls.wrap_socket(
                        connection, server_side=True, do_handshake_on_connect=False
                    )
                self._connections.add(connection)
                threading.Thread(target=self._converse, args=(connection,), daemon=True).start()

    def _converse(self, connection: socket.socket) -> None:
        with suppress(OSError), connection, connection.makefile("rb") as incoming:
            try:
                while request := _read_request(incoming, connection):
                    self._serve(request, connection)
            except Disconnect as disconnect:
                if disconnect.reset:
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            finally:
                self._connections.discard(connection)

    def _serve(self, request: Request, connection: socket.socket) -> None:
        with self._state_lock:
            self.log.append(request)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if self.latency:
                time.sleep(self.latency)
            _send(request, self._answer(list(self._rules), request), connection)
        finally:
            with self._state_lock:
                self.in_flight -= 1
                request.finished = True

    def _answer(self, rules: list[Rule], request: Request) -> Reply:
        for index, rule in enumerate(rules):
            with self._state_lock:
                fires = rule.fires(request)
            if fires:
                request.faulted = True
                rest: Answer = partial(self._answer, rules[index + 1 :])
                return rule.fault(request, rest)
        bucket = self.buckets.get(request.bucket)
        return bucket.answer(request) if bucket else error_reply(404, "NoSuchBucket")


def _read_request(incoming: BinaryIO, connection: socket.socket) -> Request | None:
    words = incoming.readline().decode("latin-1").split()
    if len(words) != 3 or not words[2].startswith("HTTP/"):
        return None
    headers = {}
    while line := incoming.readline().decode("latin-1").strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    request = Request.parse(words[0], words[1], headers)
    if headers.get("expect") == "100-continue":  # boto3 would wait a second for this.
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    request.body = incoming.read(int(headers.get("content-length", 0)))
    return request


def _send(request: Request, reply: Reply, connection: socket.socket) -> None:
    request.status = reply.status
    headers = {"Content-Length": str(len(reply.body)), **reply.headers}
    lines = [f"HTTP/1.1 {reply.status} {responses.get(reply.status, 'Unknown')}"]
    lines += [f"{name}: {value}" for name, value in headers.items() if value is not None]
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    if request.kind in ("HEAD", "BUCKET"):
        return
    for part in [reply.body] if reply.delivery is None else reply.delivery:
        for offset in range(0, len(part), PIECE):
            piece = memoryview(part)[offset : offset + PIECE]
            request.sent += len(piece)  # Counted first, so that the log is never behind the reader.
            connection.sendall(piece)
