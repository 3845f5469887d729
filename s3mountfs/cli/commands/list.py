"""`s3mountfs list`."""

import json

import click

from s3mountfs import control
from s3mountfs.cli.output import console, format_duration, show, table, text
from s3mountfs.client.status import FIGURES, mounts_below
from s3mountfs.config.values import format_size
from s3mountfs.control import Message

_STYLES = {"live": "green", "dead": "red", "unreachable": "yellow"}


@click.command("list")
@click.argument("folder", default="/", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print JSON with stable keys.")
def command(folder: str, as_json: bool) -> None:
    """Show the s3mountfs mounts of this machine, or those at and below FOLDER.

    A mount is unreachable if its daemon is stopped, or runs as another user or in another container.
    """
    top = control.real_path(folder)
    mounts = mounts_below(top)
    if as_json:
        click.echo(json.dumps(mounts, indent=2))
    elif not mounts:
        click.echo("Nothing is mounted." if top == "/" else "Nothing is mounted there.")
    else:
        listing = table("Mountpoint", "Source", "State", "PID", "Up", "Read", "Errors")
        for mount in mounts:
            state = text(mount["state"], _STYLES[mount["state"]])
            listing.add_row(text(mount["mountpoint"]), text(mount["source"]), state, *_figures(mount))
        show(console(), listing)


def _figures(mount: Message) -> list[str]:
    if mount["pid"] is None:
        return []
    pid, uptime, read, errors = (mount[key] for key in FIGURES)
    return [str(pid), format_duration(uptime), format_size(read), f"{errors:,}"]
