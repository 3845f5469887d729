"""The socket between the supervisor and one child: rare messages, which may carry descriptors."""

import io
import os
import pickle
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

Sent = TypeVar("Sent")
Received = TypeVar("Received")
_PACKET = 1 << 16
_MOST_DESCRIPTORS = 16


class Descriptor(int):
    """Anywhere in a message, it arrives as a new descriptor of the same file."""


class ChildSettings(NamedTuple):
    """The first thing that a child is told. child_messages.py has the rest."""

    version: str
    supervisor: int
    number: int
    """0 for the server."""
    log_file: Path | None
    debug: bool
    memory_limit: int
    shared_state: list[Descriptor]


class WorkerSettings(NamedTuple):
    workers: int
    connections: int
    chunk_size: int
    memory_limit: int
    endpoint: str
    """Part of each chunk's identity on the disk."""
    cache_dir: Path | None
    cache_limit: int | None
    """0 without a disk cache, and None for the default."""
    mount_id: int
    """Tells this mount's chunks on the disk from those of others."""
    shared_write_limit: int
    """Memory for entries on their way to the shared cache. 0 without one."""


class Mailbox(Generic[Sent, Received]):
    """Any thread may send."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.socket = socket.socket(fileno=descriptor)
        self._lock = threading.Lock()
        """Keeps a message from going to whatever has the descriptor's number after `close`."""

    def send(self, message: Sent) -> None:
        """If the other end has died, that shows in other ways."""
        descriptors: list[int] = []

        class Pickler(pickle.Pickler):
            def persistent_id(self, obj: object) -> int | None:
                if not isinstance(obj, Descriptor):
                    return None
                descriptors.append(obj)
                return len(descriptors) - 1

        Pickler(data := io.BytesIO()).dump(message)
        with self._lock, suppress(OSError):
            _send(self.socket, data.getvalue(), descriptors)

    def receive(self) -> Received | None:
        """None once the other end has left."""
        try:
            data, descriptors = _receive(self.socket)
        except ConnectionError:
            return None

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: int) -> Descriptor:
                os.set_inheritable(descriptors[pid], False)
                return Descriptor(descriptors[pid])

        message: Received | None = Unpickler(io.BytesIO(data)).load() if data else None
        return message

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # Frees a sender that waits.
        with self._lock:
            self.socket.close()


def _send(link: socket.socket, data: bytes, descriptors: list[int]) -> None:
    """A full packet says that more follows. Pickle ignores the byte that keeps the last from being full."""
    data += b"." * (len(data) % _PACKET == 0)
    for start in range(0, len(data), _PACKET):
        socket.send_fds(link, [data[start : start + _PACKET]], () if start else descriptors)


def _receive(link: socket.socket) -> tuple[bytes, list[int]]:
    """Empty if the other end has left, even halfway through."""
    packet, descriptors, _, _ = socket.recv_fds(link, _PACKET, _MOST_DESCRIPTORS)
    packets = [packet]
    while len(packets[-1]) == _PACKET:
        packets.append(link.recv(_PACKET))
    return b"".join(packets) if packets[-1] else b"", descriptors
