"""All of the checks, in their order."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from s3mountfs.config import parse_source
from s3mountfs.config.settings import resolve_connection, resolve_shared_location
from s3mountfs.doctor.findings import Finding, attempt
from s3mountfs.doctor.machine import check_machine
from s3mountfs.doctor.shared_cache import check_shared_cache
from s3mountfs.doctor.store import check_store
from s3mountfs.doctor.trial import mount_sample, mount_source


def examine(
    source: str | None,
    key: str | None,
    options: Mapping[str, object],
    cache_dir: Path,
    shared: Mapping[str, object],
) -> Iterator[Finding]:
    """`options` are the connection's flags, and `shared` those of the shared cache."""
    bucket = parse_source(source) if source else None
    connection, location = resolve_connection(options), resolve_shared_location(shared)

    def checks() -> Iterator[Finding]:
        nonlocal key
        yield from check_machine(cache_dir)
        key = yield from check_store(connection, bucket, key)
        if location:
            yield from check_shared_cache(location, bucket, bool(connection.sse_c_key))

    has_failed = False
    for finding in checks():
        has_failed |= finding.verdict == "FAIL"
        yield finding
    if not has_failed:  # Otherwise it would only repeat the failure.
        yield attempt(
            "Mount", lambda: mount_source(source, key, options, cache_dir) if source else mount_sample()
        )
