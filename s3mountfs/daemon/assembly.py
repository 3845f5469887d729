"""Builds a mount's parts from its settings."""

import ctypes
import gc
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from s3mountfs.archives import is_archive_name
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.disk import DiskCache, directory
from s3mountfs.config import Settings
from s3mountfs.control import Handler, Message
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
    _tune_allocator()
    metrics, connection = Metrics(), settings.connection()
    state = _state_directory(settings)
    urls = UrlLane(connection, state) if settings.manifest_url_key else None
    store = Store(connection, metrics, settings.source.bucket, urls=urls)
    can_list = _check(settings, store)
    disk = (
        DiskCache(state, settings.cache_size, store.endpoint) if state and settings.cache_size != 0 else None
    )
    cache = ChunkCache(
        store, metrics, chunk_size=settings.chunk_size, memory_limit=settings.memory_limit, disk=disk
    )
    namespace = _namespace(settings, store, cache, can_list, state, notify)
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


def _check(settings: Settings, store: Store) -> bool:
    if settings.manifest_options().explicit:
        store.check_without_list(settings.source.prefix)
        return True
    return store.check(settings.source.prefix)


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
    settings: Settings, store: Store, cache: ChunkCache, can_list: bool, state: Path | None, notify: Notify
) -> Namespace:
    source, archive = _split_off_archive(settings.source, store)
    ttl = settings.metadata_ttl * (1 - _KERNEL_SHARE_OF_TTL)
    has_listed = can_list and not settings.manifest_options().explicit
    live = LiveNamespace(store, source.bucket, source.prefix, ttl, can_list=can_list, has_listed=has_listed)
    namespace: Namespace = live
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
        )
        if namespace is live and not can_list:
            notify(
                f"Warning: listing {source} is denied, so only the files directly in it open, by name. "
                "Pass a --manifest to see the rest, or check the credentials and --requester-pays."
            )
    if archive is not None or settings.archives:
        namespace = ArchiveNamespace(namespace, cache, store, state and state / "archives", root=archive)
    if archive is not None:
        namespace.list("")  # A broken archive is refused before mounting.
    return namespace


def _split_off_archive(source: Source, store: Store) -> tuple[Source, str | None]:
    """Where the source names an archive, its folder and its name."""
    key = source.prefix.removesuffix("/")
    folder, slash, name = key.rpartition("/")
    if not is_archive_name(name):
        return source, None
    try:
        store.head(ObjectRef(source.bucket, key))
    except (NotFound, AccessDenied):
        return source, None
    return source._replace(prefix=folder + slash), name


def _tune_allocator() -> None:
    """Make glibc reuse freed chunks. By default it gives each back to the kernel, and faults a new one in."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        mallopt(trim_threshold, 128 * MIB)
        mallopt(mmap_threshold, 8 * MIB)
        mallopt(arena_max, 1)
