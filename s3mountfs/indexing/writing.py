"""Writes the index of a prefix, to a file or to a bucket."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from s3mountfs.checkpoints.upload.files import LocalFile
from s3mountfs.checkpoints.upload.transfer import Uploader
from s3mountfs.config import parse_object_uri
from s3mountfs.errors import ConfigError, NotFound
from s3mountfs.files import replacing
from s3mountfs.indexing.listing import Progress, list_into
from s3mountfs.manifests.formats import index
from s3mountfs.manifests.listing.history import History
from s3mountfs.manifests.listing.parallel import Batch, list_all
from s3mountfs.manifests.listing.snapshot import scratch_snapshot
from s3mountfs.model import ObjectRef, Source
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store


class Written(NamedTuple):
    name: str
    objects: int
    size: int
    """Of the objects, in bytes."""


def write_index(
    source: Source,
    output: str,
    connection: Connection,
    progress: Progress,
    warn: Callable[[str], None],
    *,
    with_ids: bool,
    as_of: datetime | None,
    allow_missing: bool,
) -> Written:
    lost: set[str] = set()

    def pinned_objects(store: Store, source: Source, start_over: Callable[[], None]) -> Iterator[Batch]:
        history = History(store, source, as_of, allow_missing)
        yield from history.list_all(warn, start_over)
        lost.update(history.lost)

    lister = pinned_objects if with_ids else list_all
    with scratch_snapshot() as snapshot, _destination(output, connection) as (path, ref, name):
        try:
            # Opened first, so that a bad path does not cost a whole listing.
            with replacing(path) as draft, draft.open("wb") as file:
                count, size = list_into(snapshot, source, connection, lister, progress, leaving_out=ref)
                if not count:
                    raise NotFound(f"There are no objects below {source}. Check the prefix.")
                index.write(file, source, snapshot.objects(), with_ids=with_ids, as_of=as_of, lost=len(lost))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise ConfigError(f"Cannot write {name}: {error.strerror}.") from None
    return Written(name, count, size)


@contextmanager
def _destination(output: str, connection: Connection) -> Iterator[tuple[Path, ObjectRef | None, str]]:
    """The local file to write, the object that it then becomes, and what to call the result."""
    if "://" not in output:
        path = Path(output).expanduser()
        path = path / index.DEFAULT_NAME if path.is_dir() or output.endswith("/") else path
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is not a regular file, so an index cannot take its place.")
        yield path, None, str(path)
        return
    if output.endswith("/") or output.count("/") == 2:
        output = f"{output.removesuffix('/')}/{index.DEFAULT_NAME}"
    scheme, ref = parse_object_uri(output)
    with tempfile.TemporaryDirectory(prefix="s3mountfs-") as folder:
        path = Path(folder, index.DEFAULT_NAME)
        yield path, ref, output
        with Uploader(replace(connection, scheme=scheme), ref.bucket) as uploader:
            uploader.send(LocalFile(str(path)), ref.key, lambda count: None)
