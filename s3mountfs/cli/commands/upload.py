"""`s3mountfs upload`."""

import signal

import click

from s3mountfs.api.upload import Upload
from s3mountfs.cli.options import GroupedCommand, connection_options
from s3mountfs.errors import printable
from s3mountfs.store.connection import Connection


@click.command(
    "upload",
    cls=GroupedCommand,
    epilog="""\b
Examples:
  s3mountfs upload step-1000.pt s3://bucket/run7/latest.pt
  s3mountfs upload step-1000.pt s3://bucket/run7/ --profile checkpoints
  s3mountfs upload out/step-1000 s3://bucket/run7/step-1000
""",
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(readable=False))
@click.argument("destination")
@click.option("--quiet", "-q", is_flag=True, help="Print nothing but warnings and errors.")
@connection_options
def command(paths: tuple[str, ...], destination: str, quiet: bool, connection: Connection) -> None:
    """Copy a file, several files or a folder's contents to DESTINATION, an s3:// or gs:// URI.

    One file keeps its name if DESTINATION ends in a slash. A folder or several files land under
    DESTINATION, and a completion marker goes last; a repeated run skips what is there already.

    An object appears whole or not at all. To download, use cp on a mount.
    """
    # A scheduler ends a job with SIGTERM. Like Ctrl-C, that should remove the parts sent so far.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    uri = Upload(paths if len(paths) > 1 else paths[0], destination, connection, progress=not quiet).run()
    if not quiet:
        click.echo(f"Uploaded {printable(uri)}")
