"""`s3mountfs warm`."""

from typing import Any

import click
from rich import progress as bars
from rich.console import Console

from s3mountfs import control
from s3mountfs.cli.base import Command, complete_path
from s3mountfs.cli.targets import say
from s3mountfs.client.warm_list import parse_shard, paths_of_rows
from s3mountfs.config.values import format_size
from s3mountfs.errors import ConfigError, StoreError, printable
from s3mountfs.manifests.options import ManifestOptions

_STAGES = {"fetching": "Warming", "sharing": "Sharing"}


@click.command(
    "warm",
    cls=Command,
    epilog="""\b
Examples:
  s3mountfs warm /mnt/data/train
  s3mountfs warm /mnt/data/train --shard 3/8
  s3mountfs warm /mnt/data --from files.txt --rows 0:50000
  s3mountfs warm --from /mnt/data/train.jsonl --manifest-key image --shard 3/8
""",
)
@click.argument("paths", nargs=-1, metavar="[PATH]...", shell_complete=complete_path)
@click.option(
    "--from",
    "manifest",
    type=click.Path(readable=False),
    metavar="FILE",
    help="A list or manifest, local or on a mount. Names start from PATH, or without one from its folder.",
)
@click.option("--rows", metavar="START:STOP", help="Only these rows of FILE, counted as in a Python slice.")
@click.option(
    "--shard", metavar="I/N", help="Only the I-th of N contiguous shares of the rows or files, from 0."
)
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
@click.option("--manifest-ignore", "ignored", multiple=True, metavar="WORD", help="A header or a total.")
@click.option("--manifest-format", "format", metavar="FORMAT", help="The format, if it is not recognised.")
def command(
    paths: tuple[str, ...],
    manifest: str | None,
    rows: str | None,
    shard: str | None,
    **manifest_options: Any,
) -> None:
    """Fetch files and folders of a mount into its disk cache, and its shared cache if it has one.

    What is cached already is not fetched again, so an interrupted run resumes.
    """
    if manifest is not None:
        if len(paths) > 1:
            raise click.UsageError("With --from, give one PATH: the folder that its names are relative to.")
        options = ManifestOptions(**manifest_options)
        paths = paths_of_rows(manifest, paths[0] if paths else None, options, rows, shard)
    elif rows or any(manifest_options.values()):
        raise click.UsageError("--rows and the --manifest-* flags need --from FILE.")
    elif not paths:
        raise click.UsageError("Give a PATH on a mount, or --from FILE.")

    share = parse_shard(shard) if shard and manifest is None else (0, 1)
    groups = control.paths_by_mount(paths)
    if not groups:
        click.echo("Those rows name no files.")
    for mount, inside in groups.items():
        _summarise(_warm(mount, inside, share), is_from_list=manifest is not None)


def _warm(mount: control.MountInfo, paths: list[str], shard: tuple[int, int]) -> control.Message:
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.DownloadColumn(binary_units=True),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, stage = bar.add_task("Finding files", total=None), "finding"
        for message in control.call(mount, "warm", paths=paths, shard=shard):
            if message["stage"] == "finding":
                bar.update(task, description=f"Finding files ({message['files']:,})")
            elif verb := _STAGES.get(message["stage"]):
                # A reset keeps what was cached before out of the rate.
                (bar.update if stage == message["stage"] else bar.reset)(
                    task,
                    description=f"{verb} {message['files']:,} files",
                    total=message["bytes"],
                    completed=message["bytes"] - message["missing"],
                )
                stage = message["stage"]
    return message


def _summarise(outcome: control.Message, is_from_list: bool) -> None:
    what = f"{outcome['files']:,} file{'s' * (outcome['files'] != 1)} ({format_size(outcome['bytes'])})"
    cure = "Mount with a larger --cache-size, or warm a part with --shard, or --from and --rows."
    if outcome["stage"] == "too large":
        raise ConfigError(f"{what} won't fit in a cache of {format_size(outcome['limit'])}. {cure}")
    for path, reason in outcome["failures"]:
        say(f"{path}: {reason}")
    if outcome["missing_after"]:
        raise ConfigError(
            f"{format_size(outcome['missing_after'])} of {what} did not fit on the disk. {cure}"
        )
    if outcome["failed"] and not outcome["files"]:
        hint = " PATH has to be the folder that the names start from." * is_from_list
        raise StoreError(f"Nothing could be fetched.{hint} Mend the causes, and run this again.")
    if outcome.get("on_disk", True):
        click.echo(printable(f"Cached {what}; {format_size(outcome['missing_before'])} had to be fetched."))
    if shared := outcome.get("shared"):
        if shared["missing"]:
            raise StoreError(
                f"{format_size(shared['missing'])} of {what} did not reach the shared cache: "
                f"{shared['problem'].removesuffix('.')}. "
                f"`s3mountfs doctor --shared-cache {shared['location']}` checks it."
            )
        alone = "" if outcome["on_disk"] else " This node's disk cache is off, or too small for that."
        click.echo(printable(f"The shared cache {shared['location']} holds {what}.{alone}"))
    if outcome["failed"]:
        raise StoreError(
            f"{outcome['failed']:,} more could not be fetched. Mend the causes, and run this again."
        )
