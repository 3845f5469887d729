"""Passes the control channel's commands on to the server. If it dies over one, its successor is asked."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice

from s3mountfs import control
from s3mountfs.control import Channel, Handler, Message
from s3mountfs.errors import MountError
from s3mountfs.ipc.state import MOST_DEATHS

Connections = Callable[[], Iterator[Channel]]
_COMMANDS = ("refresh", "checkpoints", "warm", "idle", "changed_manifest")


def server_commands(connections: Connections) -> dict[str, Handler]:
    return {name: partial(_forward, connections, name) for name in _COMMANDS}


def _forward(connections: Connections, command: str, arguments: Message) -> Iterator[Message]:
    for channel in islice(connections(), MOST_DEATHS):
        with closing(channel):
            if channel.receive() and (yield from control.ask(channel, command, arguments)):
                return
    raise MountError("The server keeps dying. See the mount's log.")
