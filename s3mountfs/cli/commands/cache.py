"""`s3mountfs cache info` and `s3mountfs cache clear`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from s3mountfs.cache.disk import directory
from s3mountfs.cli.options import cache_dir_option
from s3mountfs.cli.output import console, show, table, text
from s3mountfs.config.values import format_size
from s3mountfs.errors import ConfigError, S3MountError, printable


@click.group("cache")
def command() -> None:
    """Show or clear the disk cache."""


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON with stable keys.")
@cache_dir_option
def info(cache_dir: Path, as_json: bool) -> None:
    """Show what the cache holds."""
    with _explained("read", cache_dir):
        parts = {
            "chunks": directory.chunk_files(cache_dir),
            **{name: directory.side_files(cache_dir, (name,)) for name in directory.SIDE_FOLDERS},
        }
        sizes = {name: directory.size_of(files) for name, files in parts.items()}
        counts = {name: len(files) for name, files in parts.items()}
        counts["chunks"] = directory.count_chunks(cache_dir)
        free, default_limit = directory.free_space(cache_dir), directory.default_limit(cache_dir)
    if as_json:
        report = {
            "directory": str(cache_dir),
            "format": directory.FORMAT,
            "bytes": sum(sizes.values()),
            **{name: {"count": counts[name], "bytes": sizes[name]} for name in parts},
            "free_bytes": free,
            "default_limit": default_limit,
        }
        click.echo(json.dumps(report, indent=2))
        return
    rows = table("", "")
    rows.add_row("Directory", text(cache_dir))
    rows.add_row("Size", text(format_size(sum(sizes.values())), "bold"))
    for name, label in (("chunks", "Chunks"), ("manifests", "Manifests"), ("archives", "Archive indexes")):
        rows.add_row(f"  {label}", f"{counts[name]:,} ({format_size(sizes[name])})")
    rows.add_row("Free on disk", format_size(free))
    rows.add_row("Default limit", format_size(default_limit))
    show(console(), rows)


@command.command()
@cache_dir_option
def clear(cache_dir: Path) -> None:
    """Delete everything that is cached.

    Running mounts carry on, and fetch again what they need. Other files in the directory are left alone.
    """
    with _explained("clear", cache_dir):
        freed = directory.clear(cache_dir)
    where = printable(str(cache_dir))
    click.echo(f"Freed {format_size(freed)} in {where}." if freed else f"Nothing is cached in {where}.")


@contextmanager
def _explained(verb: str, cache_dir: Path) -> Iterator[None]:
    where = printable(str(cache_dir))
    try:
        if cache_dir.exists() and not cache_dir.is_dir():
            raise ConfigError(f"{where} is not a directory. Check --cache-dir.")
        yield
    except PermissionError:
        raise S3MountError(
            f"Cannot {verb} the cache in {where}: permission denied. Run as its owner."
        ) from None
    except OSError as error:
        raise S3MountError(f"Cannot {verb} the cache in {where}: {error.strerror or error}.") from None
