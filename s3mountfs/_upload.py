"""The public `upload()`. Heavy imports wait for the first call, to keep `import s3mountfs` light."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from s3mountfs.errors import ConfigError, printable

if TYPE_CHECKING:
    from s3mountfs.store.connection import Connection


def upload(
    file: str | os.PathLike[str], destination: str, *, progress: bool = True, **options: object
) -> str:
    """Copy a local file to an s3:// or gs:// URI, and return the object's URI.

        s3mountfs.upload("step-1000.pt", "s3://bucket/run7/", profile="checkpoints")

    A destination that ends in a slash is a folder, and the file keeps its name. `options` are the
    connection flags with underscores. The progress bar shows only if standard error is a terminal.
    A failure raises an S3MountError, and leaves no partial object.
    """
    from s3mountfs.config.settings import CONNECTION_OPTIONS, from_keywords, resolve_connection

    connection = resolve_connection(from_keywords(options, CONNECTION_OPTIONS))
    return upload_with(connection, os.fspath(file), destination, progress)


def upload_with(connection: Connection, path: str, destination: str, progress: bool) -> str:
    from rich import progress as bars
    from rich.console import Console

    from s3mountfs.config import parse_object_uri
    from s3mountfs.store.upload import LocalFile, upload_file

    if path.lower().startswith(("s3://", "gs://")):
        raise ConfigError(f"{path!r} is not a local file. To download, mount its folder and use cp.")
    file, name = LocalFile(path), os.path.basename(path)
    if "://" in destination and (destination.endswith("/") or destination.count("/") == 2):
        destination = f"{destination.removesuffix('/')}/{name}"
    scheme, ref = parse_object_uri(destination)
    console = Console(stderr=True)
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(binary_units=True),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not (progress and console.is_terminal),
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(name), total=file.size)
        upload_file(replace(connection, scheme=scheme), file, ref, lambda count: bar.advance(task, count))
    return f"{scheme}://{ref.bucket}/{ref.key}"
