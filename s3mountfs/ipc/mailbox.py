"""The socket between the supervisor and one child: rare messages, which may carry descriptors."""

import os
import pickle
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_LARGEST = 1 << 17
_MOST_DESCRIPTORS = 16


class ChildSettings(NamedTuple):
    """The first thing that a child is told."""

    version: str
    supervisor: int
    number: int
    """0 for the server."""
    log_file: Path | None
    debug: bool
    memory_limit: int


class MailboxMessage(NamedTuple):
    subject: str
    content: Any
    descriptors: list[int]


class Mailbox:
    """Any thread may send."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.socket = socket.socket(fileno=descriptor)
        self._lock = threading.Lock()
        """Keeps a message from going to whatever has the descriptor's number after `close`."""

    @staticmethod
    def pair() -> tuple["Mailbox", socket.socket]:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return Mailbox(ours.detach()), theirs

    def send(self, subject: str, content: object = None, descriptors: Sequence[int] = ()) -> None:
        """If the other end has died, that shows in other ways."""
        with self._lock, suppress(OSError):
            socket.send_fds(self.socket, [pickle.dumps((subject, content))], descriptors)

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # Frees a sender that waits.
        with self._lock:
            self.socket.close()

    def receive(self) -> MailboxMessage | None:
        """None once the other end has left."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.socket, _LARGEST, _MOST_DESCRIPTORS)
        except ConnectionError:
            return None
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return MailboxMessage(*pickle.loads(data), descriptors) if data else None  # type: ignore[call-arg]
