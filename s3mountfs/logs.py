"""The daemon's log: one line per event, bounded in size, and free of secrets."""

import fcntl
import io
import logging
import logging.handlers
import os
import sys
import textwrap
from collections import deque
from contextlib import suppress
from pathlib import Path

from s3mountfs.errors import ConfigError, printable
from s3mountfs.model import MIB
from s3mountfs.threads import DiskThreads, Stalled, start_thread

MAX_LOG_BYTES = 5 * MIB
OLD_LOGS_KEPT = 2
ONCE = {"once": True}
"""The `extra` of a record that every worker may come to log, and that a reader of the log needs only once."""
_PATIENCE, _OPENING_PATIENCE = 0.25, 3.0
_MOST_UNWRITTEN = 1000

log = logging.getLogger(__name__)


class _OneLineFormatter(logging.Formatter):
    """Keys may hold anything, so they must not be able to forge a line or drive a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        line, _, traceback = super().format(record).partition("\n")
        return f"{line}\n{textwrap.indent(_printable_lines(traceback), '    ')}" if traceback else line


class _PrivateRotatingFile(logging.handlers.RotatingFileHandler):
    """All processes of a mount append to it, and whichever finds it full rotates it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = f"{self.format(record)}\n"
            while True:
                with self._open() as file:
                    if not 0 < self.maxBytes - len(line) < os.fstat(file.fileno()).st_size:
                        file.write(line)
                        return
                    fcntl.flock(file, fcntl.LOCK_EX)
                    if os.path.samestat(os.fstat(file.fileno()), os.stat(self.baseFilename)):
                        self.doRollover()
        except OSError:
            return  # A report on stderr would come back here, and fail again.

    def create(self) -> None:
        Path(self.baseFilename).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._open().close()

    def _open(self) -> io.TextIOWrapper:
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return open(descriptor, "a", encoding="utf-8", errors="backslashreplace")


class _OnThread(logging.Handler):
    """Waits until a record is written, unless the disk stalls. The latest records then wait in memory."""

    def __init__(self, target: logging.Handler) -> None:
        super().__init__()
        self._target = target
        self._thread = DiskThreads("log", _PATIENCE)
        self._unwritten: deque[logging.LogRecord] = deque(maxlen=_MOST_UNWRITTEN)

    def emit(self, record: logging.LogRecord) -> None:
        self._unwritten.append(record)
        try:
            self._thread.call(self._write)
        except Stalled:
            if not self._thread.is_stalled:  # There is no thread, or the stall has just ended.
                self._write()

    def _write(self) -> None:
        with suppress(IndexError):
            while True:
                self._target.handle(self._unwritten.popleft())


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def start_logging(file: Path | None, *, debug: bool) -> None:
    """Log to `file`, or else to stderr."""
    handler = _open_log(file) if file else logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLineFormatter("%(asctime)s %(levelname)s %(message)s"))
    # Only our own loggers are ever lowered: botocore's and urllib3's details hold tokens and signed URLs.
    logging.basicConfig(handlers=[_OnThread(handler)], level=logging.ERROR, force=True)
    logging.getLogger("s3mountfs").setLevel(logging.DEBUG if debug else logging.INFO)


def _open_log(file: Path) -> logging.Handler:
    handler = _PrivateRotatingFile(file, maxBytes=MAX_LOG_BYTES, backupCount=OLD_LOGS_KEPT, delay=True)
    try:
        with suppress(Stalled):  # A process may be replaced during a stall.
            DiskThreads("log-opener", _OPENING_PATIENCE).call(handler.create)
    except OSError as error:
        raise ConfigError(
            f"Cannot write the log {file}: {error.strerror}. Choose another --log-file."
        ) from None
    return handler


def drop_repeats(shared_file: int) -> None:
    """Let a `ONCE` record pass only if no process with the same file has logged its message before."""
    fcntl.fcntl(shared_file, fcntl.F_SETFL, os.O_APPEND)

    def is_first(record: logging.LogRecord) -> bool:
        if not getattr(record, "once", False):
            return True
        # Everybody appends a claim, and the earliest wins. A lock could be held by a stopped process.
        subject = f"\n{record.getMessage()!a} ".encode()
        os.write(shared_file, subject + (claimant := os.urandom(8)))
        claims = os.pread(shared_file, os.fstat(shared_file).st_size, 0)
        return claims.partition(subject)[2].startswith(claimant)

    for handler in logging.getLogger().handlers:
        handler.addFilter(is_first)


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

    start_thread("stderr", relay)
