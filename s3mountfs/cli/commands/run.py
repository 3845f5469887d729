"""`s3mountfs run`."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from s3mountfs.cli.options import GroupedCommand, mount_options
from s3mountfs.cli.targets import config_option, requested_mounts, say

# As in a shell.
CANNOT_EXECUTE = 126
NOT_FOUND = 127
KILLED_BY = 128

FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_SI_KERNEL = 0x80
_PR_SET_PDEATHSIG = 1
_NO_COMMAND = "Put the command after `--`: s3mountfs run SOURCE MOUNTPOINT -- COMMAND..."


class RunCommand(GroupedCommand):
    """Keeps what follows `--` apart, which click would mix with the other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["job"] = args[cut + 1 :]
        try:
            return super().parse_args(ctx, args[:cut])
        except click.NoSuchOption:
            if "--" in args:
                raise
            ctx.fail(_NO_COMMAND)  # The flag is most likely the command's.

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if ctx.meta["job"]:
            return [CompletionItem(incomplete, type="file")]
        return super().shell_complete(ctx, incomplete)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@click.command(
    "run",
    cls=RunCommand,
    context_settings={"allow_extra_args": True},
    epilog="""\b
Examples:
  s3mountfs run s3://bucket/imagenet /mnt/data -- python train.py --data /mnt/data
  s3mountfs run --config mounts.yaml -- torchrun --nproc-per-node 8 train.py
""",
)
@click.argument("source", required=False)
@click.argument("mountpoint", required=False, type=click.Path(readable=False))
@config_option
@mount_options
@click.pass_context
def command(
    context: click.Context,
    /,
    source: str | None,
    mountpoint: str | None,
    config: Path | None,
    options: dict[str, Any],
) -> None:
    """Mount, run COMMAND, unmount, and exit with the status of COMMAND.

    Signals are passed on. Jobs that ask for the same mount share it until the last one ends.
    """
    from s3mountfs.client.launch import leases
    from s3mountfs.client.watch import reporting_deaths

    job: list[str] = context.meta["job"]
    if not job or context.args:
        raise click.UsageError(_NO_COMMAND)
    mounts = requested_mounts(source, mountpoint, config, options)
    if "/" not in job[0] and shutil.which(job[0]) is None:  # Say so before a slow mount.
        say(f"Cannot run {job[0]}: it is not on the PATH.")
        sys.exit(NOT_FOUND)
    with leases(mounts, say) as held:
        status = _run(job, reporting_deaths(held, say))
    sys.exit(status)


def _run(job: list[str], watch: AbstractContextManager[None]) -> int:
    # Blocked signals are taken one by one below, so none is lost and none can cut the unmount short.
    awaited = FORWARDED | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
        # If we are killed the mount goes, and the job must not carry on with an empty folder.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)

    try:
        child = subprocess.Popen(job, close_fds=False, preexec_fn=prepare_child)
    except OSError as error:
        say(f"Cannot run {job[0]}: {error.strerror}.")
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
