"""All that it takes to send a request to one bucket. boto3 works it out, and workers get a copy."""

from dataclasses import dataclass, field
from typing import Literal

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
class Network:
    """How to get to a host."""

    proxy: str = field(default="", repr=False)
    ca_bundle: str | None = None
    """A file or a folder. None accepts any certificate."""
    ca_file: str = ""
    """Trusted in place of the bundle's file, or beside its folder."""
    host_and_port: str = ""
    """What connections are made to: the proxy, if there is one."""
    addresses: tuple[str, ...] = ()
    """What DNS has said of that host. New connections take them in turn."""


@dataclass(frozen=True)
class Route:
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
