"""`s3mountfs stats`."""

import contextlib
import json
from collections.abc import Iterator

import click

from s3mountfs.cli.base import Command
from s3mountfs.cli.options import complete_mountpoint
from s3mountfs.client import status
from s3mountfs.control import Message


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
    reports = status.reports(status.choose_mount(mountpoint), watch)
    with contextlib.suppress(KeyboardInterrupt):
        if as_json:
            for report in reports:
                click.echo(json.dumps(report, indent=None if watch else 2))
        else:
            _show(reports, watch)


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
