"""The checks of `doctor` that ask the store. They cost about ten requests."""

import dataclasses
import statistics
import time
from collections.abc import Generator, Iterator
from email.utils import parsedate_to_datetime
from itertools import islice

from botocore.exceptions import BotoCoreError, ClientError

from s3mountfs.archives import is_archive_name
from s3mountfs.doctor.findings import Finding, attempt
from s3mountfs.errors import S3MountError
from s3mountfs.model import ObjectRef, Source
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.s3.logins import NoCredentials
from s3mountfs.store.s3.session import BotoSession, make_client
from s3mountfs.store.store import Store, open_store

TIMEOUT_SECONDS = 60.0
"""For a store that is slow. One that fails is given up on within seconds."""
PAGES_SEARCHED = 3
LATENCY_SAMPLES = 5
SLOW_SECONDS = 0.2
CLOCK_WARNING_SECONDS = 60
CLOCK_LIMIT_SECONDS = 15 * 60
"""Past this, S3 refuses every signature."""
_Checks = Generator[Finding, None, str | None]
"""Returns the path, below the source, of the object that was read."""


def check_store(connection: Connection, source: Source | None, key: str | None) -> _Checks:
    """Stops at a failure that would make all later checks fail too."""
    connection = dataclasses.replace(
        connection,
        scheme=source.scheme if source else connection.scheme,
        retry_deadline=min(connection.retry_deadline, TIMEOUT_SECONDS),
    )
    yield (credentials := _credentials(connection, needed=source is not None))
    if source is None or credentials.verdict == "FAIL":
        return None
    try:
        with open_store(connection, source) as store:
            return (yield from _check_bucket(store, connection, source, key))
    except BadCredentials as error:
        yield Finding("Bucket", "FAIL", str(error))
        yield _clock(connection, source)
    except S3MountError as error:
        yield Finding("Bucket", "FAIL", str(error))
    return None


def _credentials(connection: Connection, *, needed: bool) -> Finding:
    try:
        login = BotoSession(connection).login
        login.refuse_prompts()
        keys = login.keys()
    except NoCredentials:
        return Finding(
            "Credentials", "FAIL" if needed else "warn", f"None found. {connection.flags.credentials_cure}"
        )
    except S3MountError as error:
        return Finding("Credentials", "FAIL", str(error))
    if keys is None:
        return Finding("Credentials", "ok", "none needed with --no-sign-request")
    kind = "" if connection.scheme != "gs" else "HMAC keys " if keys.access_key else "a Google token "
    return Finding("Credentials", "ok", f"{kind}from {login.source}")


def _check_bucket(store: Store, connection: Connection, source: Source, key: str | None) -> _Checks:
    can_list = store.check(source.prefix)
    store.runtime.scheduler.starting = True
    yield Finding("Bucket", "ok", f"{source.bucket} answers at {store.endpoint}")
    if connection.region in (None, region := store.s3.region(source.bucket)):
        yield Finding("Region", "ok", region)
    else:
        yield Finding("Region", "warn", f"It is {region}, not {connection.region}. Leave out --region.")
    yield _clock(connection, source)
    if can_list:
        yield Finding("LIST", "ok", "allowed")
    else:
        yield Finding("LIST", "warn", "Denied. Grant s3:ListBucket, or mount with a --manifest.")
    if not key and can_list and (ref := _any_object(store, source)):
        key = ref.key.removeprefix(source.prefix)
    if key:
        yield from _check_reading(store, ObjectRef(source.bucket, source.prefix + key))
    elif is_archive_name(archive := source.prefix.removesuffix("/")):
        yield from _check_reading(store, ObjectRef(source.bucket, archive))
    elif can_list:
        yield Finding("GET", "warn", f"Not tried, as {source} shows no object. Check the prefix.")
    else:
        yield Finding("GET", "warn", "Not tried, as no name is known. Give one with --object.")
    return key


def _any_object(store: Store, source: Source) -> ObjectRef | None:
    for page in islice(store.pages(source.bucket, source.prefix, recursive=True), PAGES_SEARCHED):
        for key, version in page.objects:
            if version.size and not version.cold:
                return ObjectRef(source.bucket, key)
    return None


def _check_reading(store: Store, ref: ObjectRef) -> Iterator[Finding]:
    seconds = []

    def read_a_byte() -> None:
        started = time.monotonic()
        store.get(ref, 0, 1)
        seconds.append(time.monotonic() - started)

    yield (reading := attempt("GET", read_a_byte, f"allowed on {store.uri(ref)}"))
    if reading.verdict != "ok":
        return
    for _ in range(LATENCY_SAMPLES):
        read_a_byte()
    typical = statistics.median(seconds[1:])  # The first one paid for the connection.
    detail = f"{typical * 1000:.0f} ms to the first byte"
    if typical > SLOW_SECONDS:
        yield Finding(
            "Latency", "warn", f"{detail}. Run near the bucket, or fill the cache with `s3mountfs warm`."
        )
    else:
        yield Finding("Latency", "ok", detail)


def _clock(connection: Connection, source: Source) -> Finding:
    """Compare our time with the store's, which it tells even when it refuses the request."""
    try:
        reply = make_client(connection).head_bucket(Bucket=source.bucket)["ResponseMetadata"]
        date = reply["HTTPHeaders"].get("date", "")
    except ClientError as refusal:
        date = refusal.response["ResponseMetadata"]["HTTPHeaders"].get("date", "")
    except (BotoCoreError, BadCredentials):
        date = ""
    try:
        skew = abs(time.time() - parsedate_to_datetime(date).timestamp())
    except ValueError:
        return Finding("Clock", "warn", "Not checked, as the store did not tell its time.")
    if skew < CLOCK_WARNING_SECONDS:
        return Finding("Clock", "ok", "agrees with the store's")
    detail = f"{skew / 60:.0f} min off the store's. Set it, as with `sudo timedatectl set-ntp true`."
    return Finding("Clock", "FAIL" if skew > CLOCK_LIMIT_SECONDS else "warn", detail)
