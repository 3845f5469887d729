"""`s3mountfs mount`."""

from pathlib import Path
from typing import Any

import click

from s3mountfs.cli.options import GroupedCommand, mount_options
from s3mountfs.cli.targets import config_option, requested_mounts, say
from s3mountfs.config.fstab import parse_mount_options
from s3mountfs.errors import printable


@click.command(
    "mount",
    cls=GroupedCommand,
    epilog="""\b
Examples:
  s3mountfs mount s3://bucket/imagenet /mnt/data
  s3mountfs mount s3://bucket /mnt/data --endpoint-url http://127.0.0.1:9000
  s3mountfs mount s3://bucket/tars /mnt/data --archives --cache-dir /scratch/cache --cache-size 500G
  s3mountfs mount --config mounts.yaml

Every flag below --help is also a variable (S3MOUNTFS_CACHE_SIZE) and a YAML key (cache-size).
""",
)
@click.argument("source", required=False)
@click.argument("mountpoint", required=False, type=click.Path(readable=False))
@config_option
@click.option("--foreground", "-f", is_flag=True, help="Stay until unmounted, and log to stderr.")
@click.option(
    "-o", "fstab_options", multiple=True, metavar="KEY=VALUE,...", help="Options as fstab has them."
)
@mount_options
def command(
    source: str | None,
    mountpoint: str | None,
    config: Path | None,
    foreground: bool,
    fstab_options: tuple[str, ...],
    options: dict[str, Any],
) -> None:
    """Show SOURCE, such as s3://bucket/prefix, as the read-only folder MOUNTPOINT.

    The command returns once the mount answers, and leaves it running in the background.
    """
    from s3mountfs.client.foreground import serve_here, supervise
    from s3mountfs.client.launch import leases

    mounts = requested_mounts(source, mountpoint, config, parse_mount_options(fstab_options) | options)

    def report_all() -> None:
        for settings in mounts:
            click.echo(printable(f"Mounted {settings.source} on {settings.mountpoint}"))

    if foreground and len(mounts) == 1:
        serve_here(mounts[0], say, report_all)
    elif foreground:
        supervise(mounts, say, report_all)
    else:
        with leases(mounts, say) as held:
            for lease in held:
                lease.end_job(keep=True)
                if lease.joined:
                    say(f"{lease.mountpoint} was already mounted in the same way.")
        report_all()
