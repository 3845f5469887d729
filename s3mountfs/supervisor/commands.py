"""Passes the control channel's commands on to the server. If it dies over one, its successor is asked."""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice

from s3mountfs import control
from s3mountfs.control import Channel, Handler, Message
from s3mountfs.errors import MountError, S3MountError
from s3mountfs.ipc.jobs import MOST_DEATHS

log = logging.getLogger(__name__)
_MOST_HINTS = 64


class ServerCommands:
    def __init__(self, connections: Callable[[], Iterator[Channel]]) -> None:
        self._connections = connections
        self._hints: dict[str, str] = {}
        """The latest of each owner, as JSON."""
        self._lock = threading.Lock()

    def handlers(self) -> dict[str, Handler]:
        return {name: partial(self._forward, name) for name in ("refresh", "warm", "idle")} | {
            "hint": self._hint
        }

    def repeat_hints(self) -> None:
        """For a new server."""
        try:
            for owner in list(self._hints):
                with self._lock:  # A newer hint has to arrive later.
                    if hint := self._hints.get(owner):
                        list(self._forward("hint", json.loads(hint)))
        except S3MountError as error:
            log.warning("The announced files are lost: %s", error)

    def _hint(self, arguments: Message) -> Iterator[Message]:
        with self._lock:
            self._hints.pop(arguments["owner"], None)
            self._hints[arguments["owner"]] = json.dumps(arguments)
            if len(self._hints) > _MOST_HINTS:
                del self._hints[next(iter(self._hints))]
        return self._forward("hint", arguments)

    def _forward(self, command: str, arguments: Message) -> Iterator[Message]:
        for channel in islice(self._connections(), MOST_DEATHS):
            with closing(channel):
                if channel.receive() and (yield from control.ask(channel, command, arguments)):
                    return
        raise MountError("The server keeps dying. See the mount's log.")
