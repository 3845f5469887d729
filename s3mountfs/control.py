"""Finding a mount, and talking to its daemon. Needs only the standard library.

A daemon listens on an abstract Unix socket that is named after its mount's device number, so any
path in the mount leads to it. A client sends one request, and gets replies and then an end mark or
an error, each as a line of JSON. Such sockets have no permissions, so both ends check the other's uid.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import re
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from s3mountfs import errors
from s3mountfs.errors import MountError, S3MountError
from s3mountfs.model import join
from s3mountfs.prefetch_hook.s3mountfs_prefetch import channel as mount_channel
from s3mountfs.prefetch_hook.s3mountfs_prefetch.mounts import follow_links, split_at_mount
from s3mountfs.threads import start_thread

FILESYSTEM_TYPE = "fuse.s3mountfs"
MARK = "max_read=1932750182"
"""A mount option that limits nothing, and tells our mounts apart where the type does not.

gVisor shows every FUSE mount as `fuse` and without its source, but with its options. The number is "s3mf".
"""
UNKNOWN_SOURCE = "none"
PROTOCOL = 1
GREETING_TIMEOUT = 10.0
PROBE_TIMEOUT = 2.0

Message = dict[str, Any]
Handler = Callable[[Message], Iterator[Message]]
"""Serves one command: takes its arguments and yields its replies."""


class MountInfo(NamedTuple):
    mountpoint: str
    source: str
    type: str
    device: str
    """MAJOR:MINOR."""
    root: str
    """The folder of the filesystem that shows at the mountpoint. Empty, except in a bind mount."""
    owner: int


def mount_table() -> dict[str, MountInfo]:
    """The topmost mount on each mountpoint, of any type."""
    try:
        with open("/proc/self/mountinfo", "rb") as file:
            lines = file.read().split(b"\n")
    except OSError:
        return {}
    return {mount.mountpoint: mount for mount in map(_parse_mount, filter(None, lines))}


def our_mounts() -> list[MountInfo]:
    return [mount for mount in mount_table().values() if mount.type == FILESYSTEM_TYPE]


def find_mount(path: str | os.PathLike[str]) -> MountInfo | None:
    """The mount of ours that holds `path`."""
    found = locate(path)
    return found[0] if found else None


def locate(
    path: str | os.PathLike[str], table: dict[str, MountInfo] | None = None
) -> tuple[MountInfo, str] | None:
    """The mount of ours that holds `path`, and the path as its daemon names it."""
    table = mount_table() if table is None else table
    top, below = split_at_mount(real_path(path, table), table)
    mount = table.get(top)
    if mount is None or mount.type != FILESYSTEM_TYPE:
        return None
    return mount, f"{mount.root}/{below}".strip("/")


def require_mount(
    path: str | os.PathLike[str], table: dict[str, MountInfo] | None = None
) -> tuple[MountInfo, str]:
    """Like `locate`, but raises for a path that is on none of our mounts."""
    found = locate(path, table)
    if found is None:
        raise MountError(f"{path} is not on an s3mountfs mount. `s3mountfs list` shows the mounts.")
    return found


def paths_by_mount(paths: Iterable[str]) -> dict[MountInfo, list[str]]:
    """Like `require_mount` for many paths, grouped by their mounts."""
    table = mount_table()
    folders: dict[str, tuple[MountInfo, str] | None] = {}
    groups: defaultdict[MountInfo, list[str]] = defaultdict(list)
    for path in paths:
        folder, name = os.path.split(path)
        if folder not in folders:
            folders[folder] = locate(folder, table)
        if (found := folders[folder]) and name not in ("", ".", ".."):
            groups[found[0]].append(join(found[1], name))
        else:  # It may be a mountpoint itself, or a link into a mount.
            mount, inside = require_mount(path, table)
            groups[mount].append(inside)
    return groups


def real_path(path: str | os.PathLike[str], table: dict[str, MountInfo] | None = None) -> str:
    """Like `os.path.realpath`, but it never asks one of our mounts, which may be slow or dead."""
    mounts = (mount_table() if table is None else table).values()
    ours = tuple(f"{mount.mountpoint}/" for mount in mounts if mount.type == FILESYSTEM_TYPE)
    name = os.fsdecode(path)
    try:
        name = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
    except FileNotFoundError:
        raise MountError(f"The working directory is gone, so give {name!r} as an absolute path.") from None
    return follow_links(name, ours)


def is_dead(mount: MountInfo) -> bool:
    """A dead mount fails at once. One whose daemon is stopped would keep the caller waiting for ever."""
    failures = []

    def probe() -> None:
        try:
            os.statvfs(mount.mountpoint)  # Unlike stat, this is never answered from the kernel's cache.
        except OSError as error:
            failures.append(error.errno)

    start_thread("probe", probe).join(PROBE_TIMEOUT)
    return errno.ENOTCONN in failures or errno.ECONNABORTED in failures


def _parse_mount(line: bytes) -> MountInfo:
    fields = [
        os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda code: bytes([int(code[1], 8)]), field))
        for field in line.split(b" ")
    ]
    kind, source, options = fields[fields.index("-", 6) + 1 :][:3]
    if kind == "fuse" and MARK in options.split(","):
        kind = FILESYSTEM_TYPE
    owner = re.search(r"\buser_id=(\d+)", options)
    return MountInfo(fields[4], source, kind, fields[2], fields[3].strip("/"), int(owner[1]) if owner else 0)


def error_message(error: S3MountError) -> Message:
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return {"error": public.__name__, "message": str(error)}


class Channel:
    """One end of a connection that carries lines of JSON."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()

    def send(self, message: Message) -> None:
        self.socket.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def send_error(self, error: S3MountError) -> None:
        self.send(error_message(error))

    def receive(self) -> Message | None:
        """The next message, or None once the other end has left. An error is raised as its own type."""
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            try:
                piece = self.socket.recv(1 << 18)
            except ConnectionResetError:
                return None
            if not piece:
                return None
            self._buffer += piece
        message: Message = json.loads(self._buffer[:end])
        del self._buffer[: end + 1]
        if "error" in message:
            raise getattr(errors, message["error"], MountError)(message["message"])
        return message

    def peer_uid(self) -> int:
        layout = struct.Struct("iII")
        _, uid, _ = layout.unpack(self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, layout.size))
        return int(uid)

    def close(self) -> None:
        self.socket.close()


def socket_prefix(device: str) -> str:
    """How a daemon's socket name starts. The rest is random, so that nobody can take the name first."""
    return f"s3mountfs/{device}/"


def connect(mount: MountInfo) -> Channel:
    """Reach the daemon of `mount`, which is then ready for a request."""
    for pause in (0.01, 0.05, 0.2, 1.0, 0):  # A daemon starts to listen just after its mount appears.
        for name in _socket_names(mount.device):
            if channel := _greet(name, mount):
                return channel
        if is_dead(mount):
            raise MountError(f"The daemon of {mount.mountpoint} has died. Mount again, or unmount.")
        time.sleep(pause)
    raise MountError(
        f"The daemon of {mount.mountpoint} is out of reach. "
        "A container must share the daemon's network namespace, as with `--network host`."
    )


def call(mount: MountInfo, command: str, **arguments: Any) -> Generator[Message, None, None]:
    """Run a command in the daemon and yield its replies. Nothing is sent before the first is asked for."""
    with contextlib.closing(connect(mount)) as channel:
        if not (yield from ask(channel, command, arguments)):
            raise MountError(f"The daemon of {mount.mountpoint} stopped before it had finished.")


def call_as_reader(mount: MountInfo, command: str, path: str) -> list[Message]:
    """`call`, for the commands that whoever may read the mount can give, from any container."""
    inside = path[len(mount.root) :].lstrip("/")
    try:
        return list(mount_channel.call(mount.mountpoint, command, path=inside))
    except mount_channel.ChannelError as error:
        raise getattr(errors, error.kind, MountError)(str(error)) from None
    except OSError:  # Root may not enter a user's mount, and gVisor passes no ioctl on.
        return list(call(mount, command, path=path))


def ask(channel: Channel, command: str, arguments: Message) -> Generator[Message, None, bool]:
    """Yields the replies, and returns whether they came to their end."""
    with contextlib.suppress(OSError):
        channel.send({"command": command, "arguments": arguments})
        while message := channel.receive():
            if "reply" not in message:
                return True
            yield message["reply"]
    return False


def _socket_names(device: str) -> set[bytes]:
    with open("/proc/net/unix", "rb") as file:
        return set(re.findall(rb" @(%s\w+)$" % socket_prefix(device).encode(), file.read(), re.MULTILINE))


def _greet(name: bytes, mount: MountInfo) -> Channel | None:
    channel = Channel(socket.socket(socket.AF_UNIX))
    try:
        channel.socket.settimeout(GREETING_TIMEOUT)
        channel.socket.connect(b"\0" + name)
        if channel.peer_uid() in (mount.owner, 0) and (greeting := channel.receive()):
            if greeting["protocol"] != PROTOCOL:
                raise MountError(f"{mount.mountpoint} is served by another version of s3mountfs. Remount it.")
            channel.socket.settimeout(None)
            return channel
    except TimeoutError:
        channel.close()
        raise MountError(f"The daemon of {mount.mountpoint} does not answer. Is it stopped?") from None
    except OSError:
        pass
    except BaseException:
        channel.close()
        raise
    channel.close()
    return None
