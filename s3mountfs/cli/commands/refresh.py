"""`s3mountfs refresh`."""

import click

from s3mountfs import control
from s3mountfs.cli.base import Command, complete_path


@click.command(
    "refresh",
    cls=Command,
    epilog="""\b
Example:
  s3mountfs refresh /mnt/data/checkpoints
""",
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", shell_complete=complete_path)
def command(paths: tuple[str, ...]) -> None:
    """Forget the names and sizes at and below PATH, so that the next stat, open or listing is current.

    Cached data stays, and is used again for objects that have not changed.
    """
    for mount, path in [control.require_mount(path) for path in paths]:
        control.call_as_reader(mount, "refresh", path)
