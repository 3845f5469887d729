"""Builds the server's parts from a mount's settings."""

import gc
import logging
import math
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from s3mountfs import eventloop, files
from s3mountfs.archives import is_archive_name
from s3mountfs.archives.index_cache import IndexCache
from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.disk import DiskCache, directory, limit
from s3mountfs.cache.disk.index import new_mount_id
from s3mountfs.cache.permissions import Permissions
from s3mountfs.cache.shared.tier import SharedTier
from s3mountfs.cache.workers import Workers
from s3mountfs.child_messages import RestartState, Root
from s3mountfs.config import Settings, machine
from s3mountfs.config.values import format_size
from s3mountfs.errors import AccessDenied, ConfigError, NotFound
from s3mountfs.eventloop import Loop
from s3mountfs.fs.attributes import Ownership
from s3mountfs.fs.expiry import Expiry, KernelNames
from s3mountfs.fs.folder_times import FolderTimes
from s3mountfs.fs.inodes import Inodes
from s3mountfs.fs.open_checks import OpenChecks
from s3mountfs.fs.operations import Operations
from s3mountfs.fs.page_cache import PageCache
from s3mountfs.ipc.child import without_collection
from s3mountfs.ipc.mailbox import WorkerSettings
from s3mountfs.ipc.state import SharedState
from s3mountfs.lookahead.controller import Controller
from s3mountfs.lookahead.engine import Lookahead
from s3mountfs.lookahead.prefetch_queue import PrefetchDependencies
from s3mountfs.lookahead.waits import Waits
from s3mountfs.manifests.as_of import catalog_as_of
from s3mountfs.manifests.catalog.reader import Catalog
from s3mountfs.manifests.listing.history import History
from s3mountfs.metrics import Metrics
from s3mountfs.model import MIB, ObjectRef, Priority
from s3mountfs.namespace.archive.view import ArchiveNamespace
from s3mountfs.namespace.base import Namespace
from s3mountfs.namespace.live.view import LiveNamespace
from s3mountfs.namespace.manifest.opening import open_manifest_view
from s3mountfs.namespace.manifest.pinned import PinnedNamespace
from s3mountfs.namespace.manifest.view import ManifestNamespace
from s3mountfs.store.runtime.limiter import share_of
from s3mountfs.store.runtime.runtime import Runtime
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)
Notify = Callable[[str], None]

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
    operations: Operations
    restart_state: RestartState
    catalog: Catalog | None
    """The parsed manifest."""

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


class Assembly:
    def __init__(
        self, settings: Settings, loop: Loop, state: SharedState, metrics: Metrics, notify: Notify
    ) -> None:
        self._settings, self._loop, self._state, self._metrics, self._notify = (
            settings,
            loop,
            state,
            metrics,
            notify,
        )

    def build(
        self,
        earlier: RestartState | None,
        catalog_file: int | None,
        handoff: int,
        on_cache: Callable[[ChunkCache, WorkerSettings], None],
    ) -> Parts:
        """On a thread. With the state of an `earlier` server, this needs no store or login."""
        settings, metrics = self._settings, self._metrics
        connection = earlier.connection if earlier else settings.connection()
        state_dir = earlier.state_dir if earlier else _state_directory(settings, self._notify)
        if connection.sse_c_key:
            files.keep_scratch_in_memory()
        controller = Controller(share_of(connection.usable_connections, Priority.BULK))
        runtime = Runtime(connection, metrics, self._loop, observer=controller)
        with without_collection():
            endpoint = earlier.endpoint if earlier else None
            store = Store(connection, metrics, settings.source.bucket, runtime, endpoint, state_dir)
        runtime.tasks.keep_threads()
        if not earlier:
            store.s3.router.refuse_prompts()
        disk, mount_id = None, earlier.mount_id if earlier else new_mount_id()
        if state_dir and settings.cache_size != 0:
            disk = DiskCache(
                state_dir, settings.cache_size, store.cache_name, mount_id=mount_id, is_checked=bool(earlier)
            )
            if not (earlier or settings.cache_size) and limit.is_on_network(state_dir):
                self._notify(
                    "Warning: the cache is on a network filesystem, so it keeps only "
                    f"{format_size(disk.limit)}. Point --cache-dir at a local disk, or give a --cache-size."
                )
        workers = Workers(store, metrics, settings.workers)
        shared = self._shared_tier(workers, is_first=not earlier)
        shared_write_limit = settings.memory_limit // _SHARED_WRITES_SHARE_OF_MEMORY if shared else 0
        checks: OpenChecks | None = None  # They read through the cache, so they are built later.
        cache = ChunkCache(
            store,
            workers,
            metrics,
            chunk_size=settings.chunk_size,
            memory_limit=settings.memory_limit
            - min(settings.memory_limit // 4, _BUFFERS)
            - shared_write_limit,
            disk=disk,
            shared=shared,
            permissions=Permissions(self._state.permissions, lambda ref: store.backend_for(ref).uses_login),
            handoff=handoff,
            on_change=lambda ref, version: checks.note_outdated(ref, version) if checks else None,
        )
        on_cache(
            cache,
            WorkerSettings(
                settings.workers,
                connection.usable_connections,
                settings.chunk_size,
                settings.memory_limit,
                store.cache_name,
                state_dir,
                settings.cache_size,
                mount_id,
                shared_write_limit,
            ),
        )
        if earlier:
            runtime.scheduler.answered_at = earlier.answered_at
        root = earlier.root if earlier else _examine_source(settings, store, self._notify)
        if shared and (problem := shared.first_problem()):
            self._notify(f"Warning: mounting without the shared cache {shared.location} for now: {problem}")
        reader = BlockingCache(cache, store)
        has_listed = root.can_list and not settings.manifest_options().explicit
        source = root.folder
        live = LiveNamespace(
            store,
            source.bucket,
            source.prefix,
            _our_ttl(settings),
            can_list=root.can_list,
            has_listed=has_listed,
            lists_ahead=settings.prefetch != "off",
        )
        indexes = IndexCache(reader, store, state_dir and state_dir / "archives", settings.archive_encoding)
        with_archives = partial(ArchiveNamespace, cache=reader, store=store, indexes=indexes)
        namespace: Namespace = live
        if settings.as_of:
            history = History(store, source, settings.as_of, settings.allow_missing)
            namespace = PinnedNamespace(catalog_as_of(history, root.archive, catalog_file, self._notify))
        elif root.archive is None and (not earlier or catalog_file is not None):
            namespace = open_manifest_view(
                settings.manifest_options(),
                source,
                live,
                store,
                reader,
                can_list=root.can_list,
                state_dir=state_dir and state_dir / "manifests",
                notify=self._notify,
                mountpoint=settings.mountpoint,
                archives=with_archives(live, through_names=True) if settings.archives else None,
                catalog_file=catalog_file,
            )
            if namespace is live and not root.can_list:
                self._notify(
                    f"Warning: listing {source} is denied, so only the files directly in it open, by name. "
                    "Pass a --manifest to see the rest, or check the credentials and --requester-pays."
                )
        catalog = namespace.catalog if isinstance(namespace, ManifestNamespace | PinnedNamespace) else None
        if root.archive is not None or settings.archives:
            namespace = with_archives(namespace, root=root.archive)
        if root.archive is not None and not earlier:
            namespace.list("")  # A broken archive is refused before mounting.

        root = root._replace(can_list=live.can_list)
        restart_state = earlier or RestartState(
            root,
            state_dir,
            mount_id,
            int(time.time()),
            runtime.scheduler.answered_at,
            store.endpoint,
            connection,
        )
        inodes = Inodes(self._state.inodes, source, restart_state.mounted_at)
        budget = machine.available_memory() // _PUSHED_SHARE_OF_MEMORY if settings.driver == "kernel" else 0
        pages = PageCache(inodes, cache, budget)
        lookahead = Lookahead(
            PrefetchDependencies(namespace, cache, store, pages),
            controller,
            self._state.orders,
            Waits(metrics),
            settings.prefetch,
            settings.read_pattern,
            settings.nodes,
        )
        # A new server does not know what readers have listed, so every folder's time has to move.
        start, kernel = int(time.time()) + 1 if earlier else restart_state.mounted_at, KernelNames(inodes)
        times = FolderTimes(namespace, runtime, _our_ttl(settings), start, kernel.expire_folder)
        expiry = Expiry(namespace, inodes, times, kernel, runtime.tasks.notices)
        are_routine = math.isfinite(settings.metadata_ttl)
        checks = OpenChecks(
            namespace, inodes, expiry, store, reader.head, kernel_ttl(settings), are_routine=are_routine
        )
        operations = Operations(
            namespace, inodes, store, cache, pages, lookahead, metrics, times, expiry, checks
        )
        gc.freeze()  # Spares the collector these parts, and any catalog that they hold.
        return Parts(store, cache, reader, namespace, lookahead, operations, restart_state, catalog)

    def _shared_tier(self, workers: Workers, is_first: bool) -> SharedTier | None:
        location = self._settings.shared_location()
        if location and self._settings.sse_c_key_file:
            reason = "it would hold SSE-C objects unencrypted"
            self._notify(f"Warning: mounting without the shared cache {location}: {reason}.")
            self._metrics.shared.set_state(f"left out: {reason}")
            return None
        return location and SharedTier(location, workers, self._metrics, is_first)


def _examine_source(settings: Settings, store: Store, notify: Notify) -> Root:
    source, has_manifest = settings.source, settings.manifest_options().explicit
    ref = ObjectRef(source.bucket, source.prefix.removesuffix("/"))
    folder, slash, name = ref.key.rpartition("/")
    if settings.as_of:
        store.check(source.prefix)
        if is_archive_name(name) and History(store, source, settings.as_of).of_key(ref.key):
            return Root(source._replace(prefix=folder + slash), name, False)
        return Root(source, None, False)

    if has_manifest:
        store.check_without_list(source.prefix)
    page = None if has_manifest else store.check(source.prefix)
    can_list = has_manifest or page is not None
    looks_empty = page is not None and page.last and not page.highest
    if name and (looks_empty or is_archive_name(name)) and _exists(ref, store):
        if not is_archive_name(name):
            raise ConfigError(
                f"{source} is a file, but not a plain .tar or .zip. Mount the folder that holds it."
            )
        if has_manifest:
            raise ConfigError(f"{source} is an archive, which lists itself. Leave out --manifest.")
        return Root(source._replace(prefix=folder + slash), name, can_list)
    if name and looks_empty:
        notify(f"Warning: there is nothing below {source} yet. Check the prefix.")
    return Root(source, None, can_list)


def _exists(ref: ObjectRef, store: Store) -> bool:
    try:
        store.head(ref)
    except (NotFound, AccessDenied):
        return False
    return True


def _state_directory(settings: Settings, notify: Notify) -> Path | None:
    if settings.sse_c_key_file:
        if settings.cache_size != 0:
            notify("Mounting without the disk cache: it would hold SSE-C objects unencrypted.")
        return None
    try:
        directory.check(settings.cache_dir)
    except ConfigError as error:
        if settings.cache_size != 0:
            raise
        log.info("keeping nothing on disk: %s", error)
        return None
    return settings.cache_dir
