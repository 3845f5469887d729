"""`s3mountfs stats`."""

import contextlib
import json
import time
from collections.abc import Iterator

import click

from s3mountfs import control
from s3mountfs.cli.base import Command
from s3mountfs.cli.options import complete_mountpoint
from s3mountfs.control import Message, MountInfo
from s3mountfs.errors import MountError

WATCH_SECONDS = 1.0


@click.command(
    "stats",
    cls=Command,
    epilog="""\b
Examples:
  s3mountfs stats /mnt/data --watch
  s3mountfs stats /mnt/data --json | jq .latest_errors
""",
)
@click.argument("mountpoint", required=False, shell_complete=complete_mountpoint)
@click.option("--watch", "-w", is_flag=True, help="Update every second, until Ctrl-C or an unmount.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON with stable keys; with --watch, a line each."
)
def command(mountpoint: str | None, watch: bool, as_json: bool) -> None:
    """Show throughput, cache hits, requests and the latest errors of a mount.

    MOUNTPOINT can be any path in the mount, and can be left out if there is only one.
    """
    reports = _reports(_choose(mountpoint), watch)
    with contextlib.suppress(KeyboardInterrupt):
        if as_json:
            for report in reports:
                click.echo(json.dumps(report, indent=None if watch else 2))
        else:
            _show(reports, watch)


def _choose(path: str | None) -> MountInfo:
    if path is not None:
        return control.require_mount(path)[0]
    mounts = control.our_mounts()
    if len(mounts) != 1:
        names = ", ".join(mount.mountpoint for mount in mounts)
        raise MountError(f"Name one of the mounts: {names}." if mounts else "Nothing is mounted.")
    return mounts[0]


def _reports(mount: MountInfo, watch: bool) -> Iterator[Message]:
    yield from control.call(mount, "stats")
    while watch:
        time.sleep(WATCH_SECONDS)
        if mount not in control.our_mounts():  # Its device number may lead to another daemon by now.
            return
        try:
            yield from control.call(mount, "stats")
        except MountError:
            if mount in control.our_mounts():
                raise


def _show(reports: Iterator[Message], watch: bool) -> None:
    from rich.live import Live

    from s3mountfs.cli.output import console, show
    from s3mountfs.cli.stats_view import render

    output = console()
    if watch and output.is_terminal:
        with Live(console=output, auto_refresh=False) as live:
            for report in reports:
                live.update(render(report), refresh=True)
    else:
        for report in reports:
            show(output, render(report))
            if watch:
                click.echo()
