"""The life of the process that serves one mount."""

import contextlib
import logging
import os
import resource
import signal
from collections.abc import Callable, Iterator

from s3mountfs import control
from s3mountfs._version import __version__
from s3mountfs.config import Settings
from s3mountfs.control import Message
from s3mountfs.daemon.assembly import assemble
from s3mountfs.daemon.launch import Notify, identity
from s3mountfs.daemon.lifetime import Lifetime
from s3mountfs.daemon.report import Reporter
from s3mountfs.daemon.server import ControlServer

log = logging.getLogger(__name__)

# boto3 reads these files again later, when the daemon has left the working directory.
_FILE_VARIABLES = (
    "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
)  # fmt: skip


def serve(settings: Settings, lifetime: Lifetime, notify: Notify, on_ready: Callable[[], None]) -> None:
    """Mount, and return once unmounted. Threads may remain, so leave with `os._exit` afterwards."""
    log.info("s3mountfs %s, pid %d, is mounting %s", __version__, os.getpid(), settings.source)
    asked_for = identity(settings)  # Before the variables in it are made absolute.
    _prepare_process()
    parts = assemble(settings, notify)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(parts.close)
        os.chdir("/")  # Don't keep the caller's filesystem busy.
        reporter = Reporter(settings, parts.metrics, parts.usage)
        if settings.metrics_port:
            from s3mountfs.daemon.prometheus import serve_metrics

            serve_metrics(settings.metrics_address, settings.metrics_port, reporter.report)

        def refresh(arguments: Message) -> Iterator[Message]:
            parts.refresh(arguments["path"])
            return iter(())

        server = ControlServer(
            {
                "identity": lambda _: iter([asked_for]),
                "stats": lambda _: iter([reporter.report()]),
                "refresh": refresh,
                **parts.handlers(),
            },
            {"hold": lifetime.hold, "see_off": lifetime.see_off},
        )
        cleanup.callback(server.close)

        def announce() -> None:
            mount = control.mount_table()[str(settings.mountpoint)]
            server.start(mount.device)
            lifetime.mounted(mount)
            log.info("Mounted %s on %s", settings.source, settings.mountpoint)
            on_ready()

        lifetime.mounting()
        parts.serve(announce)
        lifetime.stopping()
    log.info("Unmounted %s", settings.mountpoint)


def _prepare_process() -> None:
    # libfuse unmounts on these, but only if it finds them at their defaults.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    for name in _FILE_VARIABLES:
        if value := os.environ.get(name):
            os.environ[name] = os.path.abspath(os.path.expanduser(os.path.expandvars(value)))
