"""What `mount` and `run` share: the mounts that a command line asks for, and reports on them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from s3mountfs.config import Settings
from s3mountfs.errors import printable

config_option = click.option(
    "--config",
    "-c",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Take the mounts from a YAML file.",
)


def requested_mounts(
    source: str | None, mountpoint: str | None, config: Path | None, options: Mapping[str, Any]
) -> list[Settings]:
    if config is not None and source is None:
        from s3mountfs.config.file import ConfigFile

        return ConfigFile(config).settings(options)
    if config is not None or source is None or mountpoint is None:
        raise click.UsageError("Give either SOURCE and MOUNTPOINT, or --config FILE.")
    return [Settings.resolve(source, mountpoint, options)]


def say(line: str) -> None:
    """On stderr, so that the output of `run` is its command's alone."""
    click.echo(printable(line), err=True)
