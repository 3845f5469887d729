"""The public `upload()` and `upload_async()`. Heavy imports wait, to keep `import s3mountfs` light."""

from __future__ import annotations

import concurrent.futures.thread  # boto3 needs it, and it cannot be imported once the interpreter exits.
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from s3mountfs.errors import ConfigError, printable

if TYPE_CHECKING:
    from threading import Event

    from s3mountfs.store.connection import Connection

OnePath = str | os.PathLike[str]


def upload(
    file: OnePath | Iterable[OnePath], destination: str, *, progress: bool = True, **options: object
) -> str:
    """Copy a file, a folder's contents or a list of files to an s3:// or gs:// URI, and return the URI.

        s3mountfs.upload("step-1000.pt", "s3://bucket/run7/", profile="checkpoints")
        s3mountfs.upload("out/step-1000", "s3://bucket/run7/step-1000")

    One file keeps its name if the destination ends in a slash. For a folder or a list, the destination
    is always a folder: files that are there already are skipped, and a marker for `latest_checkpoint`
    goes last. This user's mounts show the result at once.

    `options` are the connection flags with underscores. The progress bar shows only if standard error
    is a terminal. A failure raises an S3MountError, and leaves no partial object.
    """
    from s3mountfs.checkpoints.upload import background

    job = Upload(file, destination, _connection(options), progress)
    background.wait_for(job.uri)
    return job.run()


def upload_async(
    file: OnePath | Iterable[OnePath], destination: str, *, progress: bool = False, **options: object
) -> concurrent.futures.Future[str]:
    """Like `upload`, in the background. The files must stay as they are until the future is done.

    Bad arguments raise at once. Uploads run in the order of the calls, and the interpreter waits for them
    at exit. A failure is logged, and makes the exit status 1 unless `result()` or `exception()` gave it.
    """
    from s3mountfs.checkpoints.upload import background

    job = Upload(file, destination, _connection(options), progress)
    return background.start(job.uri, job.run)


class Upload:
    """Checks its arguments and notes the state of the files. `run` makes the first request."""

    def __init__(
        self, source: OnePath | Iterable[OnePath], destination: str, connection: Connection, progress: bool
    ) -> None:
        from s3mountfs.checkpoints.marker import MARKER_NAME
        from s3mountfs.checkpoints.upload.files import LocalFile, LocalFolder
        from s3mountfs.config import parse_object_uri

        is_one = isinstance(source, str | bytes | os.PathLike)
        paths = _local_paths([source] if is_one else source)
        if not isinstance(destination, str):
            raise ConfigError("The destination should be text, such as 's3://BUCKET/KEY'.")
        self._local: LocalFile | LocalFolder
        if is_one and not os.path.isdir(paths[0]):
            self._local, self._title = LocalFile(paths[0]), os.path.basename(paths[0])
            self._size = self._local.size
            if "://" in destination and (destination.endswith("/") or destination.count("/") == 2):
                destination = f"{destination.removesuffix('/')}/{self._title}"
            scheme, (self._bucket, self._key) = parse_object_uri(destination)
        else:
            self._local = LocalFolder(paths, keep_names=not is_one)
            files = self._local.files
            self._title = f"{len(files)} file{'s' if len(files) > 1 else ''}"
            self._size = sum(file.size for file in files.values())
            folder = destination.rstrip("/")
            scheme, (self._bucket, key) = parse_object_uri(
                f"{folder}/{MARKER_NAME}" if "://" in folder else destination
            )
            self._key = key.removesuffix(MARKER_NAME)
            for name in files:  # Each must make a valid key.
                parse_object_uri(f"{folder}/{name}")
        self.uri = f"{scheme}://{self._bucket}/{self._key}"
        self._connection = replace(connection, scheme=scheme)
        self._progress = progress

    def run(self, stop: Event | None = None) -> str:
        from s3mountfs.checkpoints.mounts import refresh_mounts_showing
        from s3mountfs.checkpoints.upload.files import LocalFile
        from s3mountfs.checkpoints.upload.folder import FolderUpload
        from s3mountfs.checkpoints.upload.transfer import Uploader

        with (
            _progress_bar(self._title, self._size, self._progress) as sent,
            Uploader(self._connection, self._bucket, stop) as uploader,
        ):
            if isinstance(self._local, LocalFile):
                uploader.send(self._local, self._key, sent)
            else:
                FolderUpload(uploader, self._local, self._key, sent).run()
        refresh_mounts_showing(self._bucket, self._key)
        return self.uri


def _connection(options: dict[str, object]) -> Connection:
    from s3mountfs.config.settings import CONNECTION_OPTIONS, from_keywords, resolve_connection

    return resolve_connection(from_keywords(options, CONNECTION_OPTIONS))


def _local_paths(given: object) -> list[str]:
    try:
        paths = [os.fsdecode(path) for path in given]  # type: ignore[attr-defined]
    except TypeError:
        raise ConfigError("What to upload should be a path or a list of paths. Save it first.") from None
    for path in paths:
        if path.lower().startswith(("s3://", "gs://")):
            raise ConfigError(f"{path!r} is not a local file. To download, mount its folder and use cp.")
    return paths


@contextmanager
def _progress_bar(title: str, total: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn(binary_units=True),
        bars.TransferSpeedColumn(),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not (wanted and console.is_terminal),
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(title), total=total)
        yield lambda count: bar.advance(task, count)
