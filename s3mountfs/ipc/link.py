"""The socket between the server and one worker.

A message is a tuple of plain values: the name of a method at the other end, and its arguments. All that one
turn of the loop sends goes in one write. `worker/worker.py` has the methods for jobs, and
`cache/chunks.py` gathers those for their results.
"""

import marshal
import socket
import struct
from collections.abc import Callable, Mapping
from typing import Any

from s3mountfs.eventloop import Loop

Message = tuple[Any, ...]
Handlers = Mapping[str, Callable[..., None]]
_LENGTH = struct.Struct("=I")


class Link:
    """Messages wait while there is no socket."""

    def __init__(self, loop: Loop, handlers: Handlers, on_loss: Callable[[], None]) -> None:
        self._loop, self._handlers, self._on_loss = loop, handlers, on_loss
        self._socket: socket.socket | None = None
        self._outbox: list[Message] = []
        self._unsent = bytearray()
        self._incoming = bytearray()
        self._buffer = memoryview(bytearray(1 << 16))
        self._will_flush = False
        self.send_later = self._outbox.append
        """Any thread may call this. The message goes with the next flush."""

    @property
    def is_connected(self) -> bool:
        return self._socket is not None

    def connect(self, connection: socket.socket) -> None:
        self.disconnect()
        connection.setblocking(False)
        self._socket = connection
        self._loop.add_reader(connection.fileno(), self._receive)
        self.flush()

    def disconnect(self) -> None:
        if self._socket is not None:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            self._socket = None
            for queue in (self._outbox, self._unsent, self._incoming):
                queue.clear()
            self._on_loss()

    def send(self, message: Message) -> None:
        self._outbox.append(message)
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        self._will_flush = False
        if self._socket is not None and (batch := self._outbox.copy()):
            del self._outbox[: len(batch)]
            data, is_stuck = marshal.dumps(batch), bool(self._unsent)
            self._unsent += _LENGTH.pack(len(data)) + data
            if not is_stuck and not self._write():
                self._loop.add_writer(self._socket.fileno(), self._write_rest)

    def _write(self) -> bool:
        """Whether nothing is left."""
        assert self._socket is not None
        try:
            del self._unsent[: self._socket.send(self._unsent, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:  # Reading will tell of the loss.
            self._unsent.clear()
        return not self._unsent

    def _write_rest(self) -> None:
        if self._socket is not None and self._write():
            self._loop.remove_writer(self._socket.fileno())

    def _receive(self) -> None:
        assert self._socket is not None
        try:
            count = self._socket.recv_into(self._buffer)
        except BlockingIOError:
            return
        except ConnectionError:
            count = 0
        if not count:
            self.disconnect()
        incoming, handlers = self._incoming, self._handlers
        incoming += self._buffer[:count]
        while len(incoming) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(incoming)[0]
            if len(incoming) < end:
                return
            batch = marshal.loads(incoming[_LENGTH.size : end])
            del incoming[:end]
            for message in batch:
                handlers[message[0]](*message[1:])
