"""Mounts each sample dataset with the real commands, reads it, and tells the user what it does."""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click

from s3mountfs.client.lease import unmount_and_wait
from s3mountfs.config.values import format_size
from s3mountfs.demo import server
from s3mountfs.errors import S3MountError
from s3mountfs.host import checks

BUCKET = "demo"
_CONNECTION_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def run(keep: bool) -> None:
    if not all(map(importlib.util.find_spec, ("moto", "flask", "PIL"))):
        raise S3MountError("The demo needs moto and Pillow: pip install 's3mountfs[demo]'")
    checks.check_device()
    checks.check_privileges()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up, as after Ctrl-C.
    folder = Path(tempfile.mkdtemp(prefix="s3mountfs-demo-")).resolve()
    _set_aside_the_users_settings(folder)
    kept = False
    with server.serving(folder) as url:
        os.environ["AWS_ENDPOINT_URL"] = url
        try:
            _tour(Demo(folder, _fill_bucket(url)))
            kept = keep
        finally:
            for mount in [] if kept else server.mounts_in(folder):
                unmount_and_wait(mount, lazy=True)
    _say_what_next(folder, kept)


@dataclass
class Demo:
    folder: Path
    objects: dict[str, bytes]
    """What each path below the folder should hold."""

    def mount(self, prefix: str, *flags: str) -> Path:
        mountpoint = self.folder / prefix
        mountpoint.mkdir()
        self.run("mount", f"s3://{BUCKET}/{prefix}", str(mountpoint), *flags)
        return mountpoint

    def run(self, *arguments: str) -> None:
        click.secho(f"$ s3mountfs {shlex.join(arguments)}", fg="cyan")
        if status := subprocess.call([sys.executable, "-m", "s3mountfs", *arguments]):
            sys.exit(status)  # The command has said why.

    def load(
        self, loader: Callable[[Path, Callable[[Path], bytes]], str], root: Path, verb: str = "Read"
    ) -> None:
        began = time.monotonic()
        found = loader(root, self._read)
        click.echo(f"{click.style(verb, fg='green')} {found} ({time.monotonic() - began:.2f} s).")

    def _read(self, path: Path) -> bytes:
        content = path.read_bytes()
        if content != self.objects[str(path.relative_to(self.folder))]:
            raise S3MountError(f"{path} differs from what was uploaded. This is a bug: please report it.")
        return content


def _tour(demo: Demo) -> None:
    from s3mountfs.demo import loaders

    _heading("Class folders and tar shards")
    shapes = demo.mount("shapes")
    demo.load(loaders.class_folders, shapes)
    demo.load(loaders.class_folders, shapes, verb="Read again, from the cache,")
    demo.load(loaders.tar_shards, shapes)
    demo.run("stats", str(shapes))

    _heading("An imaginaire dataset, listed from its all_filenames.json")
    names = f"s3://{BUCKET}/videos/all_filenames.json"
    demo.load(loaders.paired_frames, demo.mount("videos", "--manifest", names))

    _heading("A JSON Lines dataset, listed from its rows")
    manifest = ("--manifest", f"s3://{BUCKET}/captions/train.jsonl", "--manifest-key", "image")
    demo.load(loaders.captioned_rows, demo.mount("captions", *manifest))

    _heading("A flat folder and its list of labels, shown as class folders")
    manifest = ("--manifest", f"s3://{BUCKET}/flat/val.txt", "--manifest-key", "1")
    labelled = demo.mount("flat", *manifest, "--manifest-label", "2")
    for line in demo.objects["flat/val.txt"].decode().splitlines():
        name, label = line.split()
        demo.objects[f"flat/{label}/{Path(name).name}"] = demo.objects[f"flat/{name}"]
    demo.load(loaders.label_folders, labelled)

    click.secho("\nEvery file was the same as the object that was uploaded.", fg="green")


def _set_aside_the_users_settings(folder: Path) -> None:
    for name in list(os.environ):
        if name.startswith(("AWS_", "S3MOUNTFS_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="demo",
        AWS_SECRET_ACCESS_KEY="demo",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        S3MOUNTFS_CACHE_DIR=str(folder / "cache"),
        XDG_STATE_HOME=str(folder / "logs"),
        TMPDIR=str(folder),
    )


def _fill_bucket(url: str) -> dict[str, bytes]:
    import boto3

    from s3mountfs.demo import datasets

    click.echo(f"Started an S3 server (moto) at {url}.")
    objects = datasets.generate()
    client = boto3.client("s3", endpoint_url=url)
    client.create_bucket(Bucket=BUCKET)
    for key, content in objects.items():
        client.put_object(Bucket=BUCKET, Key=key, Body=content)
    size = format_size(sum(map(len, objects.values())))
    click.echo(f"Uploaded {len(objects)} generated objects ({size}) to s3://{BUCKET}.")
    return objects


def _say_what_next(folder: Path, kept: bool) -> None:
    if kept:
        _heading("Still mounted")
        click.echo(
            f"Look around in {folder}. To try other commands on s3://{BUCKET}, use another shell with:"
        )
        click.echo("  export " + " ".join(f"{name}={os.environ[name]}" for name in _CONNECTION_VARIABLES))
        click.echo("The server stops and the folder goes after:")
        mountpoints = [mount.mountpoint for mount in server.mounts_in(folder)]
        click.echo(f"  {shlex.join([_program(), 'unmount', *mountpoints])}")
    else:
        click.echo("Unmounted and cleaned up. With --keep, the demo stays mounted. For a bucket of your own:")
        click.echo(f"  {shlex.quote(_program())} mount s3://bucket/prefix /mnt/data")


def _program() -> str:
    """The command as the user can type it: after `make demo`, it is not on PATH."""
    return "s3mountfs" if shutil.which("s3mountfs") else str(Path(sys.executable).with_name("s3mountfs"))


def _heading(title: str) -> None:
    click.secho(f"\n{title}", bold=True)
