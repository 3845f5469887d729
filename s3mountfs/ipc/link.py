"""The socket between the server and one worker.

A message is a call of a method at the other end. Protocols declare those methods (cache/messages.py). The
sender calls them on a stand-in, and the receivers inherit from the protocols, so mypy checks both ends.
All that one turn of the loop sends is pickled together, and arrives in order.
"""

import asyncio
import pickle
import socket
import struct
from collections.abc import Callable, Iterable
from typing import Any, Generic, Protocol, TypeVar, cast

from s3mountfs.eventloop import Loop

T = TypeVar("T")
_Call = tuple[str, tuple[Any, ...], dict[str, Any]]
_LENGTH = struct.Struct("=I")


class Link(Generic[T]):
    """Sends the messages of protocol T. They wait while there is no peer, and are lost with one."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._outbox: list[_Call] = []
        self._peer: _Peer | None = None
        self._will_flush = False
        self.send = cast(T, _StandIn(self._post))
        self.send_later = cast(T, _StandIn(self._outbox.append))
        """For any thread. The message goes with the next flush."""

    def connect(self, to: socket.socket, receivers: Iterable[object], on_loss: Callable[[], None]) -> None:
        def lose() -> None:
            if self._peer is peer:
                self._peer = None
                self._outbox.clear()
                on_loss()

        if self._peer is not None:
            self._peer.connection_lost(None)
        peer = self._peer = _Peer(self._loop, receivers, self.flush, lose)
        self._opening = self._loop.create_task(self._loop.connect_accepted_socket(lambda: peer, to))

    def flush(self) -> None:
        self._will_flush = False
        if self._peer and self._peer.transport and (calls := self._outbox.copy()):
            del self._outbox[: len(calls)]
            data = pickle.dumps(calls)
            if not self._peer.transport.is_closing():
                self._peer.transport.write(_LENGTH.pack(len(data)) + data)

    def flush_soon(self) -> None:
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self.flush)

    def _post(self, call: _Call) -> None:
        self._outbox.append(call)
        self.flush_soon()


class _StandIn:
    def __init__(self, post: Callable[[_Call], None]) -> None:
        self._post = post

    def __getattr__(self, name: str) -> Callable[..., None]:
        post = self._post
        method = vars(self)[name] = lambda *args, **kwargs: post((name, args, kwargs))
        return method


class _Peer(asyncio.Protocol):
    transport: asyncio.Transport | None = None

    def __init__(
        self,
        loop: Loop,
        receivers: Iterable[object],
        on_open: Callable[[], None],
        on_loss: Callable[[], None],
    ) -> None:
        self._loop, self._on_open, self._on_loss = loop, on_open, on_loss
        self._incoming = bytearray()
        self._is_lost = False
        self._methods = {
            name: getattr(receiver, name)
            for receiver in receivers
            for protocol in type(receiver).__mro__
            if cast(type, Protocol) in protocol.__bases__
            for name in vars(protocol)
            if not name.startswith("_")
        }

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._on_open()

    def connection_lost(self, exc: Exception | None) -> None:
        """A peer is only replaced after it was killed, so its transport closes by itself."""
        self._is_lost = True
        self._on_loss()

    def data_received(self, data: bytes) -> None:
        incoming, methods = self._incoming, self._methods
        incoming += data
        try:
            while len(incoming) >= _LENGTH.size and not self._is_lost:
                end = _LENGTH.size + _LENGTH.unpack_from(incoming)[0]
                if len(incoming) < end:
                    return
                calls = pickle.loads(incoming[_LENGTH.size : end])
                del incoming[:end]
                for name, args, kwargs in calls:
                    methods[name](*args, **kwargs)
        except OSError as error:  # The transport would take it for a failure of its socket, and keep quiet.
            self._loop.call_exception_handler({"message": "a message has failed", "exception": error})
