"""The daemon's log: one line per event, bounded in size, and free of secrets."""

import contextlib
import io
import logging
import logging.handlers
import os
import re
import socket
import sys
import textwrap
import threading
import time
from pathlib import Path

from s3mountfs.daemon.mountpoint import digest, runtime_dir
from s3mountfs.errors import ConfigError, printable
from s3mountfs.model import MIB

MAX_LOG_BYTES = 5 * MIB
OLD_LOGS_KEPT = 2
DEFAULT_LOGS_KEPT_SECONDS = 30 * 86400

log = logging.getLogger(__name__)


class _OneLineFormatter(logging.Formatter):
    """Keys may hold anything, so they must not be able to forge a line or drive a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        line, _, traceback = super().format(record).partition("\n")
        return f"{line}\n{textwrap.indent(_printable_lines(traceback), '    ')}" if traceback else line


class _PrivateRotatingFile(logging.handlers.RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return open(descriptor, "a", encoding="utf-8")

    def handleError(self, record: logging.LogRecord) -> None:
        """Drop the line. A report on stderr would come back here, and fail again."""


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def default_log_file(mountpoint: Path) -> Path:
    """One file per host and mountpoint, since a cluster's nodes tend to share a home folder."""
    label = re.sub(r"[^\w.-]+", "-", f"{socket.gethostname()}-{mountpoint.name}", flags=re.ASCII)[:120]
    return _default_log_folder() / f"{label}-{digest(str(mountpoint))}.log"


def _default_log_folder() -> Path:
    import platformdirs

    with contextlib.suppress(RuntimeError):  # A container's user may have no home folder.
        folder = platformdirs.user_state_path("s3mountfs")
        nearest = next(level for level in (folder, *folder.parents) if os.path.exists(level))
        if folder.is_absolute() and os.access(nearest, os.W_OK | os.X_OK):
            return folder
    return runtime_dir()


def remove_old_logs(folder: Path) -> None:
    """Temporary mountpoints would otherwise leave a default log each, for ever."""
    for file in folder.glob(f"*-{'[0-9a-f]' * len(digest(''))}.log*"):
        with contextlib.suppress(OSError):
            if file.stat().st_mtime < time.time() - DEFAULT_LOGS_KEPT_SECONDS:
                file.unlink()


def start_logging(file: Path | None, *, debug: bool) -> None:
    """Log to `file`, or else to stderr."""
    handler = _open_log(file) if file else logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLineFormatter("%(asctime)s %(levelname)s %(message)s"))
    # Only our own loggers are ever lowered: botocore's and urllib3's details hold tokens and signed URLs.
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("s3mountfs").setLevel(logging.DEBUG if debug else logging.INFO)


def _open_log(file: Path) -> logging.Handler:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _PrivateRotatingFile(file, maxBytes=MAX_LOG_BYTES, backupCount=OLD_LOGS_KEPT)
    except OSError as error:
        raise ConfigError(
            f"Cannot write the log {file}: {error.strerror}. Choose another --log-file."
        ) from None


def log_stderr() -> None:
    """Send whatever libfuse or Python prints from now on to the log."""
    reader, writer = os.pipe()
    # A writer that holds the GIL must never wait for the thread below.
    os.set_blocking(writer, False)
    os.dup2(writer, sys.stderr.fileno())
    os.close(writer)

    def relay() -> None:
        with open(reader, errors="replace") as lines:
            for line in lines:
                log.warning("%s", line.rstrip())

    threading.Thread(target=relay, name="stderr", daemon=True).start()
