"""One upload, from its first request to the refresh of the mounts."""

import encodings.idna  # noqa: F401 - The first connection would import it, on a thread that a fork may cut off.
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich import progress as bars
from rich.console import Console

from s3mountfs.checkpoints.mounts import refresh_mounts_showing
from s3mountfs.checkpoints.upload.files import LocalFile, LocalFolder
from s3mountfs.checkpoints.upload.folder import FolderUpload
from s3mountfs.checkpoints.upload.origin import Origin
from s3mountfs.checkpoints.upload.retention import Retention, series_folder
from s3mountfs.checkpoints.upload.single import upload_single
from s3mountfs.checkpoints.upload.transfer import Sent, Uploader
from s3mountfs.errors import ConfigError, printable
from s3mountfs.model import ObjectRef
from s3mountfs.store.connection import Connection


@dataclass(frozen=True)
class Job:
    local: LocalFile | LocalFolder
    ref: ObjectRef
    """The object, or the folder without a last slash."""
    connection: Connection
    origin: Origin
    overwrite: bool
    keep: int | None
    shows_progress: bool

    def __post_init__(self) -> None:
        if self.keep is not None:
            if type(self.keep) is not int or self.keep < 1:
                raise ConfigError(f"--keep should be a whole number from 1, not {self.keep!r}.")
            series_folder(self.ref.key)

    def run(self, stop: threading.Event | None = None) -> str:
        """Gives the URI, which for a folder has a last slash."""
        local, (bucket, key) = self.local, self.ref
        with self._progress_bar() as sent, Uploader(self.connection, bucket, stop) as uploader:
            if isinstance(local, LocalFile):
                upload_single(uploader, local, key, sent, self.overwrite)
                is_complete = True
            else:
                is_complete = FolderUpload(uploader, local, key, self.origin, self.overwrite, sent).run()
            if is_complete and self.keep:
                Retention(uploader, key).keep(self.keep)
        refresh_mounts_showing(uploader.requests.endpoint, bucket, series_folder(key) if self.keep else key)
        return uploader.uri(f"{key}/" if key and isinstance(local, LocalFolder) else key)

    @contextmanager
    def _progress_bar(self) -> Iterator[Sent]:
        if not self.shows_progress or not (console := Console(stderr=True)).is_terminal:
            yield lambda count: None
            return
        if isinstance(self.local, LocalFile):
            title, total = os.path.basename(self.local.path), self.local.size
        else:
            files = self.local.files.values()
            title, total = f"{len(files)} file{'s' * (len(files) > 1)}", sum(file.size for file in files)
        with bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.DownloadColumn(binary_units=True),
            bars.TransferSpeedColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(printable(title), total=total)
            yield lambda count: bar.advance(task, count)
