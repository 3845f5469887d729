"""`s3mountfs unmount`."""

import os
from pathlib import Path

import click

from s3mountfs import control
from s3mountfs.cli.base import Command
from s3mountfs.cli.options import complete_mountpoint
from s3mountfs.cli.targets import config_option, say
from s3mountfs.client.lease import unmount_and_wait
from s3mountfs.errors import MountError, printable


@click.command(
    "unmount",
    cls=Command,
    epilog="""\b
Examples:
  s3mountfs unmount /mnt/data
  s3mountfs unmount --config mounts.yaml
""",
)
@click.argument("mountpoints", nargs=-1, metavar="[MOUNTPOINT]...", shell_complete=complete_mountpoint)
@config_option
@click.option(
    "--lazy", "-l", is_flag=True, help="Detach a busy mount. Open files work until they are closed."
)
def command(mountpoints: tuple[str, ...], config: Path | None, lazy: bool) -> None:
    """Remove the mount on each MOUNTPOINT, live or dead."""
    # An empty name, as from an unset variable, would mean the working directory.
    if (config is None) == (not mountpoints) or "" in mountpoints:
        raise click.UsageError("Give either MOUNTPOINT or --config FILE.")
    folders = [control.real_path(folder) for folder in (_mounted_by(config) if config else mountpoints)]
    os.chdir("/")  # This process must not be what keeps a mount busy.
    failures = []
    for folder in dict.fromkeys(folders):
        try:
            _unmount(folder, lazy)
        except MountError as error:
            failures.append(str(error))
    if failures:
        raise MountError("\n".join(failures))


def _mounted_by(config: Path) -> list[str]:
    from s3mountfs.config.file import ConfigFile

    mounted = []
    for folder in ConfigFile(config).mountpoints().values():
        if control.find_mount(folder):
            mounted.append(str(folder))
        else:
            say(f"{folder} is not mounted.")
    return mounted


def _unmount(folder: str, lazy: bool) -> None:
    mount, _ = control.require_mount(folder)
    if mount.mountpoint != folder:
        raise MountError(f"{folder} lies inside a mount. Name its mountpoint, {mount.mountpoint}.")
    unmount_and_wait(mount, lazy=lazy)
    click.echo(printable(f"Unmounted {folder}"))
