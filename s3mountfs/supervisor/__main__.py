"""The supervisor of a background mount. Only `client/launch.py` starts it."""

import contextlib
import logging
import os
import pickle
import socket
import sys

from s3mountfs import logs
from s3mountfs.config import Settings, binding
from s3mountfs.control import Channel, Message
from s3mountfs.errors import MountError, S3MountError
from s3mountfs.host.mountpoint import is_temporary, lock_mountpoint, remove_if_temporary
from s3mountfs.supervisor.lifetime import Lifetime
from s3mountfs.supervisor.service import serve
from s3mountfs.threads import start_thread, when_there_is_room

log = logging.getLogger("s3mountfs.supervisor")


def run(settings: Settings, launcher: Channel) -> None:
    def tell(message: Message) -> None:
        with contextlib.suppress(OSError):  # If the launcher has left, `Lifetime` sees to that.
            launcher.send(message)

    def notify(notice: str) -> None:
        log.info("%s", notice)
        tell({"notice": notice})

    def on_ready() -> None:
        tell({"ready": True})

    def attend_launcher() -> None:
        with contextlib.closing(launcher):
            lifetime.hold(launcher)

    logs.start_logging(settings.log_file, debug=settings.debug)
    logs.log_stderr()
    lifetime = Lifetime(settings.mountpoint, kept=False)
    start_thread("launcher", attend_launcher)

    serve(settings, lifetime, notify, on_ready)
    if is_temporary(settings.mountpoint):
        with lock_mountpoint(settings.mountpoint):
            remove_if_temporary(settings.mountpoint)


def main() -> None:
    settings, descriptor, cpus = pickle.load(sys.stdin.buffer)
    binding.bind(cpus)
    if when_there_is_room(os.fork):  # Become nobody's child, so that the caller has nothing to reap.
        os._exit(0)
    os.set_inheritable(descriptor, False)
    launcher = Channel(socket.socket(fileno=descriptor))
    try:
        run(settings, launcher)
    except S3MountError as error:
        log.error("%s", error)
        failure = error
    except Exception as error:
        log.exception("The daemon failed")
        failure = MountError(f"The daemon failed with {type(error).__name__}. See {settings.log_file}.")
    else:
        os._exit(0)
    with contextlib.suppress(OSError):
        launcher.send_error(failure)
    os._exit(1)


if __name__ == "__main__":
    main()
