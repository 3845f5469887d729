"""The catalog of a bucket as it was at one time.

All versions are listed before the mount starts. A folder existed only if some key below it did, and nothing
short of listing them can tell.
"""

from contextlib import closing
from pathlib import Path

from s3mountfs.errors import printable
from s3mountfs.manifests.catalog.builder import Builder, Notify
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.listing.history import History
from s3mountfs.manifests.listing.snapshot import scratch_snapshot
from s3mountfs.manifests.loading import reopen_catalog, write_catalog
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import PathMapper
from s3mountfs.manifests.rows.context import Context


def catalog_as_of(history: History, only: str | None, kept: int | None, notify: Notify) -> Catalog:
    """Of all below the source, or `only` one name in it. `kept` is an earlier server's catalog."""
    source = history.source
    if kept is not None and (catalog := reopen_catalog(kept, source)):
        return catalog
    context = Context(ManifestOptions(), PathMapper(source), FileLocator())

    def write(path: Path) -> None:
        with closing(Builder(path, source)) as builder:
            for key, version in snapshot.objects():
                builder.add_row(context.listed(key, source.bucket, key, version))
            files = builder.sort(notify).files
            builder.finish(is_pinned=True)
        summary = f"Showing {history}: {files:,} file{'s' * (files != 1)}."
        for line in [] if only else [summary, *context.remarks()]:
            notify(printable(line))

    with scratch_snapshot() as snapshot:  # It sorts them, and look-ahead follows that order.
        batches = [history.of_key(source.prefix + only)] if only else history.list_all(notify, snapshot.clear)
        for batch in batches:
            snapshot.add(batch)
        return Catalog(write_catalog(write, None), source)
