"""The process whose children are a node's mounts, and how the driver asks it for one.

Mounts end with their container, so after SIGTERM it stays until the last has been unmounted. Its successor
runs beside it meanwhile. Each listens on a socket of its own, and the driver takes the newest.
The request has to be understood across versions, since the two are upgraded apart.
"""

import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from s3mountfs.control import Channel
from s3mountfs.errors import ConfigError, MountError, S3MountError, printable
from s3mountfs.supervisor.identity import python_environment
from s3mountfs.threads import start_thread

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_STATUS_OF_CONFIG_ERROR = 2
_LINES_KEPT = 20
# All that a mount inherits, unless it is to use the node's credentials. A new way to sign in stays out.
_HARMLESS_VARIABLES = (
    "PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LANG", "TMPDIR",
    "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
    "AWS_CA_BUNDLE", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL",
    "S3MOUNTFS_CACHE_DIR", "S3MOUNTFS_CACHE_SIZE", "S3MOUNTFS_MEMORY_LIMIT", "S3MOUNTFS_WORKERS",
    "S3MOUNTFS_MAX_CONNECTIONS", "S3MOUNTFS_DEBUG",
)  # fmt: skip
_NO_SEARCH_FOR_CREDENTIALS = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "CLOUDSDK_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}


class MountRequest(NamedTuple):
    label: str
    """Precedes the mount's lines in the log."""
    arguments: list[str]
    """Of `s3mountfs mount`."""
    variables: dict[str, str]
    has_node_credentials: bool


def request_mount(state_dir: Path, request: MountRequest, cancelled: threading.Event) -> None:
    """Return once the mount answers. If the caller leaves before that, the mounter gives it up."""
    with closing(_connect(state_dir)) as channel:
        channel.send(request._asdict())
        channel.socket.settimeout(POLL_SECONDS)
        while not cancelled.is_set():
            with suppress(TimeoutError):
                if channel.receive() is None:
                    raise MountError("The mounter ended before it had mounted. kubelet will try again.")
                return
    raise MountError("The volume is no longer wanted.")


def _connect(state_dir: Path) -> Channel:
    for path in sorted(state_dir.glob("mounter-*.sock"), reverse=True):
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(str(path)) == 0:
            return Channel(connection)
        connection.close()
    raise MountError(
        "The node's mounter is not running yet. If that lasts, look at its pod s3mountfs-mounter."
    )


def serve(state_dir: Path) -> None:
    """Return after SIGTERM or SIGINT, once no mount is left."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signals.append(number))
    # This clock is never set back, and the folder does not outlast a boot.
    path = state_dir / f"mounter-{time.monotonic_ns():020}.sock"
    mounts: list[threading.Thread] = []
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        listener.settimeout(POLL_SECONDS)
        log.info("The mounter is ready")
        while (mounts := [mount for mount in mounts if mount.is_alive()]) or not signals:
            with suppress(TimeoutError):
                mounts.append(start_thread("mount", partial(_run_mount, Channel(listener.accept()[0]))))
    path.unlink()


def _run_mount(driver: Channel) -> None:
    with closing(driver), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as readiness:
        if (message := driver.receive()) is None:
            return
        request = MountRequest(*(message[field] for field in MountRequest._fields))
        readiness.bind("")  # The kernel chooses an abstract name.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "s3mountfs", "mount", "--foreground", *request.arguments],
            env=_environment(request) | {"NOTIFY_SOCKET": f"@{readiness.getsockname()[1:].decode()}"},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
        relay = start_thread("log", partial(_relay_log, process, request.label, last_lines))
        with suppress(ConnectionError):
            if _becomes_ready(process, readiness, driver):
                driver.send({"ready": True})
            else:
                relay.join()
                driver.send_error(_failure(process.returncode, "".join(last_lines)))
    process.wait()
    relay.join()


def _environment(request: MountRequest) -> dict[str, str]:
    inherited = python_environment()
    if request.has_node_credentials:
        return inherited | request.variables
    harmless = {name: inherited[name] for name in _HARMLESS_VARIABLES if name in inherited}
    return harmless | _NO_SEARCH_FOR_CREDENTIALS | request.variables


def _becomes_ready(process: subprocess.Popen[str], readiness: socket.socket, driver: Channel) -> bool:
    poll = select.poll()
    for each in (readiness, driver.socket):
        poll.register(each, select.POLLIN)
    while process.poll() is None:
        events = dict(poll.poll(1000 * POLL_SECONDS))
        if readiness.fileno() in events:
            return True
        if events:  # The driver has hung up.
            process.terminate()
            process.wait()
    return False


def _relay_log(process: subprocess.Popen[str], label: str, last_lines: deque[str]) -> None:
    assert process.stderr
    with process.stderr as lines:
        for line in lines:
            last_lines.append(line)
            sys.stderr.write(f"[{printable(label)}] {line}")


def _failure(status: int, output: str) -> S3MountError:
    _, found, message = f"\n{output}".partition("\nError: ")
    if not found:
        return MountError(f"The mount ended with status {status}. See the log of the node's mounter.")
    return (ConfigError if status == _STATUS_OF_CONFIG_ERROR else MountError)(message.strip())
