"""The channel that travels with a mount: an ioctl on any of its folders. Paths are relative to that folder.

A request and its reply share one buffer, each as a length and JSON. A longer reply starts with a token, and
the caller asks for the rest by that. The server may see a request twice, so each can safely be repeated.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

BUFFER_SIZE = 8000
"""It fits the size field of every architecture's ioctl numbers."""
PROTOCOL = 1
IOCTL = 3 << 30 | BUFFER_SIZE << 16 | ord("3") << 8 | PROTOCOL
HEADER = struct.Struct("=IQ")
"""The length of the whole message, and the token of one that does not fit."""
ROOM = BUFFER_SIZE - HEADER.size
PREFETCH_IS_OFF = "it was mounted with --prefetch off"
_ROOM_FOR_PATHS = ROOM - 1024
_LONGEST_OWNER = 128
_ATTEMPTS = 5
# For a buffer of this size, `fcntl.ioctl` would keep the GIL, and stop every thread until the reply.
_ioctl = ctypes.CDLL(None, use_errno=True).ioctl
_ioctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p]


class ChannelError(Exception):
    def __init__(self, message: str, kind: str = "MountError") -> None:
        super().__init__(message)
        self.kind = kind
        """The name of the class in s3mountfs.errors."""


def call(folder: str, command: str, **arguments: Any) -> Any:
    with _opened_folder(folder) as descriptor:
        return _call(descriptor, command, arguments)


def announce(folder: str, owner: str, start: int, paths: list[str], lead: int = 0) -> dict[str, Any]:
    """Put `paths` at position `start` of the owner's list. 0 begins a new one.

    `lead` is how many positions apart its readers may be. In the reply, `stopped` is None, or says why the
    mount does not follow the list.
    """
    arguments: dict[str, Any] = {"owner": owner[-_LONGEST_OWNER:], "lead": lead}
    with _opened_folder(folder) as descriptor:
        for block in _blocks(paths):
            reply: dict[str, Any] = _call(
                descriptor, "announce", {**arguments, "start": start, "paths": block}
            )
            start += len(block)
            if reply["stopped"]:
                break
    return reply


def opened(folder: str, cursor: int | None) -> tuple[int, list[tuple[bool, str]]]:
    """The files that this user has opened since `cursor`, each with whether this thread did.

    None begins the recording. Also gives the cursor for the next call.
    """
    reply = call(folder, "opened", cursor=cursor)
    return reply["cursor"], [(is_own, path) for is_own, path in reply["opens"]]


def encode(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")


def decode(data: bytes) -> Any:
    return json.loads(data.decode("utf-8", "surrogatepass"))


@contextmanager
def _opened_folder(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _blocks(paths: list[str]) -> Iterator[list[str]]:
    """At least one, and each fits a request. A path that cannot is too long for a key, and is left blank."""
    start, count = 0, 256
    while True:
        block = paths[start : start + count]
        size = len(encode(block))
        if size > _ROOM_FOR_PATHS and len(block) > 1:
            count = max(1, len(block) * _ROOM_FOR_PATHS // size * 15 // 16)
            continue
        yield block if size <= _ROOM_FOR_PATHS else [""]
        start += len(block)
        if start >= len(paths):
            return
        count = max(1, len(block) * _ROOM_FOR_PATHS // size * 15 // 16)


def _call(descriptor: int, command: str, arguments: dict[str, Any]) -> Any:
    request = encode([command, arguments])
    if len(request) > ROOM:
        raise ChannelError("The path is too long.")
    for _ in range(_ATTEMPTS):
        length, token, data = _exchange(descriptor, 0, request)
        pieces, received = [data], len(data)
        while received < length and data:  # A new server has lost the rest, and gives nothing.
            data = _exchange(descriptor, token, encode(received))[2]
            pieces.append(data)
            received += len(data)
        if received == length:
            reply = decode(b"".join(pieces))
            if "error" in reply:
                raise ChannelError(reply["message"], reply["error"])
            return reply["result"]
    raise ChannelError("The mount keeps losing its reply. See its log.")


def _exchange(descriptor: int, token: int, data: bytes) -> tuple[int, int, bytes]:
    buffer = ctypes.create_string_buffer(HEADER.pack(len(data), token) + data, BUFFER_SIZE)
    while _ioctl(descriptor, IOCTL, buffer) < 0:
        if (number := ctypes.get_errno()) != errno.EINTR:
            raise OSError(number, os.strerror(number))
    length, token = HEADER.unpack_from(buffer)
    return length, token, buffer.raw[HEADER.size : HEADER.size + length]
