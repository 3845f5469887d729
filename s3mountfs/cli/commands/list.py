"""`s3mountfs list`."""

import json
from pathlib import Path

import click

from s3mountfs import control
from s3mountfs.cli.output import console, format_duration, show, table, text
from s3mountfs.config.values import format_size
from s3mountfs.control import Message, MountInfo
from s3mountfs.errors import MountError

_FIGURES = ("pid", "uptime", "bytes_read", "errors")
_STYLES = {"live": "green", "dead": "red", "unreachable": "yellow"}


@click.command("list")
@click.argument("folder", default="/", type=click.Path(readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print JSON with stable keys.")
def command(folder: str, as_json: bool) -> None:
    """Show the s3mountfs mounts of this machine, or those at and below FOLDER.

    A mount is unreachable if its daemon is stopped, or runs as another user or in another container.
    """
    top = control.real_path(folder)
    mounts = [_describe(m) for m in sorted(control.our_mounts()) if Path(m.mountpoint).is_relative_to(top)]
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


def _describe(mount: MountInfo) -> Message:
    try:
        (report,) = control.call(mount, "stats")
    except MountError:
        report = {"state": "dead" if control.is_dead(mount) else "unreachable"}
    return {
        "mountpoint": mount.mountpoint,
        "source": report.get("source", mount.source),
        "state": report.get("state", "live"),
        **{key: report.get(key) for key in _FIGURES},
    }


def _figures(mount: Message) -> list[str]:
    if mount["pid"] is None:
        return []
    pid, uptime, read, errors = (mount[key] for key in _FIGURES)
    return [str(pid), format_duration(uptime), format_size(read), f"{errors:,}"]
