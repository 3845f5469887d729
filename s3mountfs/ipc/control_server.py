"""The daemon's end of the control channel. `control.py` describes the protocol."""

import contextlib
import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Generator, Mapping
from functools import partial
from queue import Empty, SimpleQueue

from s3mountfs import control
from s3mountfs.control import Channel, Handler, Message
from s3mountfs.errors import MountError, S3MountError
from s3mountfs.threads import RETRY_SECONDS, start_thread, try_thread

log = logging.getLogger(__name__)

Session = Callable[[Channel], None]
"""A command that takes the connection over, for as long as it likes."""


class Conversation:
    def __init__(self, handlers: Mapping[str, Handler], sessions: Mapping[str, Session]) -> None:
        self._handlers = handlers
        self._sessions = sessions

    def hold(self, channel: Channel) -> None:
        _greet(channel)
        self.answer(channel)

    def answer(self, channel: Channel) -> None:
        """For a client that has been greeted."""
        with contextlib.suppress(ConnectionError), contextlib.closing(channel):
            try:
                if request := channel.receive():
                    self._run(channel, request)
            except S3MountError as error:
                channel.send_error(error)
            except ConnectionError:
                raise
            except Exception as error:
                log.exception("A control request failed")
                channel.send_error(MountError(f"The daemon failed with {type(error).__name__}. See its log."))

    def _run(self, channel: Channel, request: Message) -> None:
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


def _greet(channel: Channel) -> None:
    with contextlib.suppress(ConnectionError):
        channel.send({"protocol": control.PROTOCOL})


class ControlServer:
    """Each client gets a thread. While none can be started, clients take turns on a spare one."""

    def __init__(self, handlers: Mapping[str, Handler], sessions: Mapping[str, Session]) -> None:
        self._conversation = Conversation(handlers, sessions)
        self._listener = socket.socket(socket.AF_UNIX)
        self._closed = False
        self._waiting: SimpleQueue[Channel] = SimpleQueue()
        self._is_listening = threading.Event()
        start_thread("control", self._accept)
        start_thread("spare-client", self._answer_in_turn)

    def start(self, device: str, is_still_ours: Callable[[], bool]) -> None:
        """Clients go by the device number, which the next mount may get before we hear of the unmount."""
        self._is_still_ours = is_still_ours
        self._listener.bind(f"\0{control.socket_prefix(device)}{secrets.token_hex(8)}")
        self._listener.listen(socket.SOMAXCONN)
        self._is_listening.set()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        self._is_listening.wait()
        while not self._closed:
            try:
                self._listener.settimeout(None if self._waiting.empty() else RETRY_SECONDS)
                self._admit(Channel(self._listener.accept()[0]))
            except TimeoutError:
                for _ in range(self._waiting.qsize()):
                    try_thread("client", self._answer_one)
            except OSError:
                time.sleep(RETRY_SECONDS)  # Closed, or out of descriptors for now.

    def _admit(self, channel: Channel) -> None:
        if not self._is_still_ours():
            channel.close()
        elif channel.peer_uid() in (os.geteuid(), 0):
            _greet(channel)  # From then on, it waits without a time limit.
            if not try_thread("client", partial(self._conversation.answer, channel)):
                self._waiting.put(channel)
        else:
            with contextlib.suppress(OSError), contextlib.closing(channel):
                channel.send_error(MountError("Only the mount's owner and root can control it."))

    def _answer_in_turn(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                self._conversation.answer(self._waiting.get())

    def _answer_one(self) -> None:
        with contextlib.suppress(Empty):
            self._conversation.answer(self._waiting.get_nowait())
