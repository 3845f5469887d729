"""`s3mountfs csi` and `s3mountfs csi mounter`."""

import os
import socket
from pathlib import Path

import click

from s3mountfs import logs
from s3mountfs.errors import ConfigError, S3MountError

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.group("csi", invoke_without_command=True)
@click.option("--node-name", default=socket.gethostname, metavar="NAME", help="Default: the host's name.")
@click.option("--kubelet-dir", type=_FOLDER, default="/var/lib/kubelet", show_default=True)
@click.option(
    "--state-dir",
    type=_FOLDER,
    default="/run/s3mountfs",
    show_default=True,
    help="Shared with the mounter. It holds credentials, so it belongs in memory.",
)
@click.option(
    "--node-credentials-for",
    multiple=True,
    metavar="NAMESPACE",
    help="Let this namespace's volumes use the mounter's own credentials. Repeatable.",
)
@click.pass_context
def command(
    context: click.Context,
    node_name: str,
    kubelet_dir: Path,
    state_dir: Path,
    node_credentials_for: tuple[str, ...],
) -> None:
    """Be the CSI driver of a Kubernetes node. configs/kubernetes.yaml runs it on each."""
    context.obj = state_dir
    if context.invoked_subcommand:
        return
    try:
        from s3mountfs.csi.driver import Driver
    except ModuleNotFoundError as error:
        raise ConfigError(f"The driver needs {error.name}. Install s3mountfs with the extra [csi].") from None
    _prepare(state_dir)
    Driver(node_name, kubelet_dir, state_dir, node_credentials_for).serve()
    os._exit(0)


@command.command()
@click.pass_obj
def mounter(state_dir: Path) -> None:
    """Run the mounts that the driver asks for."""
    from s3mountfs.csi.mounter import serve

    _prepare(state_dir)
    serve(state_dir)


def _prepare(state_dir: Path) -> None:
    logs.start_logging(None, debug=False)
    try:
        state_dir.mkdir(exist_ok=True)
        state_dir.chmod(0o700)  # The mounts below it are open to all users.
    except OSError as error:
        raise S3MountError(f"Cannot use {state_dir}: {error.strerror}. Run this as root.") from None
