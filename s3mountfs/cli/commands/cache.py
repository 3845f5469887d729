"""`s3mountfs cache info` and `s3mountfs cache clear`."""

import json
from pathlib import Path

import click

from s3mountfs.cache.disk import usage
from s3mountfs.cli.options import cache_dir_option
from s3mountfs.cli.output import console, show, table, text
from s3mountfs.config.values import format_size
from s3mountfs.errors import printable


@click.group("cache")
def command() -> None:
    """Show or clear the disk cache."""


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON with stable keys.")
@cache_dir_option
def info(cache_dir: Path, as_json: bool) -> None:
    """Show what the cache holds."""
    report = usage.report(cache_dir)
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return
    rows = table("", "")
    rows.add_row("Directory", text(cache_dir))
    rows.add_row("Size", text(format_size(report["bytes"]), "bold"))
    for name, label in (("chunks", "Chunks"), ("manifests", "Manifests"), ("archives", "Archive indexes")):
        rows.add_row(f"  {label}", f"{report[name]['count']:,} ({format_size(report[name]['bytes'])})")
    rows.add_row("Free on disk", format_size(report["free_bytes"]))
    rows.add_row("Default limit", format_size(report["default_limit"]))
    show(console(), rows)


@command.command()
@cache_dir_option
def clear(cache_dir: Path) -> None:
    """Delete everything that is cached.

    Running mounts carry on, and fetch again what they need. Other files in the directory are left alone.
    """
    freed = usage.clear(cache_dir)
    where = printable(str(cache_dir))
    click.echo(f"Freed {format_size(freed)} in {where}." if freed else f"Nothing is cached in {where}.")
