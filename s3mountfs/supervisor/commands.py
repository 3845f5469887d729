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
from s3mountfs.threads import start_thread

log = logging.getLogger(__name__)
_MOST_HINTS = 64


class ServerCommands:
    def __init__(self, connections: Callable[[], Iterator[Channel]]) -> None:
        self._connections = connections
        self._hints: dict[str, list[str]] = {}
        """The latest block of each owner and the one that it continues, as JSON."""
        self._lock = threading.Lock()
        self._has_new_server = threading.Event()
        start_thread("hints", self._inform_new_servers)

    def handlers(self) -> dict[str, Handler]:
        forwarded = ("refresh", "checkpoints", "warm", "idle")
        return {name: partial(self._forward, name) for name in forwarded} | {"hint": self._hint}

    def note_new_server(self) -> None:
        self._has_new_server.set()

    def _inform_new_servers(self) -> None:
        while self._has_new_server.wait():
            self._has_new_server.clear()
            self._repeat_hints()

    def _repeat_hints(self) -> None:
        try:
            for owner in list(self._hints):
                with self._lock:  # A newer hint has to arrive later.
                    for hint in _unread_blocks(self._hints.get(owner, [])):
                        list(self._forward("hint", hint))
        except S3MountError as error:
            log.warning("The announced files are lost: %s", error)

    def _hint(self, arguments: Message) -> Iterator[Message]:
        with self._lock:
            earlier = self._hints.pop(arguments["owner"], [])[-1:]
            continued = earlier if arguments.get("append") else []
            self._hints[arguments["owner"]] = [*continued, json.dumps(arguments)]
            if len(self._hints) > _MOST_HINTS:
                del self._hints[next(iter(self._hints))]
        return self._forward("hint", arguments)

    def _forward(self, command: str, arguments: Message) -> Iterator[Message]:
        for channel in islice(self._connections(), MOST_DEATHS):
            with closing(channel):
                if channel.receive() and (yield from control.ask(channel, command, arguments)):
                    return
        raise MountError("The server keeps dying. See the mount's log.")


def _unread_blocks(texts: list[str]) -> list[Message]:
    """Readers may be half a block behind, unless the latest repeats its files and so begins an epoch."""
    blocks = [json.loads(text) for text in texts]
    if len(blocks) == 2 and not set(blocks[0]["paths"]).isdisjoint(blocks[1]["paths"]):
        return blocks[1:]
    return blocks
