"""The checks of `doctor` for a shared cache. They write one small object there, and delete it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from botocore.exceptions import BotoCoreError, ClientError

from s3mountfs.cache.shared.entries import PROBE
from s3mountfs.cache.shared.health import allowed_seconds
from s3mountfs.cache.shared.location import Location
from s3mountfs.doctor.findings import Finding
from s3mountfs.errors import AccessDenied, NotFound, S3MountError
from s3mountfs.model import Source
from s3mountfs.store.s3.boto_failures import classify, status_of
from s3mountfs.store.s3.session import BotoSession, make_client
from s3mountfs.store.store import Store, open_store

SUBJECT = "Shared cache"
_SAMPLES = 3


def check_shared_cache(location: Location, source: Source | None, has_sse_c_key: bool) -> Iterator[Finding]:
    if has_sse_c_key:
        yield Finding(
            SUBJECT, "warn", "Not used with --sse-c-key-file, as it would hold the data unencrypted."
        )
        return
    try:
        if source:
            location.refuse_overlap(source)
        yield from _check_reading(location)
    except S3MountError as error:
        yield Finding(SUBJECT, "FAIL", str(error))
    else:
        yield _check_writing(location)


def _check_reading(location: Location) -> Iterator[Finding]:
    with open_store(location.connection, location.folder) as store:
        if store.check(location.folder.prefix) is None:
            raise AccessDenied(
                f"Listing {location} is denied, so a miss looks like a refusal. "
                "Grant s3:ListBucket, or check --shared-cache-profile."
            )
        seconds = min(_time_a_get(store, location) for _ in range(_SAMPLES))
    detail = f"{location} answers at {store.endpoint} in {seconds * 1000:.0f} ms"
    if seconds > allowed_seconds(0, 1, 0):
        yield Finding(SUBJECT, "warn", f"{detail}. Mounts go round it unless the origin is slower still.")
    else:
        source = BotoSession(location.connection).login.source
        yield Finding(SUBJECT, "ok", f"{detail}, with keys from {source}")


def _time_a_get(store: Store, location: Location) -> float:
    began = time.monotonic()
    with suppress(NotFound):
        store.get(location.ref(PROBE), 0, 1)
    return time.monotonic() - began


def _check_writing(location: Location) -> Finding:
    client, (bucket, key) = make_client(location.connection, attempts=3), location.ref(PROBE)
    put = partial(client.put_object, Bucket=bucket, Key=key, Body=b"probe")
    try:
        put()
    except (BotoCoreError, ClientError) as error:
        cause = str(classify(error, str(location), location.connection.flags)).removesuffix(".")
        return Finding(SUBJECT, "warn", f"Mounts can read it, but not fill it: {cause}.")
    is_conditional = False
    try:
        put(IfNoneMatch="*")
    except (BotoCoreError, ClientError) as error:
        is_conditional = isinstance(error, ClientError) and status_of(error) == 412
    with suppress(BotoCoreError, ClientError):
        client.delete_object(Bucket=bucket, Key=key)
    if is_conditional:
        return Finding(SUBJECT, "ok", "takes writes, and conditional ones")
    return Finding(SUBJECT, "warn", "It lacks conditional writes, so nodes that miss at once all fetch.")
