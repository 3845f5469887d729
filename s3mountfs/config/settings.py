"""The one definition of every option."""

# ruff: noqa: RUF009 (option() makes a dataclass field)

from __future__ import annotations

import base64
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from s3mountfs.cache.shared.location import Location
from s3mountfs.config import machine, values
from s3mountfs.config.option import Option, suggestion
from s3mountfs.config.source import parse_source, shared_cache
from s3mountfs.errors import ConfigError
from s3mountfs.ipc.state import MOST_WORKERS
from s3mountfs.manifests.options import FORMATS, LABEL_SEPARATORS, LAYOUTS, SEPARATORS, ManifestOptions
from s3mountfs.model import KIB, MIB, Source
from s3mountfs.store.connection import SHARED_CACHE_FLAGS, Connection

CONNECTION = "Connection"
CONTENTS = "What the mount shows"
CACHING = "Cache and speed"
SHARED_CACHE = "Shared cache"
ACCESS = "Access"
MONITORING = "Logs and metrics"

SSE_C_KEY_BYTES = 32
MIN_CHUNKS_IN_MEMORY = 4
_SHARED_CACHE_DEADLINE = 1.0


def option(group: str, parser: Callable[[object], object], metavar: str, default: object, help: str) -> Any:
    """A field that users can set. A callable default is worked out late, and a tuple makes it repeatable."""
    metadata = {
        "group": group,
        "parser": parser,
        "metavar": metavar,
        "help": help,
        "repeatable": isinstance(default, tuple),
    }
    if callable(default):
        return dataclasses.field(default_factory=default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def switch(group: str, help: str) -> Any:
    return option(group, values.switch, "", False, help)


# fmt: off
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything about one mount. `Settings.resolve` makes one from what a user wrote."""

    source: Source
    mountpoint: Path

    endpoint_url: str | None = option(CONNECTION, values.endpoint, "URL", None,
        "Address of an S3-compatible store.")
    region: str | None = option(CONNECTION, values.region, "NAME", None,
        "The bucket's region. Default: found by itself.")
    profile: str | None = option(CONNECTION, values.text, "NAME", None,
        "Profile in ~/.aws to sign in with.")
    credentials_file: str | None = option(CONNECTION, values.readable_file, "FILE", None,
        "JSON object of boto3 client arguments.")
    no_sign_request: bool = switch(CONNECTION,
        "Read a public bucket without credentials.")
    requester_pays: bool = switch(CONNECTION,
        "Accept the charges of a Requester Pays bucket.")
    billing_project: str | None = option(CONNECTION, values.project, "PROJECT", None,
        "Google project that pays for a Requester Pays bucket on gs://.")
    force_path_style: bool = switch(CONNECTION,
        "Put the bucket in the path, not the host name. Default with a custom endpoint.")
    ca_bundle: str | None = option(CONNECTION, values.readable_file, "FILE", None,
        "Certificates to trust for HTTPS.")
    signature_version: str | None = option(CONNECTION, values.Choice("s3v4", "s3"), "s3v4|s3", None,
        "Use s3 for old stores. Default: s3v4.")
    sse_c_key_file: str | None = option(CONNECTION, values.readable_file, "FILE", None,
        "Key of SSE-C objects: 32 bytes, raw or in base64.")
    max_connections: int | None = option(CONNECTION, values.integer(1, 4096), "N", None,
        "Most requests at a time. Default: 256, and down to 128 under a small --memory-limit.")
    retry_deadline: float = option(CONNECTION, values.seconds, "SECONDS", 120.0,
        "How long a failing request is retried. Default: 120.")

    manifest: tuple[str, ...] = option(CONTENTS, values.manifest_location, "auto|off|LOCATION", ("auto",),
        "Take the names from a manifest: a URI, a local file or a brace pattern. Default: auto.")
    manifest_format: str | None = option(CONTENTS, values.Choice(*FORMATS), "FORMAT", None,
        "The manifest's format. Default: recognised from its content.")
    manifest_key: tuple[str, ...] = option(CONTENTS, values.field, "FIELD[=FOLDER]", (),
        "What names a file in each row: a field's path, a column's number from 1, or a template.")
    manifest_label: str | None = option(CONTENTS, values.field, "FIELD", None,
        "Field or column whose value is the folder that each file shows in.")
    manifest_label_separator: str | None = option(CONTENTS, values.Choice(*LABEL_SEPARATORS), "NAME", None,
        "What separates several labels in one cell: tab, comma, semicolon, bar, space or none.")
    manifest_separator: str | None = option(CONTENTS, values.Choice(*SEPARATORS), "NAME", None,
        "What separates columns: tab, comma, semicolon, bar or space. Default: found in the first lines.")
    manifest_ignore: tuple[str, ...] = option(CONTENTS, values.field, "WORD", (),
        "A word among the manifest's names that is no file, such as a header or a total.")
    manifest_url_key: tuple[str, ...] = option(CONTENTS, values.text, "FIELD", (),
        "Field that holds an http(s) URL to show as a file.")
    manifest_layout: str | None = option(CONTENTS, values.Choice(*LAYOUTS), "LAYOUT", None,
        "Where an imaginaire dataset keeps its objects. Default: found by probing.")
    as_of: datetime | None = option(CONTENTS, values.moment, "TIME", None,
        "Show a versioned bucket as it was then. ISO 8601, in UTC unless it has a zone.")
    allow_missing: bool = switch(CONTENTS,
        "Mount although objects of the manifest, or versions that --as-of needs, are missing.")
    archives: bool = switch(CONTENTS,
        "Show each tar and zip as a folder too.")
    archive_encoding: str | None = option(CONTENTS, values.encoding, "NAME", None,
        "Code page of the names in archives that are not in UTF-8, such as cp932.")

    cache_dir: Path = option(CACHING, values.path, "DIR", machine.default_cache_dir,
        "Where the disk cache lives. Default: ~/.cache/s3mountfs.")
    cache_size: int | None = option(CACHING, values.size(), "SIZE", None,
        "Limit of the disk cache; 0 turns it off. Default: half of the free space; less on a network.")
    cache_partition: str | None = option(CACHING, values.text, "NAME", None,
        "Share cached data only with mounts that give the same name. The limit stays common to all.")
    memory_limit: int = option(CACHING, values.size(machine.MIN_MEMORY_LIMIT), "SIZE",
        machine.default_memory_limit,
        "Memory for chunks, read-ahead and cache writes. Default: a quarter of RAM, up to 4GiB.")
    chunk_size: int = option(CACHING, values.size(64 * KIB, 64 * MIB), "SIZE", MIB,
        "Unit of fetching and caching. Default: 1MiB.")
    metadata_ttl: float = option(CACHING, values.lifetime, "SECONDS", 300.0,
        "How long names and sizes are trusted, or `indefinite`. Default: 300.")
    prefetch: str = option(CACHING, values.Choice("auto", "off", "all"), "auto|off|all", "auto",
        "Fetch the files that will be read next, none, or all from the start. Default: auto.")
    read_pattern: str = option(CACHING, values.Choice("auto", "random", "sequential"),
        "auto|random|sequential", "auto",
        "How large files are read. Use random for token files and others under mmap. Default: auto.")
    nodes: int = option(CACHING, values.integer(1, 1_000_000), "N", machine.job_nodes,
        "Nodes that share the reading of a dataset. Default: from torchrun's or Slurm's variables, or 1.")
    workers: int = option(CACHING, values.integer(1, MOST_WORKERS), "N", machine.default_workers,
        "Processes that fetch, cache and deliver data. Default: half of the usable cores, from 2 to 16.")
    driver: str = option(CACHING, values.Choice("kernel", "fusepy"), "kernel|fusepy", "kernel",
        "Speak the kernel's protocol, or go through mfusepy and libfuse, which is slower. Default: kernel.")

    shared_cache: Source | None = option(SHARED_CACHE, shared_cache, "s3://BUCKET/PREFIX", None,
        "A bucket near the nodes that keeps what any of them has fetched.")
    shared_cache_endpoint_url: str | None = option(SHARED_CACHE, values.endpoint, "URL", None,
        "Address of its store. Default: boto3's, never --endpoint-url.")
    shared_cache_profile: str | None = option(SHARED_CACHE, values.text, "NAME", None,
        "Profile to sign in there with. Default: boto3's chain, never --profile.")
    shared_cache_region: str | None = option(SHARED_CACHE, values.region, "NAME", None,
        "Its region. Default: found by itself.")

    allow_other: bool = switch(ACCESS,
        "Let other users read the mount.")
    uid: int = option(ACCESS, values.user, "USER", os.getuid,
        "Owner of every file. Default: you.")
    gid: int = option(ACCESS, values.group, "GROUP", os.getgid,
        "Group of every file. Default: yours.")
    file_mode: int = option(ACCESS, values.mode, "MODE", 0o444,
        "Permissions of files. Default: 0444.")
    dir_mode: int = option(ACCESS, values.mode, "MODE", 0o555,
        "Permissions of folders. Default: 0555.")

    log_file: Path | None = option(MONITORING, values.path, "FILE", None,
        "Where to log. Default: under ~/.local/state/s3mountfs, or stderr in the foreground.")
    debug: bool = switch(MONITORING,
        "Log in detail.")
    metrics_port: int | None = option(MONITORING, values.integer(1, 65535), "PORT", None,
        "Serve Prometheus metrics on this port.")
    metrics_address: str = option(MONITORING, values.text, "ADDRESS", "127.0.0.1",
        "Address to serve them on. Default: 127.0.0.1.")
    # fmt: on

    def __post_init__(self) -> None:
        manifests = self.manifest_options()  # These check themselves.
        if self.as_of and (manifests.explicit or manifests.keys or manifests.url_keys or manifests.label):
            raise ConfigError(
                "--as-of takes the names from the bucket's history, and uses no manifest. "
                "Leave out either --as-of or the --manifest options."
            )
        if self.no_sign_request and (self.requester_pays or self.billing_project):
            flag = "--requester-pays" if self.requester_pays else "--billing-project"
            raise ConfigError(f"{flag} needs credentials to bill. Leave out --no-sign-request.")
        if self.memory_limit < MIN_CHUNKS_IN_MEMORY * self.chunk_size:
            raise ConfigError(
                f"A memory limit of {values.format_size(self.memory_limit)} holds fewer than "
                f"{MIN_CHUNKS_IN_MEMORY} chunks. Raise --memory-limit or lower --chunk-size."
            )
        if location := self.shared_location():
            location.refuse_overlap(self.source)

    @classmethod
    def resolve(
        cls,
        source: str,
        mountpoint: str | os.PathLike[str],
        given: Mapping[str, Any],
        from_file: Mapping[str, Any] | None = None,
    ) -> Settings:
        """Lay parsed options in order: `given` over the S3MOUNTFS_* variables over `from_file`."""
        try:
            folder = values.path(mountpoint)
        except ValueError as error:
            raise ConfigError(f"The mountpoint: {error}.") from None
        chosen = {**(from_file or {}), **from_environment(OPTIONS.keys() - given.keys()), **given}
        _require_shared_cache(given, chosen)
        return cls(source=parse_source(source), mountpoint=folder, **chosen)

    @property
    def kernel_read_ahead(self) -> int:
        """Also how much the kernel reads around a page fault."""
        return 32 * KIB if self.read_pattern == "random" else MIB

    def connection(self) -> Connection:
        return Connection(
            scheme=self.source.scheme,
            endpoint_url=self.endpoint_url,
            region=self.region,
            profile=self.profile,
            anonymous=self.no_sign_request,
            requester_pays=self.requester_pays,
            billing_project=self.billing_project,
            force_path_style=self.force_path_style,
            ca_bundle=self.ca_bundle,
            signature_version=self.signature_version,
            credentials_file=self.credentials_file,
            sse_c_key=_read_sse_c_key(self.sse_c_key_file) if self.sse_c_key_file else None,
            max_connections=self.max_connections or machine.default_connections(self.memory_limit),
            retry_deadline=self.retry_deadline,
            cache_partition=self.cache_partition,
        )

    def shared_location(self) -> Location | None:
        return _shared_location({name: getattr(self, name) for name in SHARED_CACHE_OPTIONS})

    def manifest_options(self) -> ManifestOptions:
        return ManifestOptions(
            locations=self.manifest,
            format=self.manifest_format,
            keys=self.manifest_key,
            url_keys=self.manifest_url_key,
            layout=self.manifest_layout,
            label=self.manifest_label,
            separator=self.manifest_separator,
            label_separator=self.manifest_label_separator,
            ignored=self.manifest_ignore,
            allow_missing=self.allow_missing,
        )


OPTIONS = {
    field.name: Option(field.name, **field.metadata)
    for field in dataclasses.fields(Settings)
    if field.metadata
}
CONNECTION_OPTIONS = {name: option for name, option in OPTIONS.items() if option.group == CONNECTION}
SHARED_CACHE_OPTIONS = {name: option for name, option in OPTIONS.items() if option.group == SHARED_CACHE}


def from_environment(names: Iterable[str]) -> dict[str, Any]:
    """Parse the variables of these options. An empty one counts as unset."""
    parsed = {}
    for option in (OPTIONS[name] for name in names):
        if value := os.environ.get(option.variable, "").strip():
            parsed[option.name] = option.parse(
                value.splitlines() if option.repeatable else value, option.variable
            )
    return parsed


def from_keywords(keywords: Mapping[str, object], known: Mapping[str, Option] = OPTIONS) -> dict[str, Any]:
    """Parse the options of a Python call. None counts as not given."""
    for name in keywords.keys() - known.keys():
        raise ConfigError(f"There is no option {name!r}. {suggestion(name, known)}")
    return {name: known[name].parse(value, name) for name, value in keywords.items() if value is not None}


def resolve_connection(given: Mapping[str, Any]) -> Connection:
    """The connection for work that needs no mount, from parsed options and the variables."""
    chosen = {**from_environment(CONNECTION_OPTIONS.keys() - given.keys()), **given}
    unused = Path("/")
    return Settings(source=Source("s3", "", ""), mountpoint=unused, cache_dir=unused, **chosen).connection()


def resolve_shared_location(given: Mapping[str, Any]) -> Location | None:
    """Like `resolve_connection`."""
    chosen = {**from_environment(SHARED_CACHE_OPTIONS.keys() - given.keys()), **given}
    _require_shared_cache(given, chosen)
    return _shared_location(chosen)


def _require_shared_cache(given: Mapping[str, Any], chosen: Mapping[str, Any]) -> None:
    """Variables and files may describe a shared cache that only some mounts use."""
    for name, option in SHARED_CACHE_OPTIONS.items():
        if given.get(name) and chosen.get("shared_cache") is None:
            raise ConfigError(f"{option.flag} needs --shared-cache s3://BUCKET/PREFIX.")


def _shared_location(chosen: Mapping[str, Any]) -> Location | None:
    if chosen.get("shared_cache") is None:
        return None
    connection = Connection(
        scheme=chosen["shared_cache"].scheme,
        endpoint_url=chosen.get("shared_cache_endpoint_url"),
        profile=chosen.get("shared_cache_profile"),
        region=chosen.get("shared_cache_region"),
        retry_deadline=_SHARED_CACHE_DEADLINE,
        flags=SHARED_CACHE_FLAGS,
    )
    return Location(chosen["shared_cache"], connection)


def _read_sse_c_key(name: str) -> bytes:
    try:
        with open(name, "rb") as file:
            content = file.read(KIB)
    except OSError as error:
        raise ConfigError(f"Cannot read the SSE-C key in {name!r}: {error.strerror}.") from None
    text = content.removeprefix(b"\xef\xbb\xbf").strip()
    for key in (content, content.removesuffix(b"\n"), text):
        if len(key) == SSE_C_KEY_BYTES:
            return key
    try:
        if len(key := base64.b64decode(text, validate=True)) == SSE_C_KEY_BYTES:
            return key
    except ValueError:
        pass
    raise ConfigError(f"{name!r} is not an SSE-C key, which is {SSE_C_KEY_BYTES} bytes, raw or in base64.")
