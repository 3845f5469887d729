"""`s3mountfs upload`."""

import signal

import click

from s3mountfs._upload import upload_with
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
""",
)
@click.argument("file", type=click.Path(readable=False))
@click.argument("destination")
@click.option("--quiet", "-q", is_flag=True, help="Print nothing but warnings and errors.")
@connection_options
def command(file: str, destination: str, quiet: bool, connection: Connection) -> None:
    """Copy FILE to DESTINATION, an s3:// or gs:// URI. If that ends in a slash, the file keeps its name.

    The object appears whole or not at all. To download, use cp on a mount.
    """
    # A scheduler ends a job with SIGTERM. Like Ctrl-C, that should remove the parts sent so far.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    uri = upload_with(connection, file, destination, progress=not quiet)
    if not quiet:
        click.echo(f"Uploaded {printable(uri)}")
