"""Runs a command for as long as it holds its mounts, and passes signals on to it."""

import ctypes
import os
import shutil
import signal
import subprocess
from contextlib import AbstractContextManager

from s3mountfs.client.launch import Notify, leases
from s3mountfs.client.watch import reporting_deaths
from s3mountfs.config import Settings
from s3mountfs.prefetch_hook.s3mountfs_prefetch.activation import python_path

# As in a shell.
CANNOT_EXECUTE = 126
NOT_FOUND = 127
KILLED_BY = 128

FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_SI_KERNEL = 0x80
_PR_SET_PDEATHSIG = 1


def run_job(job: list[str], mounts: list[Settings], announces: bool, notify: Notify) -> int:
    """Mount, run `job`, and unmount. Returns the status that a shell would give.

    `announces` says whether the job's DataLoaders tell the mounts what they will read.
    """
    if "/" not in job[0] and shutil.which(job[0]) is None:  # Say so before a slow mount.
        notify(f"Cannot run {job[0]}: it is not on the PATH.")
        return NOT_FOUND
    with leases(mounts, notify) as held:
        for lease in held:
            lease.share_with_children()
        return _run(job, _environment(announces), reporting_deaths(held, notify), notify)


def _environment(announces: bool) -> dict[str, str]:
    environment = {**os.environ, "PYTHONPATH": python_path(os.environ, announces)}
    if not environment["PYTHONPATH"]:
        del environment["PYTHONPATH"]
    return environment


def _run(
    job: list[str], environment: dict[str, str], watch: AbstractContextManager[None], notify: Notify
) -> int:
    # Blocked signals are taken one by one below, so none is lost and none can cut the unmount short.
    awaited = FORWARDED | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)  # In case we are killed.

    try:
        child = subprocess.Popen(job, env=environment, close_fds=False, preexec_fn=prepare_child)
    except OSError as error:
        notify(f"Cannot run {job[0]}: {error.strerror}.")
        return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_EXECUTE
    with watch:  # Its thread has to start after the fork, and with the signals blocked.
        while child.poll() is None:
            received = signal.sigwaitinfo(awaited)
            if received.si_signo != signal.SIGCHLD and not _reached_child(received, child.pid):
                child.send_signal(received.si_signo)
    return child.returncode if child.returncode >= 0 else KILLED_BY - child.returncode


def _reached_child(received: signal.struct_siginfo, child: int) -> bool:
    """A terminal sends Ctrl-C to the whole process group, and a second one would abort the job's clean-up."""
    from_keyboard = received.si_code == _SI_KERNEL and received.si_signo != signal.SIGHUP
    return from_keyboard and os.getpgid(child) == os.getpgrp()
