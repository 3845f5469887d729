"""`s3mountfs cache info` and `s3mountfs cache clear`."""

import json
from pathlib import Path

import click

from s3mountfs.cache.disk import usage
from s3mountfs.cache.shared.entries import FORMAT as SHARED_FORMAT
from s3mountfs.cache.shared.location import Location
from s3mountfs.cli.options import GroupedCommand, cache_dir_option, shared_cache_options
from s3mountfs.cli.output import console, show, table, text
from s3mountfs.config.settings import resolve_shared_location
from s3mountfs.config.values import format_size
from s3mountfs.errors import printable


@click.group("cache")
def command() -> None:
    """Show or clear the disk cache, or a shared cache."""


@command.command(cls=GroupedCommand)
@click.option("--json", "as_json", is_flag=True, help="Print JSON with stable keys.")
@cache_dir_option
@shared_cache_options
def info(cache_dir: Path, as_json: bool, shared: dict[str, object]) -> None:
    """Show what the disk cache holds or, with --shared-cache, what that does."""
    if location := _named_location(shared):
        _show_shared(location, as_json)
        return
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


@command.command(cls=GroupedCommand)
@cache_dir_option
@shared_cache_options
def clear(cache_dir: Path, shared: dict[str, object]) -> None:
    """Delete everything in the disk cache or, with --shared-cache, in that.

    Running mounts carry on, and fetch again what they need. Other files and objects are left alone.
    """
    if location := _named_location(shared):
        from s3mountfs.cache.shared import contents

        freed = contents.clear(location).bytes
    else:
        freed = usage.clear(cache_dir)
    where = printable(str(location or cache_dir))
    click.echo(f"Freed {format_size(freed)} in {where}." if freed else f"Nothing is cached in {where}.")


def _named_location(flags: dict[str, object]) -> Location | None:
    """Only the flag counts. A variable that is set for mounts must not have one node clear it for all."""
    return resolve_shared_location({"shared_cache": None, **flags}) if flags else None


def _show_shared(location: Location, as_json: bool) -> None:
    from s3mountfs.cache.shared import contents

    found = contents.measure(location)
    if as_json:
        report = {"location": str(location), "format": SHARED_FORMAT, **found._asdict()}
        click.echo(json.dumps(report, indent=2))
        return
    rows = table("", "")
    rows.add_row("Shared cache", text(location))
    rows.add_row("Size", text(format_size(found.bytes), "bold"))
    rows.add_row("Entries", f"{found.entries:,}")
    show(console(), rows)
