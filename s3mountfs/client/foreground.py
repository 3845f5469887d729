"""Mounts that last as long as the command does, as a terminal, systemd or a container wants them."""

import logging
import os
import select
import signal
import socket
from collections.abc import Callable, Sequence
from typing import NoReturn

from s3mountfs import control, logs
from s3mountfs.client import launch
from s3mountfs.client.launch import Notify
from s3mountfs.config import Settings, binding
from s3mountfs.errors import MountError
from s3mountfs.host.mountpoint import lock_mountpoint, our_mount
from s3mountfs.supervisor.lifetime import Lifetime

log = logging.getLogger(__name__)


def serve_here(settings: Settings, notify: Notify, on_ready: Callable[[], None]) -> NoReturn:
    """Be the daemon of one mount."""
    from s3mountfs.supervisor.service import serve

    def notice(line: str) -> None:
        log.info("%s", line)
        if settings.log_file:
            notify(line)

    def announce() -> None:
        end_turn()
        if settings.log_file:  # Otherwise the log has just said so.
            on_ready()
        _tell_systemd_ready()

    binding.bind(binding.mount_cpus())
    settings = launch.with_real_mountpoint(settings)
    with lock_mountpoint(settings.mountpoint) as end_turn:
        if (mount := our_mount(settings.mountpoint)) and not control.is_dead(mount):
            raise launch.occupied(mount)
        launch.check_ready_to_mount(settings, notify)
        logs.start_logging(settings.log_file, debug=settings.debug)
        serve(settings, Lifetime(settings.mountpoint, kept=True), notice, announce)
    os._exit(0)


def supervise(mounts: Sequence[Settings], notify: Notify, on_ready: Callable[[], None]) -> None:
    """Hold several mounts, each with its own daemon, until a signal comes or one of them ends."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _exit_cleanly)
    with launch.leases(mounts, notify) as held:
        for lease in held:
            lease.end_job(keep=False)
        on_ready()
        _tell_systemd_ready()
        ended, _, _ = select.select([lease.channel.socket for lease in held], [], [])
        for lease in held:
            # A daemon that stops in good order unmounts first.
            if lease.channel.socket in ended and control.find_mount(lease.mountpoint):
                raise MountError(f"The daemon of {lease.mountpoint} has died.")


def _exit_cleanly(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    raise SystemExit(0)


def _tell_systemd_ready() -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
                systemd.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)
        except OSError as error:
            log.warning("Cannot tell systemd that the mount is ready: %s", error.strerror)
