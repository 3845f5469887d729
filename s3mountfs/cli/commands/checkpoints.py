"""`s3mountfs checkpoints`."""

import json
from itertools import groupby
from pathlib import Path

import click

from s3mountfs.api.checkpoints import Checkpoint, describe, find_at_uri
from s3mountfs.checkpoints.mounts import find_in_mount
from s3mountfs.cli.base import complete_path
from s3mountfs.cli.options import GroupedCommand, connection_options
from s3mountfs.cli.output import console, show, table, text
from s3mountfs.config.values import format_size
from s3mountfs.store.connection import Connection

_STYLES = {"complete": "green", "incomplete": "yellow", "damaged": "red", "unverified": "yellow"}


@click.command(
    "checkpoints",
    cls=GroupedCommand,
    epilog="""\b
Examples:
  s3mountfs checkpoints s3://bucket/run7
  s3mountfs checkpoints /mnt/runs/run7 --json
""",
)
@click.argument("folder", metavar="URI|PATH", shell_complete=complete_path)
@click.option("--json", "as_json", is_flag=True, help="Print JSON with stable keys.")
@connection_options
def command(folder: str, as_json: bool, connection: Connection) -> None:
    """Show the checkpoints below an s3:// or gs:// URI, or a folder in a mount, and the state of each."""
    if "://" in folder:
        checkpoints = describe(*find_at_uri(folder, connection))
    else:
        checkpoints = describe(Path(folder), find_in_mount(Path(folder)))
    if as_json:
        rows = [vars(one) | {"path": str(one.path), "saved": one.saved.isoformat()} for one in checkpoints]
        click.echo(json.dumps(rows, indent=2))
    elif not checkpoints:
        click.echo("There are no checkpoints.")
    else:
        listing = table("Name", "Step", "Size", "Saved", "State", "")
        for one in checkpoints:
            step = "" if one.step is None else str(one.step)
            saved = f"{one.saved.astimezone():%Y-%m-%d %H:%M:%S}"
            state = text(one.state, _STYLES[one.state])
            listing.add_row(
                text(one.name or "."), step, format_size(one.size), saved, state, text(_remark(one))
            )
        show(console(), listing)


def _remark(one: Checkpoint) -> str:
    if one.parts == 1 or not one.missing_parts:
        return one.problem or ""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(one.missing_parts), lambda p: p[1] - p[0])]
    numbers = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"lacks part{'s' * (len(one.missing_parts) > 1)} {numbers} of {one.parts}: {one.problem}"
