"""The life of a mount's first process."""

import contextlib
import logging
import os
import resource
from collections.abc import Callable
from pathlib import Path

from s3mountfs._version import __version__
from s3mountfs.config import Settings, machine
from s3mountfs.control import MountInfo, real_path
from s3mountfs.ipc.control_server import ControlServer
from s3mountfs.ipc.state import SharedState
from s3mountfs.supervisor.commands import server_commands
from s3mountfs.supervisor.identity import identity
from s3mountfs.supervisor.lifetime import Lifetime
from s3mountfs.supervisor.report import Reporter
from s3mountfs.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)

# These are read again later, and by new children, when the working directory has been left.
_FILE_VARIABLES = (
    "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
    "BOTO_CONFIG", "SSL_CERT_FILE", "TMPDIR", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG",
)  # fmt: skip
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "PATH")


def serve(
    settings: Settings, lifetime: Lifetime, notify: Callable[[str], None], on_ready: Callable[[], None]
) -> None:
    """Mount, and return once unmounted. Threads may remain, so leave with `os._exit` afterwards."""
    log.info("s3mountfs %s, pid %d, is mounting %s", __version__, os.getpid(), settings.source)
    asked_for = identity(settings)  # Before the variables in it are made absolute.
    _prepare_process(settings.mountpoint)
    if confined := machine.confinement(machine.usable_cores(os.sched_getaffinity(0))):
        log.warning("This mount is %s", confined)

    def on_serving(mount: MountInfo) -> None:
        control_server.start(mount.device, supervisor.is_connected)
        lifetime.mounted(mount)
        log.info("Mounted %s on %s", settings.source, settings.mountpoint)
        on_ready()

    def on_ending() -> None:
        lifetime.stopping()
        control_server.close()

    state = SharedState.create()
    supervisor = Supervisor(settings, state, lifetime, notify, on_serving, on_ending)
    reporter = Reporter(settings, state.open_metrics(), supervisor)
    control_server = ControlServer(
        {
            "identity": lambda _: iter([asked_for]),
            "stats": lambda _: iter([reporter.report()]),
            **server_commands(supervisor.connections_to_servers),
        },
        {"hold": lifetime.hold, "await_exit": lifetime.await_exit},
    )
    if settings.metrics_port:
        from s3mountfs.supervisor.prometheus import serve_metrics

        serve_metrics(settings.metrics_address, settings.metrics_port, reporter.report)
    supervisor.run()
    log.info("Unmounted %s", settings.mountpoint)


def _prepare_process(mountpoint: Path) -> None:
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    for name in _FILE_VARIABLES:
        if value := os.environ.get(name):
            os.environ[name] = _absolute(os.path.expanduser(os.path.expandvars(value)))
    for name in _SEARCH_PATHS:
        if value := os.environ.get(name):
            os.environ[name] = os.pathsep.join(_off_the_mount(value.split(os.pathsep), mountpoint))


def _off_the_mount(folders: list[str], mountpoint: Path) -> list[str]:
    """A job may import from the mount, but a server that searched there would wait for itself."""
    absolute = filter(os.path.isabs, map(_absolute, folders))
    return [folder for folder in absolute if not Path(real_path(folder)).is_relative_to(mountpoint)]


def _absolute(path: str) -> str:
    with contextlib.suppress(FileNotFoundError):  # The working directory may be gone.
        return os.path.abspath(path)
    return path
