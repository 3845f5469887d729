"""Logs in, and finds out what the source is. The rest of the server is imported while the store answers."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import NamedTuple

from s3mountfs import files
from s3mountfs.archives import is_archive_name
from s3mountfs.cache.disk import directory
from s3mountfs.child_messages import RestartState, Root
from s3mountfs.config import Settings
from s3mountfs.errors import AccessDenied, ConfigError, NotFound
from s3mountfs.eventloop import Loop
from s3mountfs.lookahead.controller import Controller
from s3mountfs.manifests.listing.history import History
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, Priority
from s3mountfs.store.connection import Connection
from s3mountfs.store.runtime.limiter import share_of
from s3mountfs.store.runtime.runtime import Runtime
from s3mountfs.store.runtime.tasks import Task
from s3mountfs.store.store import Store

log = logging.getLogger(__name__)
Notify = Callable[[str], None]


class OpenSource(NamedTuple):
    connection: Connection
    store: Store
    controller: Controller
    """It observes the store's scheduler."""
    state_dir: Path | None
    root: Future[Root]


def open_source(
    settings: Settings, loop: Loop, metrics: Metrics, notify: Notify, earlier: RestartState | None
) -> OpenSource:
    """On a thread. With the state of an `earlier` server, this needs no store or login."""
    connection = earlier.connection if earlier else settings.connection()
    state_dir = earlier.state_dir if earlier else _state_directory(settings, notify)
    if connection.sse_c_key:
        files.keep_scratch_in_memory()
    controller = Controller(share_of(connection.usable_connections, Priority.BULK))
    runtime = Runtime(connection, metrics, loop, observer=controller)
    endpoint = earlier.endpoint if earlier else None
    store = Store(connection, metrics, settings.source.bucket, runtime, endpoint, state_dir)
    runtime.tasks.keep_threads()
    if earlier:
        runtime.scheduler.answered_at = earlier.answered_at
        (root := Future[Root]()).set_result(earlier.root)
    else:
        store.s3.router.refuse_prompts()
        root = Task(partial(_examine_source, settings, store, notify))
        runtime.tasks.reserve.start(root.run)  # It waits for jobs of the pool `demand`.
    return OpenSource(connection, store, controller, state_dir, root)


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
