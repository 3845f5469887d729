"""`s3mountfs index`"""

import signal
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
from rich import progress as bars
from rich.console import Console

from s3mountfs.cli.options import GroupedCommand, connection_options
from s3mountfs.cli.targets import say
from s3mountfs.config import OPTIONS, parse_source
from s3mountfs.config.values import format_size
from s3mountfs.errors import NotFound, printable
from s3mountfs.indexing.checking import compare_index
from s3mountfs.indexing.writing import write_index
from s3mountfs.manifests.formats import index
from s3mountfs.model import Source
from s3mountfs.store.connection import Connection
from s3mountfs.store.s3.refusals import EXPIRY_CURE


@click.command(
    cls=GroupedCommand,
    epilog=f"""\b
Examples:
  s3mountfs index s3://bucket/imagenet -o imagenet.index.gz
  s3mountfs index s3://bucket/imagenet -o s3://bucket/imagenet/    # as {index.DEFAULT_NAME}
  s3mountfs index s3://bucket/imagenet -o june.index.gz --as-of 2025-06-01
  s3mountfs mount s3://bucket/imagenet /mnt/data --manifest imagenet.index.gz
  s3mountfs index --check imagenet.index.gz
""",
)
@click.argument("source", required=False)
@click.option("--output", "-o", metavar="FILE|URI", help="Where to write the index. It may be a folder.")
@click.option(
    "--check", metavar="FILE|URI", help="Compare this index with the bucket. Status 1 if they differ."
)
@click.option("--versions", is_flag=True, help="Record version ids, which outlast overwrites and deletions.")
@click.option(
    "--as-of",
    metavar="TIME",
    help="Like --versions, for the bucket as it was then. ISO 8601; UTC by default.",
)
@click.option("--allow-missing", is_flag=True, help="Accept that versions which --as-of needs have expired.")
@connection_options
def command(
    source: str | None,
    output: str | None,
    check: str | None,
    versions: bool,
    as_of: str | None,
    allow_missing: bool,
    connection: Connection,
) -> None:
    """Write the keys, sizes, ETags and times of everything below SOURCE to an index.

    A mount made from an index sends no LIST and no HEAD, and gives exactly those versions or an error.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that temporary files are removed.
    moment = None if as_of is None else OPTIONS["as_of"].parse(as_of, "--as-of")
    with_ids = versions or moment is not None
    if source and output and not check:
        written = write_index(
            parse_source(source),
            output,
            connection,
            _progress_bar,
            say,
            with_ids=with_ids,
            as_of=moment,
            allow_missing=allow_missing,
        )
        click.echo(
            printable(f"Wrote {written.name}: {_objects(written.objects)}, {format_size(written.size)}.")
        )
    elif check and not (source or output or with_ids):
        _check(check, connection, allow_missing)
    else:
        raise click.UsageError("Give SOURCE with -o, or --check alone.")


def _check(location: str, connection: Connection, allow_missing: bool) -> None:
    counts: Counter[str] = Counter()
    with compare_index(location, connection, _progress_bar) as (source, has_ids, lost, listed, changes):
        for change, key in changes:
            counts[change] += 1
            click.echo(f"{change:<8} {printable(key[len(source.prefix) :])}")
    if lost and not allow_missing:
        raise NotFound(
            f"The index lacks {_objects(lost)} whose versions had expired when it was written. "
            "To accept that, give --allow-missing."
        )
    if not counts:
        verdict = (
            "still has every version that the index names"
            if has_ids
            else f"matches the index: {_objects(listed)}"
        )
        click.echo(printable(f"{source} {verdict}."))
        return
    if has_ids:
        click.echo(f"{counts['expired']:,} expired. {EXPIRY_CURE}")
    else:
        click.echo(
            ", ".join(f"{counts[change]:,} {change}" for change in ("added", "changed", "removed")) + "."
        )
    raise SystemExit(1)


def _objects(count: int) -> str:
    return f"{count:,} object{'s' * (count != 1)}"


@contextmanager
def _progress_bar(source: Source) -> Iterator[Callable[[int, int], None]]:
    console = Console(stderr=True)
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.completed:,.0f} objects, {task.fields[size]}"),
        bars.TimeElapsedColumn(),
        console=console,
        disable=not console.is_terminal,
        transient=True,
    ) as bar:
        task = bar.add_task(printable(str(source)), total=None, size="")
        yield lambda count, size: bar.update(task, completed=count, size=format_size(size))
