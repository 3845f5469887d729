"""The server's end of the channel that travels with the mount. Its client describes the protocol.

Whoever may read the mount can call, so nothing in a request is trusted, and none reaches above its folder.
"""

import logging
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from cachetools import TTLCache

from s3mountfs.control import Handler, Message, error_message
from s3mountfs.errors import ConfigError, MountError, S3MountError
from s3mountfs.eventloop import Loop
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.model import MIB, Caller, join
from s3mountfs.prefetch_hook.s3mountfs_prefetch.channel import HEADER, ROOM, decode, encode
from s3mountfs.threads import ThreadPool

log = logging.getLogger(__name__)
T = TypeVar("T")
_KEPT_BYTES = 128 * MIB
_KEPT_SECONDS = 30
_MOST_AT_ONCE = 8


class MountChannel:
    def __init__(self, loop: Loop, lookahead: Lookahead, commands: Mapping[str, Handler]) -> None:
        """`commands` may block. Their arguments have a `path`, as the server names it."""
        self._loop, self._lookahead, self._commands = loop, lookahead, commands
        self._threads = ThreadPool("channel", _MOST_AT_ONCE)
        self._threads.keep_one()
        self._long_replies: TTLCache[tuple[int, int], bytes] = TTLCache(
            _KEPT_BYTES, _KEPT_SECONDS, getsizeof=len
        )

    def answer(self, caller: Caller, folder: str, request: bytes, done: Callable[[bytes], None]) -> None:
        """On the loop."""
        finish = partial(self._finish, caller, done)
        try:
            length, token = HEADER.unpack_from(request)
            content = decode(request[HEADER.size : HEADER.size + length])
            if token:
                return done(self._piece(caller, token, _count(content)))
            command, arguments = content
            if command == "announce":
                return finish(self._announce(caller, folder, arguments))
            if command == "opened":
                cursor = None if arguments["cursor"] is None else _count(arguments["cursor"])
                return finish(self._lookahead.open_log.since(caller, folder, cursor))
            path = _inside(folder, _checked(arguments["path"], str))
            handler = self._commands[command]
        except S3MountError as error:
            return finish(error)
        except (ValueError, TypeError, KeyError, RecursionError):
            return finish(
                MountError("The mount does not understand the request. Remount it with this version.")
            )
        return self._threads.run(lambda: list(handler({**arguments, "path": path})), self._loop, finish)

    def _announce(self, caller: Caller, folder: str, arguments: Message) -> Message:
        owner, start, lead = _checked(arguments["owner"], str), arguments["start"], arguments["lead"]
        base, text = join(folder, ""), "\0".join(paths := _checked(arguments["paths"], list))
        if ".." in text or text.count("\0") >= len(paths):
            paths = ["" if ".." in path.split("/") or "\0" in path else path for path in paths]
        paths = [base + path for path in paths] if base else paths
        return {"stopped": self._lookahead.announce(caller.uid, owner, _count(start), paths, _count(lead))}

    def _finish(self, caller: Caller, done: Callable[[bytes], None], outcome: object) -> None:
        if isinstance(outcome, Exception) and not isinstance(outcome, S3MountError):
            log.error("A request through the mount failed", exc_info=outcome)
            outcome = MountError(f"The daemon failed with {type(outcome).__name__}. See its log.")
        reply = encode(error_message(outcome) if isinstance(outcome, S3MountError) else {"result": outcome})
        if len(reply) > _KEPT_BYTES:
            reply = encode(error_message(ConfigError("The answer is too long. Name a folder further down.")))
        token = 0
        if len(reply) > ROOM:
            self._long_replies[caller.uid, token := secrets.randbits(63) + 1] = reply
        done(HEADER.pack(len(reply), token) + reply[:ROOM])

    def _piece(self, caller: Caller, token: int, offset: int) -> bytes:
        reply = self._long_replies.get((caller.uid, token), b"")
        if offset + ROOM >= len(reply):
            self._long_replies.pop((caller.uid, token), None)
        piece = reply[offset : offset + ROOM]
        return HEADER.pack(len(piece), token) + piece


def _checked(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(kind)
    return value


def _count(value: Any) -> int:
    if not 0 <= _checked(value, int) < 1 << 62:
        raise ValueError(value)
    return int(value)


def _inside(folder: str, path: str) -> str:
    if path and not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise ValueError(path)
    return join(folder, path) if path else folder
