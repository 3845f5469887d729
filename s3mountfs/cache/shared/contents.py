"""Counts and deletes the entries of a shared cache, for `cache info` and `cache clear`."""

import dataclasses
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from s3mountfs.cache.shared.entries import FOLDER, is_ours
from s3mountfs.cache.shared.location import Location
from s3mountfs.errors import AccessDenied, S3MountError
from s3mountfs.store.s3.boto_failures import classify
from s3mountfs.store.s3.session import make_client
from s3mountfs.store.store import Store, open_store
from s3mountfs.threads import when_there_is_room

_RETRY_DEADLINE = 60.0
_ATTEMPTS = 5
_DELETES_AT_ONCE = 16


class Contents(NamedTuple):
    entries: int
    bytes: int


def measure(location: Location) -> Contents:
    entries = size = 0
    with _opened(location, "read") as store:
        for page in _pages(store, location):
            entries, size = entries + len(page), size + sum(page.values())
    return Contents(entries, size)


def clear(location: Location) -> Contents:
    """Gives what was deleted. Mounts may be writing new entries meanwhile."""
    entries = size = 0
    with _opened(location, "clear") as store, ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
        client, bucket = make_client(location.connection, attempts=_ATTEMPTS), location.folder.bucket
        for page in filter(None, _pages(store, location)):
            left = list(page)
            with suppress(ClientError):  # Some stores lack this request, or its new checksum.
                reply = client.delete_objects(
                    Bucket=bucket, Delete={"Objects": [{"Key": key} for key in page], "Quiet": True}
                )
                left = [error["Key"] for error in reply.get("Errors", ())]
            deletes = [partial(client.delete_object, Bucket=bucket, Key=key) for key in left]
            for deletion in [when_there_is_room(partial(pool.submit, delete)) for delete in deletes]:
                deletion.result()
            entries, size = entries + len(page), size + sum(page.values())
    return Contents(entries, size)


def _pages(store: Store, location: Location) -> Iterator[dict[str, int]]:
    """Our keys, with their sizes."""
    skipped = len(location.folder.prefix)
    for page in store.pages(*location.ref(FOLDER), recursive=True):
        yield {key: version.size for key, version in page.objects if is_ours(key[skipped:])}


@contextmanager
def _opened(location: Location, verb: str) -> Iterator[Store]:
    connection = dataclasses.replace(location.connection, retry_deadline=_RETRY_DEADLINE)
    try:
        with open_store(connection, location.folder) as store:
            if store.check(location.ref(FOLDER).key) is None:
                raise AccessDenied(
                    "listing it is denied. Grant s3:ListBucket, or check --shared-cache-profile."
                )
            yield store
    except (S3MountError, BotoCoreError, ClientError) as error:
        failure = classify(error, str(location), connection.flags)
        raise S3MountError(f"Cannot {verb} the shared cache {location}: {failure}") from None
