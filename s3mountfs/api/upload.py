"""The public `upload()` and `upload_async()`. Heavy imports wait, to keep `import s3mountfs` light."""

from __future__ import annotations

import concurrent.futures.thread  # boto3 needs it, and it cannot be imported once the interpreter exits.
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from s3mountfs.errors import ConfigError
from s3mountfs.model import split

if TYPE_CHECKING:
    from s3mountfs.store.connection import Connection

OnePath = str | os.PathLike[str]
_IMPORTED_BY = os.getpid()


def upload(
    file: OnePath | Iterable[OnePath],
    destination: str,
    *,
    part: tuple[int, int] | None = None,
    attempt: str | int | None = None,
    overwrite: bool = False,
    keep: int | None = None,
    progress: bool = True,
    **options: object,
) -> str:
    """Copy a file, a folder's contents or a list of files to an s3:// or gs:// URI, and return the URI.

        s3mountfs.upload("step-1000.pt", "s3://bucket/run7/", profile="checkpoints")
        s3mountfs.upload("out/step-1000", "s3://bucket/run7/step-1000", part=(node, nodes), keep=3)

    One file keeps its name if the destination ends in a slash. For a folder, a list or a `part`, the
    destination is always a folder: files that are there already are skipped, and a marker for
    `latest_checkpoint` goes last. This user's mounts show the result at once.

    With `part=(i, n)`, the checkpoint is complete once parts 0 to n - 1 of one attempt are there. `attempt`
    names that where the times cannot prove it. Only `overwrite` lets an upload change a complete checkpoint.
    `keep` deletes the older ones of the series but for that many, once this one is complete.

    `options` are the connection flags with underscores. The progress bar shows only if standard error
    is a terminal. A failure raises an S3MountError, and leaves no partial object.
    """
    from s3mountfs.checkpoints.upload import background

    job = Upload(file, destination, connection_of(options), progress, part, attempt, overwrite, keep)
    background.wait_for(job.uri)
    return job.run()


def upload_async(
    file: OnePath | Iterable[OnePath],
    destination: str,
    *,
    part: tuple[int, int] | None = None,
    attempt: str | int | None = None,
    overwrite: bool = False,
    keep: int | None = None,
    progress: bool = False,
    **options: object,
) -> concurrent.futures.Future[str]:
    """Like `upload`, in the background. The files must stay as they are until the future is done.

    Bad arguments raise at once. Uploads run in the order of the calls, and the interpreter waits for them
    at exit. A failure is logged, and makes the exit status 1 unless `result()` or `exception()` gave it
    to the program. The worker of a process pool cannot wait at exit, so there this is like `upload`.
    """
    from s3mountfs.checkpoints.upload import background

    job = Upload(file, destination, connection_of(options), progress, part, attempt, overwrite, keep)
    return background.start(job.uri, job.run, is_forked=os.getpid() != _IMPORTED_BY)


class Upload:
    """Checks its arguments and notes the state of the files. `run` makes the first request."""

    def __init__(
        self,
        source: OnePath | Iterable[OnePath],
        destination: str,
        connection: Connection,
        progress: bool,
        part: tuple[int, int] | None,
        attempt: str | int | None,
        overwrite: bool,
        keep: int | None,
    ) -> None:
        # All that `run` needs is imported here: a fork during another thread's import would inherit its lock.
        from s3mountfs.checkpoints.records import RECORDS
        from s3mountfs.checkpoints.upload.files import LocalFile, LocalFolder
        from s3mountfs.checkpoints.upload.job import Job
        from s3mountfs.checkpoints.upload.origin import Origin
        from s3mountfs.config import parse_object_uri

        origin = Origin.now(part, attempt)
        is_one = isinstance(source, str | bytes | os.PathLike)
        paths = _local_paths([source] if is_one else source)
        if not isinstance(destination, str):
            raise ConfigError("The destination should be text, such as 's3://BUCKET/KEY'.")
        destination = without_empty_parts(destination)
        is_folder = is_one and os.path.isdir(paths[0])
        local: LocalFile | LocalFolder
        if is_one and not is_folder and part is None:
            local = LocalFile(paths[0])
            if "://" in destination and (destination.endswith("/") or destination.count("/") == 2):
                destination = f"{destination.removesuffix('/')}/{os.path.basename(paths[0])}"
            scheme, ref = parse_object_uri(destination)
            self.uri = ref.uri(scheme)
        else:
            local = LocalFolder(paths, keep_names=not is_folder)
            folder = destination.rstrip("/")
            scheme, ref = parse_object_uri(f"{folder}/{RECORDS}" if "://" in folder else destination)
            self.uri = ref.uri(scheme).removesuffix(RECORDS)
            ref = ref._replace(key=split(ref.key)[0])
            for name in local.files:  # Each must make a valid key.
                parse_object_uri(f"{folder}/{name}")
        self.run = Job(local, ref, replace(connection, scheme=scheme), origin, overwrite, keep, progress).run


def without_empty_parts(uri: str) -> str:
    """Joining a URI that ends in a slash gives `//`, which is not meant as a folder without a name."""
    scheme, separator, rest = uri.partition("://")
    bucket, *parts = rest.split("/")
    if ".." in parts:
        raise ConfigError("A bucket has no '..'. Write the URI without it.")
    last = [""] if parts and parts[-1] in ("", ".") else []
    return scheme + separator + "/".join([bucket, *(part for part in parts if part not in ("", ".")), *last])


def connection_of(options: dict[str, object]) -> Connection:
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
