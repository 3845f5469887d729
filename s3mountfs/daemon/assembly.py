"""Builds a mount's parts from its settings."""

import gc
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from s3mountfs.archives import is_archive_name
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.disk import DiskCache, directory
from s3mountfs.config import Settings
from s3mountfs.control import Handler, Message, mount_table
from s3mountfs.daemon.mountpoint import unmount
from s3mountfs.daemon.tuning import tune_process
from s3mountfs.daemon.warming import Warming
from s3mountfs.errors import AccessDenied, ConfigError, NotFound
from s3mountfs.fs import session
from s3mountfs.fs.callbacks import Ownership
from s3mountfs.fs.operations import Operations
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.metrics import Metrics
from s3mountfs.model import MIB, ObjectRef, Source
from s3mountfs.namespace.archive import ArchiveNamespace
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.live import LiveNamespace
from s3mountfs.namespace.manifest import open_manifest_view
from s3mountfs.store.store import Store
from s3mountfs.store.url import UrlLane

log = logging.getLogger(__name__)
Notify = Callable[[str], None]

_KERNEL_SHARE_OF_TTL = 0.2
"""The kernel may be told something just before it expires here, so the two lifetimes add up."""
_LONGEST_KERNEL_TTL = 86_400.0
_BUFFERS = 256 * MIB
"""The part of the memory limit, up to half, that is left to the buffers of connections and of libfuse."""


class _Root(NamedTuple):
    folder: Source
    archive: str | None
    """The name in that folder of the archive that is the source, if it is one."""
    can_list: bool


@dataclass
class Parts:
    settings: Settings
    metrics: Metrics
    store: Store
    cache: ChunkCache
    namespace: Namespace
    lookahead: Lookahead
    operations: Operations

    def serve(self, on_ready: Callable[[], None]) -> None:
        """Mount, and block until unmounted. `on_ready` runs on another thread once the mount answers."""
        settings = self.settings
        options = session.MountOptions(
            settings.mountpoint,
            str(settings.source),
            Ownership(settings.uid, settings.gid, settings.file_mode, settings.dir_mode),
            settings.allow_other,
            min(settings.metadata_ttl * _KERNEL_SHARE_OF_TTL, _LONGEST_KERNEL_TTL),
            settings.memory_limit,
            lambda: partial(unmount, mount_table()[str(settings.mountpoint)], lazy=True),
        )
        session.serve(self.operations, options, self.metrics, on_ready)

    def usage(self) -> dict[str, int]:
        disk = self.cache.tiers.disk
        return {
            "memory_used": self.cache.tiers.memory_used,
            "memory_limit": self.settings.memory_limit,
            "disk_used": disk.used() if disk else 0,
            "disk_limit": disk.limit if disk else 0,
            "open_files": len(self.operations.files),
        }

    def refresh(self, path: str) -> None:
        self.operations.refresh(path)

    def handlers(self) -> dict[str, Handler]:
        return {"hint": self._hint, "warm": self._warm}

    def close(self) -> None:
        self.lookahead.close()
        self.cache.tiers.close()

    def _hint(self, arguments: Message) -> Iterator[Message]:
        self.lookahead.hint(arguments["owner"], arguments["paths"])
        yield {}

    def _warm(self, arguments: Message) -> Iterator[Message]:
        return Warming(self.namespace, self.cache, self.store.workers).run(arguments["paths"])


def assemble(settings: Settings, notify: Notify) -> Parts:
    """Check the bucket and load the manifests. This starts threads, so call it after the last fork."""
    tune_process(settings.memory_limit)
    metrics, connection = Metrics(), settings.connection()
    state = _state_directory(settings)
    urls = UrlLane(connection, state) if settings.manifest_url_key else None
    store = Store(connection, metrics, settings.source.bucket, urls=urls)
    root = _examine_source(settings, store, notify)
    disk = (
        DiskCache(state, settings.cache_size, store.endpoint) if state and settings.cache_size != 0 else None
    )
    chunk_memory = settings.memory_limit - min(settings.memory_limit // 2, _BUFFERS)
    cache = ChunkCache(store, metrics, chunk_size=settings.chunk_size, memory_limit=chunk_memory, disk=disk)
    namespace = _namespace(settings, root, store, cache, state, notify)
    lookahead = Lookahead(namespace, cache, store.workers, settings.prefetch)
    gc.freeze()  # Spares the collector boto3's large and permanent models.
    return Parts(
        settings,
        metrics,
        store,
        cache,
        namespace,
        lookahead,
        Operations(namespace, cache, lookahead, metrics),
    )


def _examine_source(settings: Settings, store: Store, notify: Notify) -> _Root:
    source, has_manifest = settings.source, settings.manifest_options().explicit
    if has_manifest:
        store.check_without_list(source.prefix)
    page = None if has_manifest else store.check(source.prefix)
    can_list = has_manifest or page is not None
    looks_empty = page is not None and page.last and not page.highest

    ref = ObjectRef(source.bucket, source.prefix.removesuffix("/"))
    folder, slash, name = ref.key.rpartition("/")
    if name and (looks_empty or is_archive_name(name)) and _exists(ref, store):
        if not is_archive_name(name):
            raise ConfigError(
                f"{source} is a file, but not a plain .tar or .zip. Mount the folder that holds it."
            )
        if has_manifest:
            raise ConfigError(f"{source} is an archive, which lists itself. Leave out --manifest.")
        return _Root(source._replace(prefix=folder + slash), name, can_list)
    if name and looks_empty:
        notify(f"Warning: there is nothing below {source} yet. Check the prefix.")
    return _Root(source, None, can_list)


def _exists(ref: ObjectRef, store: Store) -> bool:
    try:
        store.head(ref)
    except (NotFound, AccessDenied):
        return False
    return True


def _state_directory(settings: Settings) -> Path | None:
    try:
        directory.check(settings.cache_dir)
    except ConfigError as error:
        if settings.cache_size != 0:
            raise
        log.info("keeping nothing on disk: %s", error)
        return None
    return settings.cache_dir


def _namespace(
    settings: Settings, root: _Root, store: Store, cache: ChunkCache, state: Path | None, notify: Notify
) -> Namespace:
    source, archive, can_list = root
    ttl = settings.metadata_ttl * (1 - _KERNEL_SHARE_OF_TTL)
    has_listed = can_list and not settings.manifest_options().explicit
    live = LiveNamespace(store, source.bucket, source.prefix, ttl, can_list=can_list, has_listed=has_listed)
    namespace: Namespace = live
    with_archives = partial(
        ArchiveNamespace,
        cache=cache,
        store=store,
        state_dir=state and state / "archives",
        encoding=settings.archive_encoding,
    )
    if archive is None:
        namespace = open_manifest_view(
            settings.manifest_options(),
            source,
            live,
            store,
            cache,
            can_list=can_list,
            ttl=ttl,
            state_dir=state and state / "manifests",
            notify=notify,
            mountpoint=settings.mountpoint,
            archives=with_archives(live, through_names=True) if settings.archives else None,
        )
        if namespace is live and not can_list:
            notify(
                f"Warning: listing {source} is denied, so only the files directly in it open, by name. "
                "Pass a --manifest to see the rest, or check the credentials and --requester-pays."
            )
    if archive is not None or settings.archives:
        namespace = with_archives(namespace, root=archive)
    if archive is not None:
        namespace.list("")  # A broken archive is refused before mounting.
    return namespace
