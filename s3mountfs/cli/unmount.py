"""`s3mountfs unmount`."""

from pathlib import Path

import click

from s3mountfs import control
from s3mountfs.cli.options import complete_mountpoint
from s3mountfs.cli.targets import config_option, say
from s3mountfs.daemon.lease import unmount_and_wait
from s3mountfs.errors import MountError, printable


@click.command(
    "unmount",
    epilog="""\b
Examples:
  s3mountfs unmount /mnt/data
  s3mountfs unmount --config mounts.yaml
""",
)
@click.argument("mountpoint", required=False, shell_complete=complete_mountpoint)
@config_option
@click.option(
    "--lazy", "-l", is_flag=True, help="Detach a busy mount. Open files work until they are closed."
)
def command(mountpoint: str | None, config: Path | None, lazy: bool) -> None:
    """Remove the mount on MOUNTPOINT, live or dead."""
    if config is not None and mountpoint is None:
        _unmount_all(config, lazy)
    elif config is None and mountpoint:
        _unmount(mountpoint, lazy)
    else:
        raise click.UsageError("Give either MOUNTPOINT or --config FILE.")


def _unmount(folder: str | Path, lazy: bool) -> None:
    mount, _ = control.require_mount(folder)
    if mount.mountpoint != control.real_path(folder):
        raise MountError(f"{folder} lies inside a mount. Name its mountpoint, {mount.mountpoint}.")
    unmount_and_wait(mount, lazy=lazy)
    click.echo(printable(f"Unmounted {mount.mountpoint}"))


def _unmount_all(config: Path, lazy: bool) -> None:
    from s3mountfs.config.file import ConfigFile

    failures = []
    for folder in ConfigFile(config).mountpoints().values():
        try:
            if control.find_mount(folder):
                _unmount(folder, lazy)
            else:
                say(f"{folder} is not mounted.")
        except MountError as error:
            failures.append(str(error))
    if failures:
        raise MountError("\n".join(failures))
