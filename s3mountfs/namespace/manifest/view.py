"""A dataset as its manifests describe it. Names come from the catalog, and versions from the store.

A file's bytes are found in the first of these that applies: a rewritten manifest in the catalog itself, a
member of an archive in use, the version that an index pins, or the object as the store has it now. A key that
turns out to be no object may still lead into an archive.
"""

import logging
import math
from collections.abc import Sequence

from s3mountfs.errors import AccessDenied, NotFound, printable
from s3mountfs.manifests.catalog.reader import Catalog, CatalogItem
from s3mountfs.manifests.paths import is_inside, object_path
from s3mountfs.model import (
    DEMAND,
    FOLDER,
    Entry,
    Fact,
    File,
    Listing,
    ObjectRef,
    RequestContext,
    Source,
    Version,
)
from s3mountfs.namespace.base import Discovery, Namespace
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.namespace.manifest.members import ArchiveMembers
from s3mountfs.namespace.manifest.stat_ahead import StatAhead
from s3mountfs.namespace.manifest.versions import ManifestVersions
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)


class ManifestNamespace(Namespace):
    """What the catalog does not name is left to `live`, so that it opens by name without being listed."""

    def __init__(
        self,
        catalog: Catalog,
        live: LiveNamespace,
        versions: ManifestVersions,
        store: Store,
        source: Source,
        members: ArchiveMembers | None,
        *,
        is_labelled: bool,
    ) -> None:
        self.catalog, self._live, self._versions = catalog, live, versions
        self._source, self._members, self._is_labelled = source, members, is_labelled
        self._ahead = StatAhead(catalog, versions, store.runtime.tasks)

    def lookup(self, path: str, context: RequestContext = DEMAND, to_read: bool = False) -> Entry:
        item = self.catalog.find(path)
        if item is None:
            return self._unlisted(path, context)
        if item.ref is None:
            return FOLDER
        ref, members = item.ref, self._members_for(item)
        if file := self.catalog.copy(path) or (members and members.find(ref, context, to_read=to_read)):
            return file
        try:
            return File(ref, item.version or self._version_of(path, ref, item, context, to_read))
        except (NotFound, AccessDenied) as error:
            if self._members and (file := self._members.find(ref, context, to_read=to_read)):
                return file
            # Nobody else reports a failed stat, since most are routine.
            if isinstance(error, NotFound) and context is DEMAND and not to_read:
                uri = printable(ref.uri(self._source.scheme))
                log.error("%s is in the manifest, but %s does not exist", printable(path), uri)
            raise

    def list(self, path: str, context: RequestContext = DEMAND) -> Listing:
        return self.catalog.listing(path) if self.catalog.is_folder(path) else self._live.list(path, context)

    def peek(self, path: str, by_reader: bool = False) -> File | None:
        item = self.catalog.find(path)
        file = self._peek(path, item)
        if by_reader and file and item and not item.version and self._versions.takes_a_request_each(file.ref):
            self._ahead.note(item)
        return file

    def _peek(self, path: str, item: CatalogItem | None) -> File | None:
        if item is None:
            return self._live.peek(path)
        if item.ref is None:
            return None
        if members := self._members_for(item):
            return members.peek(item.ref)
        version = item.version or self._versions.peek(path, item.ref)
        return self.catalog.copy(path) or (version and File(item.ref, version))

    def peek_list(self, path: str, even_expired: bool = False) -> Listing | None:
        is_named = self.catalog.is_folder(path)
        return self.catalog.listing(path) if is_named else self._live.peek_list(path, even_expired)

    def list_ahead(self, siblings: Sequence[str], context: RequestContext) -> None:
        self._live.list_ahead([path for path in siblings if not self.catalog.is_folder(path)], context)

    def forget(self, path: str) -> None:
        item = self.catalog.find(path)
        ref = item.ref if item else None
        self._versions.forget(path, ref)
        if ref is None:
            if self._is_labelled or self._members:  # The objects behind the folder may lie anywhere.
                self._live.forget("")
        elif is_inside(self._source, ref):
            self._live.forget(object_path(self._source, ref))
            if self._members:
                self._members.forget(ref)

    def discovery(self, path: str) -> Discovery | None:
        item = None if self._members else self.catalog.find(path)
        if found := item and item.ref and self._versions.discovery(path, item.ref):
            self._ahead.pause()
        return found

    def note_read(self) -> None:
        self._versions.note_read()

    def last_seen(self, path: str) -> tuple[Fact, float] | None:
        if (item := self.catalog.find(path)) is None:
            return self._live.last_seen(path)
        if item.ref is None or item.version:
            return item.version or FOLDER, math.inf
        if members := self._members_for(item):
            return members.last_seen(item.ref)
        return self._versions.last_seen(path, item.ref)

    def changed(self, path: str) -> Sequence[str]:
        if (item := self.catalog.find(path)) is None or item.ref is None:
            return self._live.changed(path)
        if item.version:
            log.error(
                "%s differs from the index. `s3mountfs index --check` shows what else does. "
                "In a versioned bucket, `s3mountfs index --as-of TIME` gives the old dataset back",
                printable(path),
            )
            return ()
        siblings = self._versions.changed(path, item.ref)
        self.forget(path)
        return siblings

    def following(self, path: str, count: int) -> Sequence[str]:
        return self.catalog.following(path, count)

    def _members_for(self, item: CatalogItem) -> ArchiveMembers | None:
        members, ref = self._members, item.ref
        return members if members and ref and not item.version and members.leads_into_archive(ref) else None

    def _version_of(
        self, path: str, ref: ObjectRef, item: CatalogItem, context: RequestContext, to_read: bool
    ) -> Version:
        if to_read and context is not DEMAND:
            self._ahead.pause()
        elif not to_read and context is DEMAND and self._versions.takes_a_request_each(ref):
            self._ahead.note(item)
        return self._versions.lookup(path, ref, context, to_read)

    def _unlisted(self, path: str, context: RequestContext) -> Entry:
        try:
            return self._live.lookup(path, context)
        except AccessDenied as denial:
            if self._live.can_list or isinstance(denial, BadCredentials):
                raise
            # Without LIST the store answers 403 for a missing key, and loaders probe for optional files.
            raise NotFound(f"{path} is not in the manifest") from None
