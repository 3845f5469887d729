"""Builds the server's parts from a mount's settings."""

import gc
import math
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from s3mountfs import eventloop
from s3mountfs.archives.index_cache import IndexCache
from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.disk import DiskCache, limit
from s3mountfs.cache.disk.index import new_mount_id
from s3mountfs.cache.permissions import Permissions
from s3mountfs.cache.shared.tier import SharedTier
from s3mountfs.cache.workers import Workers
from s3mountfs.child_messages import RestartState, Root
from s3mountfs.config import Settings, machine
from s3mountfs.config.values import format_size
from s3mountfs.eventloop import Loop
from s3mountfs.fs.attributes import Ownership
from s3mountfs.fs.expiry import Expiry, KernelNames
from s3mountfs.fs.folder_times import FolderTimes
from s3mountfs.fs.inodes import Inodes
from s3mountfs.fs.open_checks import OpenChecks, OutdatedVersions
from s3mountfs.fs.operations import Operations
from s3mountfs.fs.page_cache import PageCache
from s3mountfs.ipc.mailbox import WorkerSettings
from s3mountfs.ipc.state import SharedState
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.lookahead.prefetch_queue import PrefetchDependencies
from s3mountfs.lookahead.waits import Waits
from s3mountfs.manifests.as_of import catalog_as_of
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.manifests.listing.history import History
from s3mountfs.metrics import Metrics
from s3mountfs.model import MIB
from s3mountfs.namespace.archive.view import ArchiveNamespace
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.namespace.manifest.opening import open_manifest_view
from s3mountfs.namespace.manifest.pinned import PinnedNamespace
from s3mountfs.namespace.manifest.view import ManifestNamespace
from s3mountfs.server.source import Notify, OpenSource
from s3mountfs.store.store import Store

_KERNEL_SHARE_OF_TTL = 0.2
"""The kernel may be told something just before it expires here, so the two lifetimes add up."""
_LONGEST_KERNEL_TTL = 86_400.0
_BUFFERS = 256 * MIB
"""The part of the memory limit, up to a quarter, that is left to connections and to spare buffers."""
_PUSHED_SHARE_OF_MEMORY = 4
_SHARED_WRITES_SHARE_OF_MEMORY = 8


@dataclass
class Parts:
    store: Store
    cache: ChunkCache
    reader: BlockingCache
    namespace: Namespace
    lookahead: Lookahead
    inodes: Inodes
    pages: PageCache
    outdated: OutdatedVersions
    restart_state: RestartState
    catalog: Catalog | None
    """The parsed manifest."""
    folder_mtime: int
    """Of every folder that has not been seen to change."""

    def is_idle(self) -> bool:
        """Whether all work has come to rest, until a reader does something."""

        def look() -> bool:
            return (
                self.cache.is_idle
                and self.store.runtime.scheduler.is_idle
                and self.store.runtime.tasks.busy <= self.store.runtime.scheduler.held
                and self.lookahead.is_idle
            )

        return eventloop.call(self.store.runtime.loop, look)


def kernel_ttl(settings: Settings) -> float:
    return min(settings.metadata_ttl * _KERNEL_SHARE_OF_TTL, _LONGEST_KERNEL_TTL)


def _our_ttl(settings: Settings) -> float:
    return settings.metadata_ttl * (1 - _KERNEL_SHARE_OF_TTL)


def ownership(settings: Settings) -> Ownership:
    modes = stat.S_IFREG | settings.file_mode, stat.S_IFDIR | settings.dir_mode
    return Ownership(settings.uid, settings.gid, *modes)


@dataclass
class Assembly:
    settings: Settings
    loop: Loop
    state: SharedState
    metrics: Metrics
    notify: Notify
    earlier: RestartState | None
    """What an earlier server has found out."""
    catalog_file: int | None
    """That server's parsed manifest."""

    def build(
        self, source: OpenSource, handoff: int, on_cache: Callable[[ChunkCache, WorkerSettings], None]
    ) -> Parts:
        """On a thread."""
        settings, earlier = self.settings, self.earlier
        connection, store, controller, state_dir, _ = source
        mount_id = earlier.mount_id if earlier else new_mount_id()
        outdated = OutdatedVersions(self.loop, kernel_ttl(settings))
        cache = self._cache(store, self._disk(store, state_dir, mount_id), handoff, outdated)
        worker_settings = WorkerSettings(
            settings.workers,
            connection.usable_connections,
            settings.chunk_size,
            settings.memory_limit,
            store.cache_name,
            state_dir,
            settings.cache_size,
            mount_id,
            _shared_write_limit(settings, cache.shared),
        )
        on_cache(cache, worker_settings)

        root = source.root.result()
        if (shared := cache.shared) and (problem := shared.first_problem()):
            self.notify(f"Warning: mounting without the shared cache {shared.location} for now: {problem}")
        reader = BlockingCache(cache, store)
        namespace, catalog, root = self._namespace(root, store, reader, state_dir)
        now, answered_at = int(time.time()), store.runtime.scheduler.answered_at
        restart_state = earlier or RestartState(
            root, state_dir, mount_id, now, answered_at, store.endpoint, connection
        )

        inodes = Inodes(self.state.inodes, root.folder, restart_state.mounted_at)
        budget = machine.available_memory() // _PUSHED_SHARE_OF_MEMORY if settings.driver == "kernel" else 0
        pages = PageCache(inodes, cache, budget)
        lookahead = Lookahead(
            PrefetchDependencies(namespace, cache, store, pages),
            controller,
            self.state.orders,
            Waits(self.metrics),
            settings.prefetch,
            settings.read_pattern,
            settings.nodes,
        )
        # A new server does not know what readers have listed, so every folder's time has to move.
        mtime = int(time.time()) + 1 if earlier else now
        gc.collect()  # Or a manifest's parser, which refers to itself, would be frozen too.
        gc.freeze()  # Spares the collector these parts, and any catalog that they hold.
        return Parts(
            store, cache, reader, namespace, lookahead, inodes, pages, outdated, restart_state, catalog, mtime
        )

    def _disk(self, store: Store, state_dir: Path | None, mount_id: int) -> DiskCache | None:
        size = self.settings.cache_size
        if state_dir is None or size == 0:
            return None
        disk = DiskCache(state_dir, size, store.cache_name, mount_id=mount_id, is_checked=bool(self.earlier))
        if not (self.earlier or size) and limit.is_on_network(state_dir):
            self.notify(
                "Warning: the cache is on a network filesystem, so it keeps only "
                f"{format_size(disk.limit)}. Point --cache-dir at a local disk, or give a --cache-size."
            )
        return disk

    def _cache(
        self, store: Store, disk: DiskCache | None, handoff: int, outdated: OutdatedVersions
    ) -> ChunkCache:
        settings = self.settings
        workers = Workers(store, self.metrics, settings.workers)
        shared = self._shared_tier(workers)
        buffers = min(settings.memory_limit // 4, _BUFFERS)
        return ChunkCache(
            store,
            workers,
            self.metrics,
            chunk_size=settings.chunk_size,
            memory_limit=settings.memory_limit - buffers - _shared_write_limit(settings, shared),
            disk=disk,
            shared=shared,
            permissions=Permissions(self.state.permissions, lambda ref: store.backend_for(ref).uses_login),
            handoff=handoff,
            on_change=outdated.note,
        )

    def _shared_tier(self, workers: Workers) -> SharedTier | None:
        location = self.settings.shared_location()
        if location and self.settings.sse_c_key_file:
            reason = "it would hold SSE-C objects unencrypted"
            self.notify(f"Warning: mounting without the shared cache {location}: {reason}.")
            self.metrics.shared.set_state(f"left out: {reason}")
            return None
        return location and SharedTier(location, workers, self.metrics, is_first=not self.earlier)

    def _namespace(
        self, root: Root, store: Store, reader: BlockingCache, state_dir: Path | None
    ) -> tuple[Namespace, Catalog | None, Root]:
        """With its catalog, and the root again, as loading a manifest may show that LIST is denied."""
        settings, source = self.settings, root.folder
        live = LiveNamespace(
            store,
            source.bucket,
            source.prefix,
            _our_ttl(settings),
            can_list=root.can_list,
            has_listed=root.can_list and not settings.manifest_options().explicit,
            lists_ahead=settings.prefetch != "off",
        )
        indexes = IndexCache(reader, store, state_dir and state_dir / "archives", settings.archive_encoding)
        with_archives = partial(ArchiveNamespace, cache=reader, store=store, indexes=indexes)
        namespace: Namespace = live
        if settings.as_of:
            history = History(store, source, settings.as_of, settings.allow_missing)
            namespace = PinnedNamespace(catalog_as_of(history, root.archive, self.catalog_file, self.notify))
        elif root.archive is None and (not self.earlier or self.catalog_file is not None):
            namespace = open_manifest_view(
                settings.manifest_options(),
                source,
                live,
                store,
                reader,
                state_dir=state_dir and state_dir / "manifests",
                notify=self.notify,
                mountpoint=settings.mountpoint,
                archives=with_archives(live, through_names=True) if settings.archives else None,
                catalog_file=self.catalog_file,
            )
            if namespace is live and not root.can_list:
                self.notify(
                    f"Warning: listing {source} is denied, so only the files directly in it open, by name. "
                    "Pass a --manifest to see the rest, or check the credentials and --requester-pays."
                )
        catalog = namespace.catalog if isinstance(namespace, ManifestNamespace | PinnedNamespace) else None
        if root.archive is not None or settings.archives:
            namespace = with_archives(namespace, root=root.archive)
        if root.archive is not None and not self.earlier:
            namespace.list("")  # A broken archive is refused before mounting.
        return namespace, catalog, root._replace(can_list=live.can_list)


def build_operations(settings: Settings, parts: Parts, metrics: Metrics, kernel: KernelNames) -> Operations:
    """These come last, because there is a `kernel` to notify only once the filesystem is mounted."""
    namespace, inodes, store = parts.namespace, parts.inodes, parts.store
    times = FolderTimes(
        namespace, store.runtime, _our_ttl(settings), parts.folder_mtime, kernel.expire_folder
    )
    expiry = Expiry(namespace, inodes, times, kernel, store.runtime.tasks.notices)
    are_routine = math.isfinite(settings.metadata_ttl)
    checks = OpenChecks(
        namespace, inodes, expiry, store, parts.reader.head, parts.outdated, are_routine=are_routine
    )
    return Operations(
        namespace, inodes, store, parts.cache, parts.pages, parts.lookahead, metrics, times, expiry, checks
    )


def _shared_write_limit(settings: Settings, shared: SharedTier | None) -> int:
    return settings.memory_limit // _SHARED_WRITES_SHARE_OF_MEMORY if shared else 0
