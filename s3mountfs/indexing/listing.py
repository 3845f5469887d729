"""Lists a bucket into a snapshot."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from s3mountfs.errors import AccessDenied
from s3mountfs.manifests.formats import index
from s3mountfs.manifests.listing.parallel import Batch, list_all
from s3mountfs.manifests.listing.snapshot import Snapshot
from s3mountfs.model import ObjectRef, Source
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import Store, open_store

Lister = Callable[[Store, Source, Callable[[], None]], Iterator[Batch]]
"""Like `list_all`."""
Progress = Callable[[Source], AbstractContextManager[Callable[[int, int], None]]]
"""Lasts as long as a listing, and is told the number and the size of the objects so far."""


def list_into(
    snapshot: Snapshot,
    source: Source,
    connection: Connection,
    lister: Lister,
    progress: Progress,
    leaving_out: ObjectRef | None = None,
) -> tuple[int, int]:
    """Returns the number of objects and their size. An index is never a part of what it describes."""
    indexes = {ObjectRef(source.bucket, source.prefix + index.DEFAULT_NAME), leaving_out}
    count = size = 0

    def start_over() -> None:
        nonlocal count, size
        count = size = 0
        snapshot.clear()

    with open_store(connection, source) as store:
        if not store.check(source.prefix) and lister is list_all:
            raise AccessDenied(f"Listing {source} is denied. Use credentials that have s3:ListBucket.")
        with progress(source) as report:
            for batch in lister(store, source, start_over):
                objects = [(key, version) for key, version in batch if (source.bucket, key) not in indexes]
                snapshot.add(objects)
                count += len(objects)
                size += sum(version.size for _, version in objects)
                report(count, size)
    return count, size
