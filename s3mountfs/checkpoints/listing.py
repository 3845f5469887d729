"""Asks the store what `survey` needs to know: for a URI in the caller, and for a mount in its server."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from s3mountfs.checkpoints.survey import Found, documents_among, survey
from s3mountfs.checkpoints.upload.executor import ExitSafeExecutor
from s3mountfs.errors import AccessDenied, ConfigError, NotFound, ObjectChanged, StoreError
from s3mountfs.model import File, ObjectRef, is_hadoop_marker
from s3mountfs.store.store import Store

_MOST_LISTINGS = 10
_PARALLEL_READS = 16

Listed = dict[str, File]
"""By path below the folder."""


def find_in_bucket(store: Store, bucket: str, folder: str) -> list[Found]:
    found = find(store, partial(_list_bucket, store, bucket, folder))
    if folder and not found:
        with suppress(NotFound, AccessDenied):
            store.head(ref := ObjectRef(bucket, folder))
            raise not_a_folder(store.uri(ref))
    return found


def find(store: Store, list_files: Callable[[], Listed]) -> list[Found]:
    """A listing is no snapshot: it may pass a new checkpoint too early, and the one it replaces too late."""
    states_before, read = None, cache(partial(_read, store))
    for _ in range(_MOST_LISTINGS):
        listed = list_files()
        objects = {path: file.version for path, file in listed.items()}
        wanted = documents_among(objects)
        try:
            with ExitSafeExecutor(_PARALLEL_READS) as threads:
                contents = list(threads.map(read, [listed[path] for path in wanted]))
        except (NotFound, ObjectChanged):
            continue
        found = survey(objects, dict(zip(wanted, contents, strict=True)))
        states = {one.name: one.state for one in found}
        if states == states_before or all(one.state == "complete" for one in found):
            return found
        states_before = states
    raise StoreError("The checkpoints keep changing while they are listed. Ask again.")


def not_a_folder(where: str) -> ConfigError:
    return ConfigError(f"{where!r} is not a folder. Name the one above the checkpoints.")


def _list_bucket(store: Store, bucket: str, folder: str) -> Listed:
    prefix = f"{folder}/" if folder else ""
    return {
        key[len(prefix) :]: File(ObjectRef(bucket, key), version)
        for page in store.pages(bucket, prefix, recursive=True)
        for key, version in page.objects
        if not key.endswith("/") and not is_hadoop_marker(key, version.size)
    }


def _read(store: Store, file: File) -> bytes:
    return store.get(file.ref, 0, file.size, file.version)[1] if file.size else b""
