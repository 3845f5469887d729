"""The catalog of a bucket as it was at one time.

All versions are listed before the mount starts. A folder existed only if some key below it did, and nothing
short of listing them can tell.
"""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path

from s3mountfs.errors import ManifestError, printable
from s3mountfs.manifests.catalog.blocks import BlockReader, BlockWriter, Damaged, write_blocks
from s3mountfs.manifests.catalog.builder import Builder
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.formats.index import Objects
from s3mountfs.manifests.listing.history import History
from s3mountfs.manifests.listing.snapshot import Snapshot
from s3mountfs.manifests.loading import reopen_catalog
from s3mountfs.manifests.paths import Named, PathMapper
from s3mountfs.model import Source
from s3mountfs.store.store import Store

Notify = Callable[[str], None]


def existed(store: Store, source: Source, key: str, moment: datetime) -> bool:
    return bool(History(store, source, moment).of_key(key))


def catalog_as_of(
    store: Store, source: Source, only: str | None, moment: datetime, kept: int | None, notify: Notify
) -> Catalog:
    """Of all below `source`, or `only` one name in it. `kept` is the file of an earlier server's catalog."""
    if kept is not None and (catalog := reopen_catalog(kept, source)):
        return catalog
    history = History(store, source, moment)
    try:
        with closing(Snapshot()) as snapshot:  # It sorts them, and look-ahead follows that order.
            key = source.prefix + (only or "")
            for batch in [history.of_key(key)] if only else history.list_all(notify, snapshot.clear):
                snapshot.add(batch)
            blocks = write_blocks(partial(_write, _showable(snapshot.objects(), source, notify), source))
    except ParseError as error:
        raise ManifestError(f"{source}: {error}") from None
    except (OSError, sqlite3.Error, Damaged) as error:
        raise ManifestError(
            f"Cannot write the list of versions: {error}. Point TMPDIR at a disk with room."
        ) from None
    catalog = Catalog(blocks, source, _refuse_to_rebuild)
    if not only:
        files = catalog.contents.files
        notify(printable(f"Showing {source} as of {moment.isoformat()}: {files:,} file{'s' * (files != 1)}."))
    return catalog


def _showable(objects: Objects, source: Source, notify: Notify) -> Iterable[Named]:
    mapper, left_out, example = PathMapper(source), 0, ""
    for key, version in objects:
        try:
            if named := mapper.of_listed_key(source.bucket, key, version, version.size):
                yield named
        except ParseError:
            left_out, example = left_out + 1, example or key
    if left_out:
        notify(f"Keys left out because they are not UTF-8: {left_out:,} (one is {quoted(example)}).")


def _write(files: Iterable[Named], source: Source, path: Path) -> None:
    with closing(BlockWriter(path)) as blocks, closing(Builder(blocks, source)) as builder:
        for named in files:
            builder.add_row((named,))
        blocks.finish({"contents": vars(builder.finish()), "is_pinned": True})


def _refuse_to_rebuild() -> BlockReader:
    raise ManifestError("The list of versions in the temporary folder is damaged. Mount again.")
