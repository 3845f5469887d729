"""`s3mountfs index`"""

import signal
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import click
from rich import progress as bars
from rich.console import Console

from s3mountfs.cache.blocking import UncachedReader
from s3mountfs.checkpoints.files import LocalFile
from s3mountfs.checkpoints.transfer import upload_file
from s3mountfs.cli.options import GroupedCommand, connection_options
from s3mountfs.config import OPTIONS, parse_object_uri, parse_source
from s3mountfs.config.values import format_size
from s3mountfs.errors import AccessDenied, ConfigError, ManifestError, NotFound, printable
from s3mountfs.indexing.snapshot import Snapshot, replacing
from s3mountfs.manifests.document import Document
from s3mountfs.manifests.formats import index
from s3mountfs.manifests.history import History, every_version
from s3mountfs.manifests.shelf import Shelf, StoreShelf
from s3mountfs.manifests.survey import Batch, survey
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, Source
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import EXPIRY_CURE
from s3mountfs.store.store import Store

Lister = Callable[[Store, Source, Callable[[], None]], Iterator[Batch]]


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
@connection_options
def command(
    source: str | None,
    output: str | None,
    check: str | None,
    versions: bool,
    as_of: str | None,
    connection: Connection,
) -> None:
    """Write the keys, sizes, ETags and times of everything below SOURCE to an index.

    A mount made from an index sends no LIST and no HEAD, and gives exactly those versions or an error.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that temporary files are removed.
    moment = None if as_of is None else OPTIONS["as_of"].parse(as_of, "--as-of")
    with_ids = versions or moment is not None
    try:
        with closing(Snapshot()) as snapshot:
            if source and output and not check:
                _write(snapshot, parse_source(source), output, connection, with_ids, moment)
            elif check and not (source or output or with_ids):
                _check(snapshot, check, connection)
            else:
                raise click.UsageError("Give SOURCE with -o, or --check alone.")
    except sqlite3.Error as error:
        raise ManifestError(f"Cannot sort the keys: {error}. Point TMPDIR at a disk with room.") from None


def _write(
    snapshot: Snapshot,
    source: Source,
    output: str,
    connection: Connection,
    with_ids: bool,
    moment: datetime | None,
) -> None:
    def pinned_objects(store: Store, source: Source, start_over: Callable[[], None]) -> Iterator[Batch]:
        return History(store, source, moment).survey(
            lambda warning: click.echo(warning, err=True), start_over
        )

    lister = pinned_objects if with_ids else survey
    with _destination(output, connection) as (path, ref, name):
        try:
            with replacing(path) as file:  # Opened first, so that a bad path does not cost a whole listing.
                count, size = _list_into(snapshot, source, connection, lister, leaving_out=ref)
                if not count:
                    raise NotFound(f"There are no objects below {source}. Check the prefix.")
                index.write(file, source, snapshot.objects(), with_ids=with_ids, as_of=moment)
        except OSError as error:
            raise ConfigError(f"Cannot write {name}: {error.strerror}.") from None
    click.echo(printable(f"Wrote {name}: {_objects(count)}, {format_size(size)}."))


@contextmanager
def _destination(output: str, connection: Connection) -> Iterator[tuple[Path, ObjectRef | None, str]]:
    """The local file to write, the object that it then becomes, and what to call the result."""
    if "://" not in output:
        path = Path(output).expanduser()
        path = path / index.DEFAULT_NAME if path.is_dir() or output.endswith("/") else path
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is not a regular file, so an index cannot take its place.")
        yield path, None, str(path)
        return
    if output.endswith("/") or output.count("/") == 2:
        output = f"{output.removesuffix('/')}/{index.DEFAULT_NAME}"
    scheme, ref = parse_object_uri(output)
    with tempfile.TemporaryDirectory(prefix="s3mountfs-") as folder:
        path = Path(folder, index.DEFAULT_NAME)
        yield path, ref, output
        upload_file(replace(connection, scheme=scheme), LocalFile(str(path)), ref, lambda count: None)


def _check(snapshot: Snapshot, location: str, connection: Connection) -> None:
    with _fetched(location, connection) as document, document.blamed():
        source, has_ids, objects = index.parse(document)
        snapshot.add_indexed(objects)
    if has_ids:
        _list_into(snapshot, source, connection, every_version, leaving_out=None)
        _report_expired(snapshot, source)
    else:
        itself = document.stored and document.stored.ref
        count, _ = _list_into(snapshot, source, connection, survey, leaving_out=itself)
        _report_differences(snapshot, source, count)


def _report_expired(snapshot: Snapshot, source: Source) -> None:
    count = 0
    for change, key in snapshot.expired():
        count += 1
        click.echo(f"{change:<8} {printable(key[len(source.prefix) :])}")
    if count:
        click.echo(f"{count:,} expired. {EXPIRY_CURE}")
        raise SystemExit(1)
    click.echo(printable(f"{source} still has every version that the index names."))


def _report_differences(snapshot: Snapshot, source: Source, count: int) -> None:
    changes: Counter[str] = Counter()
    for change, key in snapshot.differences():
        changes[change] += 1
        click.echo(f"{change:<8} {printable(key[len(source.prefix) :])}")
    if not changes:
        click.echo(printable(f"{source} matches the index: {_objects(count)}."))
        return
    click.echo(", ".join(f"{changes[change]:,} {change}" for change in ("added", "changed", "removed")) + ".")
    raise SystemExit(1)


@contextmanager
def _fetched(location: str, connection: Connection) -> Iterator[Document]:
    if "://" not in location:
        yield Shelf().get(location)
        return
    scheme, ref = parse_object_uri(location)
    with closing(Store(replace(connection, scheme=scheme), Metrics(), ref.bucket)) as store:
        store.check_without_list("")
        yield StoreShelf(store, UncachedReader(store)).get(location)


def _list_into(
    snapshot: Snapshot, source: Source, connection: Connection, lister: Lister, leaving_out: ObjectRef | None
) -> tuple[int, int]:
    """Returns the number of objects and their size. An index is never a part of what it describes."""
    indexes = {ObjectRef(source.bucket, source.prefix + index.DEFAULT_NAME), leaving_out}
    count = size = 0

    def start_over() -> None:
        nonlocal count, size
        count = size = 0
        snapshot.clear()

    with closing(Store(replace(connection, scheme=source.scheme), Metrics(), source.bucket)) as store:
        if not store.check(source.prefix) and lister is survey:
            raise AccessDenied(f"Listing {source} is denied. Use credentials that have s3:ListBucket.")
        with _progress_bar() as bar:
            task = bar.add_task(printable(str(source)), total=None, size="")
            for batch in lister(store, source, start_over):
                objects = [(key, version) for key, version in batch if (source.bucket, key) not in indexes]
                snapshot.add(objects)
                count += len(objects)
                size += sum(version.size for _, version in objects)
                bar.update(task, completed=count, size=format_size(size))
    return count, size


def _objects(count: int) -> str:
    return f"{count:,} object{'s' * (count != 1)}"


def _progress_bar() -> bars.Progress:
    console = Console(stderr=True)
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.completed:,.0f} objects, {task.fields[size]}"),
        bars.TimeElapsedColumn(),
        console=console,
        disable=not console.is_terminal,
        transient=True,
    )
