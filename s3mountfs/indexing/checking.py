"""Compares an index with its bucket."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from s3mountfs.cache.blocking import UncachedReader
from s3mountfs.config import parse_object_uri
from s3mountfs.indexing.listing import Progress, list_into
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.locator import FileLocator, StoreLocator
from s3mountfs.manifests.formats import index
from s3mountfs.manifests.listing.history import every_version
from s3mountfs.manifests.listing.parallel import list_all
from s3mountfs.manifests.listing.snapshot import Change, scratch_snapshot
from s3mountfs.model import Source
from s3mountfs.store.connection import Connection
from s3mountfs.store.store import open_store


class Comparison(NamedTuple):
    source: Source
    has_ids: bool
    """An index with version ids outlasts overwrites, so its only change is "expired"."""
    lost: int
    """As in `Index`."""
    listed: int
    changes: Iterable[tuple[Change, str]]
    """With their keys, in order. A stream, which lasts as long as the `with` block."""


@contextmanager
def compare_index(location: str, connection: Connection, progress: Progress) -> Iterator[Comparison]:
    with scratch_snapshot() as snapshot:
        with _fetched(location, connection) as document, document.locating_errors():
            source, has_ids, lost, objects = index.parse(document)
            snapshot.add_indexed(objects)
        if has_ids:
            listed, _ = list_into(snapshot, source, connection, every_version, progress)
        else:
            itself = document.stored and document.stored.ref
            listed, _ = list_into(snapshot, source, connection, list_all, progress, leaving_out=itself)
        yield Comparison(
            source, has_ids, lost, listed, snapshot.expired() if has_ids else snapshot.differences()
        )


@contextmanager
def _fetched(location: str, connection: Connection) -> Iterator[Document]:
    if "://" not in location:
        yield FileLocator().get(location)
        return
    scheme, ref = parse_object_uri(location)
    with open_store(connection, Source(scheme, ref.bucket, "")) as store:
        store.check_without_list("")
        yield StoreLocator(store, UncachedReader(store)).get(location)
