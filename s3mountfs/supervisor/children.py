"""Starts a child, and tells whether it is still of use."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from s3mountfs._version import __version__
from s3mountfs.child_messages import FromServer, ToServer, ToWorker
from s3mountfs.config import Settings
from s3mountfs.ipc.mailbox import ChildSettings, Descriptor, Mailbox
from s3mountfs.ipc.state import SharedState
from s3mountfs.supervisor.identity import python_environment

CHECK_SECONDS = 0.25
_STOPPED_CHECKS = 4
_SILENT_CHECKS = 120
_SILENT_CHECKS_AT_START = 1200
"""Counted in checks, not on the clock: a scheduler may suspend the whole job, and the supervisor with it."""
_EXIT_SECONDS = 40.0
"""A worker first writes what is queued for the disk."""
_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_PF_EXITING = 4


class ChildProcess:
    def __init__(self, number: int, settings: Settings, state: SharedState) -> None:
        """Number 0 is the server. Call this on the main thread, whose end kills the child."""
        self.number = number
        self.role = "worker" if number else "server"
        self.serving_since: float | None = None
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.mailbox = Mailbox[ChildSettings | ToServer | ToWorker, FromServer](ours.detach())
        self._heartbeats = state.open_heartbeats()
        self._first_beat = self._latest_beat = self._heartbeats[number]
        self._exit_by = 0.0
        self._silent = self._stopped = 0
        blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)  # Until the child ignores them.
        try:
            with theirs:
                self.process = subprocess.Popen(
                    # The last argument is for readers of ps.
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        f"s3mountfs.{self.role}",
                        str(theirs.fileno()),
                        settings.mountpoint,
                    ],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=python_environment(),
                )
        except OSError:
            self.mailbox.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
        log_file, debug, shared = settings.log_file, settings.debug, list(map(Descriptor, state))
        self.mailbox.send(
            ChildSettings(__version__, os.getpid(), number, log_file, debug, settings.memory_limit, shared)
        )

    def __str__(self) -> str:
        return f"{self.role} {self.process.pid}"

    def seconds_served(self) -> float:
        return 0 if self.serving_since is None else time.monotonic() - self.serving_since

    def trouble(self) -> str | None:
        """Call this every CHECK_SECONDS."""
        beat = self._heartbeats[self.number]
        self._silent, self._latest_beat = 0 if beat != self._latest_beat else self._silent + 1, beat
        state = process_fields(self.process.pid)[0]
        self._stopped = self._stopped + 1 if state == "T" else 0
        if state == "Z":  # One of its threads may still be stuck in the kernel, until its successor answers.
            return "has died"
        if self._stopped >= _STOPPED_CHECKS:
            return "was stopped"
        # Imports can be slow on a shared filesystem, and a worker's loop also waits for the server's start.
        limit = _SILENT_CHECKS if beat > self._first_beat + 2 else _SILENT_CHECKS_AT_START
        return "hangs" if self._silent >= limit and state != "t" else None

    def is_exiting(self) -> bool:
        fields = process_fields(self.process.pid)
        return fields[0] == "Z" or bool(int(fields[6]) & _PF_EXITING)

    def dismiss(self) -> None:
        """Close the child's mailbox, on which it finishes its work and exits."""
        self.process.send_signal(signal.SIGCONT)
        self.mailbox.close()
        self._exit_by = time.monotonic() + _EXIT_SECONDS

    def has_left(self) -> bool:
        """After `dismiss` or `kill`. One that takes too long is killed."""
        if time.monotonic() > self._exit_by:
            self.process.kill()
        return self.process.poll() is not None

    def await_exit(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, self._exit_by - time.monotonic()))

    def kill(self) -> str:
        """Kill the child, and say how it ended, for the log."""
        self.process.kill()
        self.mailbox.close()
        with suppress(subprocess.TimeoutExpired):
            status = self.process.wait(CHECK_SECONDS)
            return f"signal {-status}" if status < 0 else f"status {status}"
        return "not ended yet"


def process_fields(pid: int) -> list[str]:
    """Those of /proc/PID/stat after the name. A process that is gone reads as a zombie."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return ["Z", *["0"] * 50]
