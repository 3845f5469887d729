"""URLs behind the backend interface. They need no login, so one route serves for all time."""

from pathlib import Path
from typing import NamedTuple

from s3mountfs.store.backend import AttemptOptions, Backend
from s3mountfs.store.connection import Connection
from s3mountfs.store.http.transport import Transport
from s3mountfs.store.retry import stall_seconds
from s3mountfs.store.urls.client import UrlClient


class UrlRoute(NamedTuple):
    ca_bundle: str | None
    spool_dir: Path | None
    bucket: str = ""

    def connect(self, transport: Transport) -> UrlClient:
        return UrlClient(transport, self.ca_bundle, self.spool_dir)


class UrlBackend(Backend):
    """It has no HEAD: some servers lack that, and a presigned URL is valid for one method."""

    def __init__(self, connection: Connection, spool_dir: Path | None) -> None:
        super().__init__(AttemptOptions(stall_seconds(connection.retry_deadline)))
        self._route = UrlRoute(connection.ca_bundle, spool_dir)

    def route(self, bucket: str, now: float) -> UrlRoute:
        return self._route
