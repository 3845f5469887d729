"""`s3mountfs refresh`."""

import click

from s3mountfs import control


@click.command(
    "refresh",
    epilog="""\b
Example:
  s3mountfs refresh /mnt/data/checkpoints
""",
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
def command(paths: tuple[str, ...]) -> None:
    """Forget the names and sizes at and below PATH, so that the next stat, open or listing is current.

    Cached data stays, and is used again for objects that have not changed.
    """
    for mount, path in [control.require_mount(path) for path in paths]:
        list(control.call(mount, "refresh", path=path))
