"""Finds and loads a mount's manifests, tells the user about them, and chooses the view to show."""

from collections.abc import Callable
from pathlib import Path

from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.errors import printable
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.manifests.documents.locator import StoreLocator
from s3mountfs.manifests.finding import find_manifests
from s3mountfs.manifests.loading import load_catalog, reopen_catalog
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.parsing import NotAManifest, ParseJob, Summary, location_of
from s3mountfs.manifests.paths import OTHER_BUCKETS
from s3mountfs.model import Source
from s3mountfs.namespace.archive.view import ArchiveNamespace
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.namespace.manifest.members import ArchiveMembers
from s3mountfs.namespace.manifest.pinned import PinnedNamespace
from s3mountfs.namespace.manifest.versions import ManifestVersions
from s3mountfs.namespace.manifest.view import ManifestNamespace
from s3mountfs.store.store import Store

_MOST_NAMED_IN_A_NOTE = 3


def open_manifest_view(
    options: ManifestOptions,
    source: Source,
    live: LiveNamespace,
    store: Store,
    cache: BlockingCache,
    *,
    can_list: bool,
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
    members = ArchiveMembers(source, archives) if archives else None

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
    try:
        catalog, summary = load_catalog(job, store.cache_name, state_dir)
    except NotAManifest:
        notify(printable(f"{job.names()} has no field file_name. To use it, give --manifest-key FIELD."))
        return live

    # An index is a snapshot on purpose, and promises a mount that sends no LIST.
    is_snapshot = set(summary.formats) == {"index"}
    if live.can_list and not is_snapshot:
        live.can_list = store.check(source.prefix) is not None
    if summary.prefers_live and live.can_list:
        notify(printable(" ".join([f"Found {job.names()}.", *summary.remarks])))
        return live
    for line in _description(job, catalog, summary):
        notify(printable(line))
    return view_of(catalog)


def _description(job: ParseJob, catalog: Catalog, summary: Summary) -> list[str]:
    pairs = zip(job.manifests, summary.formats, strict=True)
    names = [f"{location_of(manifest)} ({kind})" for manifest, kind in pairs]
    if len(names) > _MOST_NAMED_IN_A_NOTE + 1:
        names[_MOST_NAMED_IN_A_NOTE:] = [f"and {len(names) - _MOST_NAMED_IN_A_NOTE} more"]
    files, outside = catalog.contents.files, catalog.contents.outside
    lines = [
        f"Using the manifest{'s' * (len(names) > 1)} {', '.join(names)}: {files:,} file{'s' * (files != 1)}. "
        "--manifest off shows the live bucket.",
        *summary.remarks,
    ]
    if outside:
        lines.append(f"Files outside the source, which show as {OTHER_BUCKETS}/BUCKET/KEY: {outside:,}.")
    return lines
