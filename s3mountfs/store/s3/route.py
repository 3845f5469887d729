"""All that it takes to address and sign a request to one bucket. boto3 works it out."""

from dataclasses import dataclass, field
from typing import Literal

from s3mountfs.store.connection import ORIGIN_FLAGS, Flags
from s3mountfs.store.http.transport import Network

Headers = tuple[tuple[str, str], ...]
Signature = Literal["v4", "v2", "bearer", "none"]


@dataclass(frozen=True)
class Keys:
    """Google's own sign-in has only the token."""

    access_key: str
    secret_key: str = field(repr=False)
    token: str | None = field(default=None, repr=False)
    token_header: str = "x-amz-security-token"


@dataclass(frozen=True)
class BucketAccess:
    bucket: str
    origin: str
    """The scheme and host."""
    path: str
    """Empty, or `/bucket` in path style."""
    network: Network
    region: str
    service: str
    signature: Signature
    keys: Keys | None
    credentials_cure: str
    """What to tell the user if the store refuses the keys."""
    headers: Headers = ()
    """The extra headers of every request."""
    object_headers: Headers = field(default=(), repr=False)
    """Those that HEAD and GET add, for SSE-C."""
    uri_scheme: str = "s3"
    """How messages name the bucket's objects."""
    flags: Flags = ORIGIN_FLAGS
