"""s3:// and gs:// URIs."""

import re

from s3mountfs.errors import ConfigError
from s3mountfs.model import ObjectRef, Source
from s3mountfs.store.connection import ORIGIN_FLAGS, SHARED_CACHE_FLAGS, Flags
from s3mountfs.store.uris import MAX_KEY_BYTES, SCHEMES, is_bucket_name, split_uri

_ACCESS_POINT = re.compile(r"arn:[\w-]+:s3[\w-]*:[\w-]*:\d+:")
_BUCKET_ARN = re.compile(r"arn:[\w-]+:s3:::([\w./-]+)")
_HOST_AND_PORT = re.compile(r"[\w.-]+:\d{1,5}")


def parse_source(text: str, flags: Flags = ORIGIN_FLAGS) -> Source:
    """Read what to mount. The prefix is a folder, with or without its last slash."""
    scheme, bucket, key = _split(text, "a source", "PREFIX", flags)
    folder = key.rstrip("/")
    if folder.endswith("*"):
        raise ConfigError(f"{text!r} ends in a wildcard. Name the folder itself.")
    return Source(scheme, bucket, f"{folder}/" if folder else "")


def shared_cache(value: object) -> Source:
    """The parser of --shared-cache."""
    if not isinstance(value, str) or not value.lower().startswith(("s3://", "gs://")):
        raise ValueError(
            "expected s3:// or gs://BUCKET/PREFIX, with its store's address in --shared-cache-endpoint-url"
        )
    try:
        return parse_source(value, SHARED_CACHE_FLAGS)
    except ConfigError as error:
        raise ValueError(str(error).removesuffix(".")) from None


def parse_object_uri(text: str) -> tuple[str, ObjectRef]:
    """Read the URI of one object, as its scheme and its place."""
    scheme, bucket, key = _split(text, "the URI of an object", "KEY", ORIGIN_FLAGS)
    if not key or key.endswith("/"):
        raise ConfigError(f"{text!r} names no object. Write {scheme}://{bucket}/KEY.")
    return scheme, ObjectRef(bucket, key)


def _split(text: str, kind: str, part: str, flags: Flags) -> tuple[str, str, str]:
    scheme, (bucket, key) = split_uri(text) or ("", ObjectRef("", ""))
    rest = text[len(scheme) + len("://") :] if scheme else text
    if _ACCESS_POINT.match(rest):
        raise ConfigError(
            f"Name an access point by its alias, not its ARN: s3://NAME-...-s3alias/{part}. "
            "`aws s3control get-access-point` shows the alias."
        )
    if scheme in ("http", "https") or _HOST_AND_PORT.fullmatch(bucket):
        raise ConfigError(
            f"Write s3://BUCKET/{part}, and give the store's address with {flags.endpoint_url}."
        )
    if bucket_arn := _BUCKET_ARN.fullmatch(rest):
        raise ConfigError(f"Name a bucket without its ARN: s3://{bucket_arn[1]}.")
    # A secret key may hold slashes, and must not be echoed after a mistyped scheme either.
    if "@" in bucket or (":" in (bucket if scheme else text) and "@" in rest):
        raise ConfigError(f"Credentials don't belong in the URI. Use {flags.profile} or --credentials-file.")
    if scheme not in SCHEMES:
        raise ConfigError(f"{text!r} is not {kind}. Write s3://BUCKET/{part} or gs://BUCKET/{part}.")
    if not is_bucket_name(bucket):
        raise ConfigError(f"{bucket!r} is not a bucket name, which has letters, digits, '.', '-' and '_'.")
    try:
        length = len(key.encode())
    except UnicodeEncodeError:
        raise ConfigError(f"{text!r} is not valid UTF-8, so no key can match it.") from None
    if length > MAX_KEY_BYTES or "\0" in key:
        raise ConfigError(f"A key has at most {MAX_KEY_BYTES} bytes and no NUL.")
    return scheme, bucket, key
