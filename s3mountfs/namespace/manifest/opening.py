"""Finds and loads a mount's manifests, tells the user about them, and chooses the view to show."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.errors import printable
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.manifests.documents.locator import StoreLocator
from s3mountfs.manifests.finding import find_manifests
from s3mountfs.manifests.loading import changed_input, load_catalog, reopen_catalog
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.parsing import NotAManifest, ParseJob
from s3mountfs.manifests.paths import OTHER_BUCKETS
from s3mountfs.model import ObjectRef, Source
from s3mountfs.namespace.archive.view import ArchiveNamespace
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.namespace.manifest.members import ArchiveMembers
from s3mountfs.namespace.manifest.pinned import PinnedNamespace
from s3mountfs.namespace.manifest.versions import ManifestVersions
from s3mountfs.namespace.manifest.view import ManifestNamespace
from s3mountfs.store.store import Store

_MOST_BESIDE = 1000
"""Objects below the source that can show beside those of a manifest that lie elsewhere."""


def open_manifest_view(
    options: ManifestOptions,
    source: Source,
    live: LiveNamespace,
    store: Store,
    cache: BlockingCache,
    *,
    state_dir: Path | None,
    mountpoint: Path,
    notify: Callable[[str], None],
    archives: ArchiveNamespace | None = None,
    catalog_file: int | None = None,
) -> Namespace:
    """Gives `live` where no manifest applies. Raises ManifestError for one that is broken.

    With `archives`, which is a view of `live`, manifests may name the members of archives.
    `catalog_file` is that of an earlier server of the same mount.
    """
    members, can_list = ArchiveMembers(source, archives) if archives else None, live.can_list

    def view_of(catalog: Catalog) -> ManifestNamespace | PinnedNamespace:
        if catalog.is_pinned:
            return PinnedNamespace(catalog)
        versions = ManifestVersions(source, live, store, cache)
        return ManifestNamespace(
            catalog, live, versions, store, source, members, is_labelled=bool(options.label)
        )

    if catalog_file is not None and (kept := reopen_catalog(catalog_file, source)):
        return view_of(kept)
    locator = StoreLocator(store, cache, members.has if members else None)
    job = ParseJob(
        find_manifests(options, source, locator, can_list=can_list), options, source, locator, str(mountpoint)
    )
    if not job.manifests:
        return live
    root = ObjectRef(source.bucket, source.prefix)
    if can_list and options == ManifestOptions(allow_missing=options.allow_missing):  # Nothing may be hidden.
        job = replace(job, beside=locator.listed(root, _MOST_BESIDE) or ())
        if len(job.beside) == _MOST_BESIDE:
            notify(printable(f"To show what {job.names()} names outside the source, give it to --manifest."))
            return live
    try:
        catalog, formats, remarks = load_catalog(job, store.cache_name, state_dir)
    except NotAManifest:
        notify(
            printable(f"{job.names()} has no field file_name. To use it, give --manifest and --manifest-key.")
        )
        return live

    # An index is a snapshot on purpose, and promises a mount that sends no LIST.
    if options.explicit and set(formats) != {"index"} and locator.listed(root, 1) is None:
        live.can_list = False
    for line in _description(job, catalog, formats, remarks):
        notify(printable(line))
    return view_of(catalog)


def changed_manifest(catalog: Catalog, store: Store, cache: BlockingCache) -> str | None:
    """One that has been rewritten or removed since. While the store is down, none counts as that."""
    return store.runtime.renewals.renew(
        lambda: changed_input(catalog.inputs, StoreLocator(store, cache)), None
    )


def _description(job: ParseJob, catalog: Catalog, formats: list[str], remarks: list[str]) -> list[str]:
    files, outside = catalog.contents.files, catalog.contents.outside
    lines = [
        f"Using the manifest{'s' * (len(job.manifests) > 1)} {job.names(formats)}: "
        f"{files:,} file{'s' * (files != 1)}. --manifest off shows the live bucket.",
        *remarks,
    ]
    if outside:
        lines.append(f"Files outside the source, which show as {OTHER_BUCKETS}/BUCKET/KEY: {outside:,}.")
    return lines
