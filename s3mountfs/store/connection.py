"""Where the store is, and how to sign in to it."""

import resource
from dataclasses import dataclass, field

_OTHER_DESCRIPTORS = 32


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
    max_connections: int = 128
    retry_deadline: float = 120.0
    cache_partition: str | None = None

    @property
    def usable_connections(self) -> int:
        """Fewer under a low limit on descriptors, so that the disk cache keeps its share of them."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return max(1, min(self.max_connections, (descriptors - _OTHER_DESCRIPTORS) // 2))
