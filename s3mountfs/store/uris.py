"""Takes the URI of an object apart. Callers word their own errors."""

import re

from s3mountfs.model import ObjectRef

SCHEMES = ("s3", "gs")
MAX_KEY_BYTES = 1024
# Not urlsplit: "?", "#" and "%" are ordinary characters in a key.
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)/?(.*)", re.DOTALL)
# Wider than AWS's rule of today, because old buckets and other stores allow more.
is_bucket_name = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,254}").fullmatch


def split_uri(text: str) -> tuple[str, ObjectRef] | None:
    """The scheme in lower case, and the rest unchecked. None for text that is no URI."""
    match = _URI.fullmatch(text) if "://" in text else None
    return (match[1].lower(), ObjectRef(match[2], match[3])) if match else None
