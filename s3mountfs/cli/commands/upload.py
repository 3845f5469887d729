"""`s3mountfs upload`."""

import logging
import re
import signal

import click

from s3mountfs.api.upload import Upload
from s3mountfs.cli.options import GroupedCommand, connection_options
from s3mountfs.errors import printable
from s3mountfs.store.connection import Connection


def _parse_part(_context: click.Context, _flag: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise click.BadParameter(f"expected I/N with I from 0 to N - 1, such as 0/4, not {text!r}.")
    return int(match[1]), int(match[2])


@click.command(
    "upload",
    cls=GroupedCommand,
    epilog="""\b
Examples:
  s3mountfs upload step-1000.pt s3://bucket/run7/latest.pt
  s3mountfs upload step-1000.pt s3://bucket/run7/ --profile checkpoints
  s3mountfs upload out/step-1000 s3://bucket/run7/step-1000 --keep 3
  s3mountfs upload out/step-1000 s3://bucket/run7/step-1000 --part "$NODE_RANK/4"
""",
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(readable=False))
@click.argument("destination")
@click.option("--part", metavar="I/N", callback=_parse_part, help="Bring one of a folder's N parts, from 0.")
@click.option("--attempt", metavar="NAME", help="The same for all parts, and new after each restart.")
@click.option("--overwrite", is_flag=True, help="Replace a complete checkpoint.")
@click.option("--keep", metavar="N", type=int, help="Then delete all but the last N of the series.")
@click.option("--quiet", "-q", is_flag=True, help="Print nothing but warnings and errors.")
@connection_options
def command(
    paths: tuple[str, ...],
    destination: str,
    part: tuple[int, int] | None,
    attempt: str | None,
    overwrite: bool,
    keep: int | None,
    quiet: bool,
    connection: Connection,
) -> None:
    """Copy a file, several files or a folder's contents to DESTINATION, an s3:// or gs:// URI.

    One file keeps its name if DESTINATION ends in a slash. A folder or several files land under
    DESTINATION, and a completion marker goes last; a repeated run skips what is there already.

    An object appears whole or not at all. To download, use cp on a mount.
    """
    # A scheduler ends a job with SIGTERM. Like Ctrl-C, that should remove the parts sent so far.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if logging.lastResort:
        logging.lastResort.setFormatter(logging.Formatter("Warning: %(message)s"))
    source = paths if len(paths) > 1 else paths[0]
    uri = Upload(source, destination, connection, not quiet, part, attempt, overwrite, keep).run()
    if not quiet:
        click.echo(f"Uploaded {f'part {part[0]}/{part[1]} of ' if part else ''}{printable(uri)}")
