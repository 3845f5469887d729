"""`s3mountfs warm`."""

import os
import re
from pathlib import Path

import click
from rich import progress as bars
from rich.console import Console

from s3mountfs import control
from s3mountfs._hints import paths_by_mount
from s3mountfs.cli.base import Command, complete_path
from s3mountfs.cli.targets import say
from s3mountfs.config import parse_source
from s3mountfs.config.values import format_size
from s3mountfs.errors import ConfigError, MountError, StoreError, printable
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
        paths = _paths_of_rows(manifest, paths[0] if paths else None, options, rows, shard)
    elif rows or shard or keys or url_keys or separator or format_name:
        raise click.UsageError("--rows, --shard and the --manifest-* flags need --from FILE.")
    elif not paths:
        raise click.UsageError("Give a PATH on a mount, or --from FILE.")

    groups = paths_by_mount(paths)
    if None in groups:
        raise MountError(
            f"{groups[None][0]} is not on an s3mountfs mount. `s3mountfs list` shows the mounts."
        )
    if not groups:
        click.echo("Those rows name no files.")
    for mount, inside in groups.items():
        assert mount is not None
        _summarise(_warm(mount, inside))


def chosen_rows(count: int, rows: str | None, shard: str | None) -> range:
    """`shard` cuts what `rows` leaves, as numpy.array_split would."""
    chosen = range(count)
    if rows is not None:
        if not (match := re.fullmatch(r"\s*(-?\d{1,18})?\s*:\s*(-?\d{1,18})?\s*", rows)):
            raise ConfigError(f"--rows {rows!r} is not START:STOP. Write it like 0:50000 or 50000:.")
        chosen = chosen[slice(*(int(bound) if bound else None for bound in match.groups()))]
    if shard is not None:
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", shard)
        if not match or int(match[1]) >= int(match[2]):
            raise ConfigError(f"--shard {shard!r} is not I/N with I below N. The first of 8 hosts is 0/8.")
        index, (size, longer) = int(match[1]), divmod(len(chosen), int(match[2]))
        start = index * size + min(index, longer)
        chosen = chosen[start : start + size + (index < longer)]
    return chosen


def _paths_of_rows(
    manifest: Path, base: str | None, options: ManifestOptions, rows: str | None, shard: str | None
) -> tuple[str, ...]:
    from s3mountfs.manifests.rows import path_in_mount, rows_of_local_file

    chosen_rows(0, rows, shard)  # Refuses a typo before a long parse.
    folder = base or str(manifest.parent)
    mount = control.find_mount(folder)
    source = parse_source(mount.source) if mount else None

    def path_of(name: str) -> str | None:
        if mount and source:
            inside = path_in_mount(source, name)
            return os.path.join(folder, name) if inside is None else f"{mount.mountpoint}/{inside}"
        return name if os.path.isabs(name) else None

    table = list(
        rows_of_local_file(manifest, options, source, lambda name: os.path.isfile(path_of(name) or ""))
    )
    paths = [path_of(name) for row in chosen_rows(len(table), rows, shard) for name in table[row]]
    if None in paths:
        raise ConfigError(
            f"The names in {manifest} need a folder on a mount to start from, and {folder} is none. "
            f"Give one, as in `s3mountfs warm /mnt/data --from {manifest}`."
        )
    return tuple(filter(None, paths))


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
