"""The life of a mount's first process."""

import contextlib
import logging
import os
import resource
import threading
from collections.abc import Callable

from s3mountfs._version import __version__
from s3mountfs.config import Settings
from s3mountfs.control import MountInfo
from s3mountfs.ipc.control_server import ControlServer
from s3mountfs.ipc.state import SharedState
from s3mountfs.supervisor.commands import ServerCommands
from s3mountfs.supervisor.identity import identity
from s3mountfs.supervisor.lifetime import Lifetime
from s3mountfs.supervisor.report import Reporter
from s3mountfs.supervisor.supervisor import Supervisor

log = logging.getLogger(__name__)

# boto3 reads these files again later, when the server has left the working directory.
_FILE_VARIABLES = (
    "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
)  # fmt: skip


def serve(
    settings: Settings, lifetime: Lifetime, notify: Callable[[str], None], on_ready: Callable[[], None]
) -> None:
    """Mount, and return once unmounted. Threads may remain, so leave with `os._exit` afterwards."""
    log.info("s3mountfs %s, pid %d, is mounting %s", __version__, os.getpid(), settings.source)
    asked_for = identity(settings)  # Before the variables in it are made absolute.
    _prepare_process()

    def on_serving(mount: MountInfo, is_first: bool) -> None:
        if is_first:
            control_server.start(mount.device)
            lifetime.mounted(mount)
            log.info("Mounted %s on %s", settings.source, settings.mountpoint)
            on_ready()
        else:
            threading.Thread(target=commands.repeat_hints, name="hints", daemon=True).start()

    def on_ending() -> None:
        lifetime.stopping()
        control_server.close()

    state = SharedState.create()
    supervisor = Supervisor(settings, state, notify, lifetime.mounting, on_serving, on_ending)
    reporter = Reporter(settings, state.open_metrics(), supervisor)
    commands = ServerCommands(supervisor.connect_to_server)
    control_server = ControlServer(
        {
            "identity": lambda _: iter([asked_for]),
            "stats": lambda _: iter([reporter.report()]),
            **commands.handlers(),
        },
        {"hold": lifetime.hold, "see_off": lifetime.await_exit},
    )
    if settings.metrics_port:
        from s3mountfs.supervisor.prometheus import serve_metrics

        serve_metrics(settings.metrics_address, settings.metrics_port, reporter.report)
    supervisor.run()
    log.info("Unmounted %s", settings.mountpoint)


def _prepare_process() -> None:
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    for name in _FILE_VARIABLES:
        if value := os.environ.get(name):
            os.environ[name] = os.path.abspath(os.path.expanduser(os.path.expandvars(value)))
