"""HTTP on an event loop, through libcurl's multi interface.

libcurl's sockets sit behind one epoll descriptor of our own, so that the loop wakes once for many of them.
Time limits are ours too, since libcurl's look at an average speed: an exchange ends when it has gone
`timeout` seconds without bringing another 16 KiB. So a slow link is fine, and a trickle is not.
"""

import os
import re
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pycurl

from s3mountfs._version import __version__
from s3mountfs.errors import StoreError
from s3mountfs.eventloop import Done, Loop
from s3mountfs.model import KIB, MIB
from s3mountfs.store.failures import Cancelled, TimedOut, TlsFailed, Transient, Untrusted
from s3mountfs.store.http.metadata_services import is_metadata_service

USER_AGENT = f"s3mountfs/{__version__}"
STOP = -1
"""What `Exchange.write` returns to hang up."""
LARGEST_SMALL_BODY = MIB
_LEAST_PROGRESS = 16 * KIB
_WATCH_SECONDS = 0.25
_LARGEST_DOCUMENT = 64 * MIB
_HEADER = re.compile(r"\n([^:\n]*):[ \t]*([^\r\n]*)")
_FAILURES = {pycurl.E_PEER_FAILED_VERIFICATION: Untrusted, pycurl.E_SSL_CONNECT_ERROR: TlsFailed}
_EPOLL_EVENTS = {
    pycurl.POLL_IN: select.EPOLLIN,
    pycurl.POLL_OUT: select.EPOLLOUT,
    pycurl.POLL_INOUT: select.EPOLLIN | select.EPOLLOUT,
}


@dataclass(frozen=True)
class Network:
    """How to get to a host."""

    proxy: str = field(default="", repr=False)
    ca_bundle: str | None = None
    """A file or a folder. None accepts any certificate."""
    ca_file: str = ""
    """Trusted in place of the bundle's file, or beside its folder."""
    host_and_port: str = ""
    """What connections are made to: the proxy, if there is one."""
    addresses: tuple[str, ...] = ()
    """What DNS has said of that host. New connections take them in turn."""


class Exchange:
    """One request and its reply. As it is, it collects the body and its outcome is itself."""

    status = 0
    headers: dict[str, str]
    """Names are in lower case."""
    pieces: list[bytes] | None = None
    """If this is set, the body goes here without a call into Python, up to LARGEST_SMALL_BODY."""
    on_stall: Callable[[float], None] | None = None
    transport: "Transport"

    def __init__(self, timeout: float, done: Done[Any]) -> None:
        self.timeout = timeout
        self.done = done
        self.header_lines: list[bytes] = []
        self.body = bytearray()
        self.progressed_at = time.monotonic()
        self.progress = 0

    @property
    def received(self) -> int:
        return len(self.body)

    @property
    def length(self) -> int | None:
        """What the reply has promised of its body."""
        length = self.headers.get("content-length", "")
        return int(length) if length.isdecimal() and "transfer-encoding" not in self.headers else None

    def write(self, piece: memoryview) -> int | None:
        """Take a piece of the body, which is gone after the call."""
        self.body += piece
        return STOP if len(self.body) > _LARGEST_DOCUMENT else None

    def cancel(self) -> None:
        self.transport.cancel(self)

    def flush(self) -> None:
        """Hand on what has been received. It is called a few times a second."""

    def conclude(self, breakage: Transient | None) -> Any:
        """Give the outcome, or raise."""
        if breakage:
            raise breakage
        self.read_headers()
        return self

    def read_headers(self) -> None:
        text = (b"\n" + b"".join(self.header_lines)).decode("latin-1")
        text = text[text.rindex("\nHTTP/") :]  # A proxy's reply to CONNECT may come first.
        self.status = int(text.split(None, 2)[1])
        self.headers = {name.lower(): value.rstrip() for name, value in _HEADER.findall(text)}


class _Handle(pycurl.Curl):
    # No defaults here: pycurl would let them hide an instance's values.
    network: Network | None
    method: str
    is_small: bool
    refusal: StoreError | None

    def open_socket(self, _purpose: int, target: Any) -> socket.socket | int:
        """This sees the address after DNS and after any redirect."""
        if is_metadata_service(address := target.addr[0]):
            self.refusal = StoreError(f"{address} is the cloud's metadata service, which is never read from")
            return pycurl.SOCKET_BAD
        return socket.socket(target.family, target.socktype, target.protocol)


class Transport:
    """Only the loop's thread may call it."""

    def __init__(self, loop: Loop, idle_connections: int) -> None:
        self._loop = loop
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, idle_connections)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch_socket)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        self._epoll = select.epoll()
        self._sockets: set[int] = set()
        self._spare: list[_Handle] = []
        self._running: dict[_Handle, Exchange] = {}
        self._started = 0
        self._timer_due = float("inf")
        self._is_watching = False
        loop.add_reader(self._epoll.fileno(), self._on_sockets)

    def start(
        self,
        exchange: Exchange,
        network: Network,
        url: str,
        headers: list[str],
        *,
        head: bool = False,
        body: bytes | None = None,
    ) -> None:
        """With a body, it is a PUT."""
        handle = self._spare.pop() if self._spare else _new_handle()
        if handle.network is not network:
            _configure(handle, network)
        if body is not None:
            handle.method, headers = "PUT", [*headers, "Content-Type:", "Expect:"]
            handle.setopt(pycurl.NOBODY, False)
            handle.setopt(pycurl.POSTFIELDS, body)
            handle.setopt(pycurl.CUSTOMREQUEST, "PUT")
        elif handle.method != (method := "HEAD" if head else "GET"):
            handle.method = method
            handle.setopt(pycurl.CUSTOMREQUEST, None)
            handle.setopt(pycurl.HTTPGET, True)
            handle.setopt(pycurl.NOBODY, head)
        if addresses := network.addresses:  # With these, libcurl needs no thread to look the host up.
            self._started += 1
            first = self._started % len(addresses)
            order = ",".join(addresses[first:] + addresses[:first])
            handle.setopt(pycurl.RESOLVE, [f"+{network.host_and_port}:{order}"])
        handle.setopt(pycurl.URL, url)
        handle.setopt(pycurl.HTTPHEADER, headers)
        handle.setopt(pycurl.HEADERFUNCTION, exchange.header_lines.append)
        if is_small := exchange.pieces is not None:
            handle.setopt(pycurl.WRITEFUNCTION, exchange.pieces.append)
        else:
            handle.setopt(pycurl.WRITEFUNCTION, exchange.write, use_memoryview=True)
        if handle.is_small != is_small:
            handle.is_small = is_small
            handle.setopt(pycurl.MAXFILESIZE, LARGEST_SMALL_BODY * is_small)
        self._multi.add_handle(handle)
        self._running[handle], exchange.transport = exchange, self
        if not self._is_watching:
            self._is_watching = True
            self._loop.call_later(_WATCH_SECONDS, self._watch_progress)

    def cancel(self, exchange: Exchange) -> None:
        for handle in [handle for handle, running in self._running.items() if running is exchange]:
            self._end(handle, Transient("it was cancelled"), Cancelled("the request is no longer wanted"))

    def is_connected(self) -> bool:
        """Whether some request has been sent, and only waits for its answer."""
        return any(handle.getinfo(pycurl.REQUEST_SIZE) for handle in self._running)

    def close(self) -> None:
        self._loop.remove_reader(self._epoll.fileno())
        self._multi.close()
        self._epoll.close()

    def _end(self, handle: _Handle, breakage: Transient | None, verdict: Exception | None = None) -> None:
        exchange = self._running.pop(handle, None)
        if exchange is None:  # The end of another one has cancelled it.
            return
        self._multi.remove_handle(handle)
        handle.setopt(pycurl.WRITEFUNCTION, len)  # A spare handle must not keep the buffers alive.
        if handle.method == "PUT":
            handle.setopt(pycurl.POSTFIELDS, b"")
        self._spare.append(handle)
        try:
            outcome = exchange.conclude(breakage)
        except Exception as error:
            outcome = error.with_traceback(None) if isinstance(error, Transient) else error
        exchange.done(verdict or outcome)

    def _on_sockets(self) -> None:
        for descriptor, _ in self._epoll.poll(0):
            self._multi.socket_action(descriptor, 0)
        self._collect()

    def _on_timer(self, due: float) -> None:
        if due == self._timer_due:
            self._timer_due = float("inf")
            self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
            self._collect()
            self._set_timer(self._multi.timeout())

    def _collect(self) -> None:
        _, finished, failed = self._multi.info_read()
        for handle in finished:
            self._end(handle, None)  # type: ignore[arg-type]
        for handle, code, message in failed:
            failure = _FAILURES.get(code, Transient)(message or f"libcurl error {code}")
            refusal, handle.refusal = handle.refusal, None  # type: ignore[attr-defined]
            self._end(handle, failure, refusal)  # type: ignore[arg-type]

    def _watch_socket(self, what: int, descriptor: int, _multi: object, _data: object) -> None:
        if what != pycurl.POLL_REMOVE:
            change = self._epoll.modify if descriptor in self._sockets else self._epoll.register
            change(descriptor, _EPOLL_EVENTS.get(what, 0))
            self._sockets.add(descriptor)
        elif descriptor in self._sockets:
            self._sockets.remove(descriptor)
            with suppress(OSError, ValueError):
                self._epoll.unregister(descriptor)

    def _set_timer(self, milliseconds: int) -> None:
        """A timer that fires early costs little, so a later one does not replace it."""
        if milliseconds >= 0 and (due := time.monotonic() + milliseconds / 1000) < self._timer_due:
            self._timer_due = due
            self._loop.call_later(milliseconds / 1000, self._on_timer, due)

    def _watch_progress(self) -> None:
        now = time.monotonic()
        for handle, exchange in list(self._running.items()):
            exchange.flush()
            stalled = now - exchange.progressed_at
            if exchange.received >= exchange.progress + _LEAST_PROGRESS:
                exchange.progressed_at, exchange.progress = now, exchange.received
            elif stalled > exchange.timeout and self._running.get(handle) is exchange:
                self._end(handle, TimedOut(f"it made no progress for {exchange.timeout:g} s"))
            elif exchange.on_stall and stalled > _WATCH_SECONDS:
                exchange.on_stall(stalled)
        self._is_watching = bool(self._running)
        if self._is_watching:
            self._loop.call_later(_WATCH_SECONDS, self._watch_progress)


def _new_handle() -> _Handle:
    handle = _Handle()
    handle.network, handle.method, handle.is_small, handle.refusal = None, "GET", False, None
    handle.setopt(pycurl.OPENSOCKETFUNCTION, handle.open_socket)
    handle.setopt(pycurl.PROTOCOLS, pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS)
    # HTTP/2 would squeeze all requests through one connection, and a store limits the speed of each.
    handle.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
    handle.setopt(pycurl.PATH_AS_IS, True)
    handle.setopt(pycurl.NOSIGNAL, True)
    handle.setopt(pycurl.BUFFERSIZE, 512 * KIB)
    handle.setopt(pycurl.USERAGENT, USER_AGENT)
    handle.setopt(pycurl.NOPROXY, "")  # The network's proxy has been decided, so no variable has a say.
    return handle


def _configure(handle: _Handle, network: Network) -> None:
    handle.network = network
    # Apart from the address, since libcurl refuses a password with an @ there, and quotes what it refuses.
    proxy = network.proxy if "://" in network.proxy else f"http://{network.proxy}"
    scheme, _, rest = proxy.partition("://")
    login, _, address = rest.rpartition("@")
    handle.setopt(pycurl.PROXY, address and f"{scheme}://{address}")
    handle.setopt(pycurl.PROXYUSERPWD, os.fsencode(login) or None)
    handle.setopt(pycurl.SSL_VERIFYPEER, network.ca_bundle is not None)
    handle.setopt(pycurl.SSL_VERIFYHOST, 0 if network.ca_bundle is None else 2)
    bundle = os.fsencode(network.ca_bundle) if network.ca_bundle else None
    file, folder = (None, bundle) if bundle and os.path.isdir(bundle) else (bundle, None)
    for option in (pycurl.CAINFO, pycurl.PROXY_CAINFO):
        handle.setopt(option, os.fsencode(network.ca_file) or file)
    for option in (pycurl.CAPATH, pycurl.PROXY_CAPATH):
        handle.setopt(option, folder)
