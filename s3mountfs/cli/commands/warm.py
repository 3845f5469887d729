"""`s3mountfs warm`."""

from pathlib import Path

import click
from rich import progress as bars
from rich.console import Console

from s3mountfs import control
from s3mountfs.cli.base import Command, complete_path
from s3mountfs.cli.targets import say
from s3mountfs.client.warm_list import group_by_mount, paths_of_rows
from s3mountfs.config.values import format_size
from s3mountfs.errors import ConfigError, StoreError, printable
from s3mountfs.manifests.options import ManifestOptions


@click.command(
    "warm",
    cls=Command,
    epilog="""\b
Examples:
  s3mountfs warm /mnt/data/train
  s3mountfs warm /mnt/data --from files.txt --rows 0:50000
  s3mountfs warm /mnt/data --from train.jsonl --manifest-key image --shard 3/8
""",
)
@click.argument("paths", nargs=-1, metavar="PATH...", shell_complete=complete_path)
@click.option(
    "--from",
    "manifest",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Take the files from a list or manifest. Its names are relative to PATH, or else to its own folder.",
)
@click.option("--rows", metavar="START:STOP", help="Only these rows of FILE, counted as in a Python slice.")
@click.option("--shard", metavar="I/N", help="Only the I-th of N contiguous shares of the rows, from 0.")
@click.option(
    "--manifest-key",
    "keys",
    multiple=True,
    metavar="FIELD[=FOLDER]",
    help="A field or column that names a file.",
)
@click.option(
    "--manifest-url-key", "url_keys", multiple=True, metavar="FIELD", help="A field that holds a URL."
)
@click.option("--manifest-separator", "separator", metavar="NAME", help="What separates the columns.")
@click.option(
    "--manifest-format", "format_name", metavar="FORMAT", help="The format, if it is not recognised."
)
def command(
    paths: tuple[str, ...],
    manifest: Path | None,
    rows: str | None,
    shard: str | None,
    keys: tuple[str, ...],
    url_keys: tuple[str, ...],
    separator: str | None,
    format_name: str | None,
) -> None:
    """Fetch files and folders of a mount into its disk cache.

    What is cached already is not fetched again, so an interrupted run resumes.
    """
    if manifest is not None:
        if len(paths) > 1:
            raise click.UsageError("With --from, give one PATH: the folder that its names are relative to.")
        options = ManifestOptions(format=format_name, keys=keys, url_keys=url_keys, separator=separator)
        paths = paths_of_rows(manifest, paths[0] if paths else None, options, rows, shard)
    elif rows or shard or keys or url_keys or separator or format_name:
        raise click.UsageError("--rows, --shard and the --manifest-* flags need --from FILE.")
    elif not paths:
        raise click.UsageError("Give a PATH on a mount, or --from FILE.")

    groups = group_by_mount(paths)
    if not groups:
        click.echo("Those rows name no files.")
    for mount, inside in groups.items():
        _summarise(_warm(mount, inside))


def _warm(mount: control.MountInfo, paths: list[str]) -> control.Message:
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.DownloadColumn(binary_units=True),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, started = bar.add_task("Finding files", total=None), False
        for message in control.call(mount, "warm", paths=paths):
            if message["stage"] == "finding":
                bar.update(task, description=f"Finding files ({message['files']:,})")
            elif message["stage"] == "fetching":
                # A reset keeps what was cached before out of the rate.
                (bar.update if started else bar.reset)(
                    task,
                    description=f"Warming {message['files']:,} files",
                    total=message["bytes"],
                    completed=message["bytes"] - message["missing"],
                )
                started = True
    return message


def _summarise(outcome: control.Message) -> None:
    what = f"{outcome['files']:,} file{'s' * (outcome['files'] != 1)} ({format_size(outcome['bytes'])})"
    cure = "Mount with a larger --cache-size, or warm a part with --from and --rows or --shard."
    if outcome["stage"] == "too large":
        raise ConfigError(f"{what} won't fit in a cache of {format_size(outcome['limit'])}. {cure}")
    for path, reason in outcome["failures"]:
        say(f"{path}: {reason}")
    if outcome["missing_after"]:
        raise ConfigError(
            f"{format_size(outcome['missing_after'])} of {what} did not fit on the disk. {cure}"
        )
    click.echo(printable(f"Cached {what}; {format_size(outcome['missing_before'])} had to be fetched."))
    if outcome["failed"]:
        raise StoreError(
            f"{outcome['failed']:,} more could not be fetched. Mend the causes, and run this again."
        )
