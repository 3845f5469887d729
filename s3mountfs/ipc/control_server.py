"""The daemon's end of the control channel. `control.py` describes the protocol."""

import contextlib
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Generator, Mapping

from s3mountfs import control
from s3mountfs.control import Channel, Handler, Message
from s3mountfs.errors import MountError, S3MountError

log = logging.getLogger(__name__)

Session = Callable[[Channel], None]
"""A command that takes the connection over, for as long as it likes."""


class Conversation:
    def __init__(self, handlers: Mapping[str, Handler], sessions: Mapping[str, Session]) -> None:
        self._handlers = handlers
        self._sessions = sessions

    def hold(self, channel: Channel) -> None:
        with contextlib.suppress(ConnectionError), contextlib.closing(channel):
            try:
                channel.send({"protocol": control.PROTOCOL})
                if request := channel.receive():
                    self._answer(channel, request)
            except S3MountError as error:
                channel.send_error(error)
            except ConnectionError:
                raise
            except Exception as error:
                log.exception("A control request failed")
                channel.send_error(MountError(f"The daemon failed with {type(error).__name__}. See its log."))

    def _answer(self, channel: Channel, request: Message) -> None:
        command = request["command"]
        if command in self._sessions:
            self._sessions[command](channel)
            return
        if command not in self._handlers:
            raise MountError(f"The daemon has no command {command!r}. Remount it with this version.")
        replies = self._handlers[command](request["arguments"])
        try:
            for reply in replies:
                channel.send({"reply": reply})
        finally:
            if isinstance(replies, Generator):
                replies.close()
        channel.send({"done": True})


class ControlServer:
    def __init__(self, handlers: Mapping[str, Handler], sessions: Mapping[str, Session]) -> None:
        self._conversation = Conversation(handlers, sessions)
        self._listener = socket.socket(socket.AF_UNIX)
        self._closed = False

    def start(self, device: str, is_still_ours: Callable[[], bool]) -> None:
        """Clients go by the device number, which the next mount may get before we hear of the unmount."""
        self._listener.bind(f"\0{control.socket_prefix(device)}{secrets.token_hex(8)}")
        self._listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, args=(is_still_ours,), name="control", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, is_still_ours: Callable[[], bool]) -> None:
        while not self._closed:
            try:
                channel = Channel(self._listener.accept()[0])
            except OSError:
                time.sleep(0.1)  # Closed, or out of descriptors for now.
                continue
            if not is_still_ours():
                channel.close()
                continue
            if channel.peer_uid() in (os.geteuid(), 0):
                threading.Thread(
                    target=self._conversation.hold, args=(channel,), name="client", daemon=True
                ).start()
                continue
            with contextlib.suppress(OSError), contextlib.closing(channel):
                channel.send_error(MountError("Only the mount's owner and root can control it."))
