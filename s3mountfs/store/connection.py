"""Where the store is, and how to sign in to it."""

import resource
from dataclasses import dataclass, field
from typing import NamedTuple

_OTHER_DESCRIPTORS = 32


class Flags(NamedTuple):
    """How users set a connection, for the cures in messages. The defaults are those of the origin."""

    endpoint_url: str = "--endpoint-url"
    profile: str = "--profile"
    region: str = "--region"
    ca_bundle: str = "with --ca-bundle"
    is_origin: bool = True
    """Only the origin has flags for anonymous access, Requester Pays and SSE-C."""

    @property
    def or_anonymous(self) -> str:
        return ", or pass --no-sign-request for a public bucket" if self.is_origin else ""

    @property
    def credentials_cure(self) -> str:
        return f"Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, choose a {self.profile}{self.or_anonymous}."


ORIGIN_FLAGS = Flags()
SHARED_CACHE_FLAGS = Flags(
    "--shared-cache-endpoint-url",
    "--shared-cache-profile",
    "--shared-cache-region",
    "in AWS_CA_BUNDLE",
    False,
)


@dataclass(frozen=True, kw_only=True)
class Connection:
    """What is left as None comes from boto3's own chain of variables and files."""

    scheme: str = "s3"
    endpoint_url: str | None = None
    region: str | None = None
    profile: str | None = None
    anonymous: bool = False
    requester_pays: bool = False
    billing_project: str | None = None
    """Who pays on gs://."""
    force_path_style: bool = False
    ca_bundle: str | None = None
    signature_version: str | None = None
    credentials_file: str | None = None
    """A JSON object of boto3 client arguments. It is read again when the store refuses its keys."""
    sse_c_key: bytes | None = field(default=None, repr=False)
    max_connections: int = 256
    retry_deadline: float = 120.0
    cache_partition: str | None = None
    flags: Flags = ORIGIN_FLAGS

    @property
    def usable_connections(self) -> int:
        """Fewer under a low limit on descriptors, so that the disk cache keeps its share of them."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return max(1, min(self.max_connections, (descriptors - _OTHER_DESCRIPTORS) // 2))
