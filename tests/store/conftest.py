"""The store suite: what a mount needs from an S3 server, tried on a real one. See `make test-store`.

With STORE_BUCKET it uses that bucket, at STORE_ENDPOINT and with the user's own credentials. It writes only
below a new prefix, and deletes what it wrote. Without, it starts each of the servers in servers.py.
"""

import os
import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from s3mountfs.config import parse_source
from s3mountfs.model import Source
from s3mountfs.store.s3.google import GOOGLE_ENDPOINT
from tests.store.servers import SERVERS
from tests.support import wait_until
from tests.support.services import unique_bucket_name

BUCKET = os.environ.get("STORE_BUCKET", "")


class Settings(dict[str, str]):
    def __repr__(self) -> str:
        return "Settings(...)"  # pytest prints the arguments of what fails.


def _users_settings() -> Settings:
    """Read on import, before the sandbox hides the user's files and variables."""
    session = boto3.Session()
    if (credentials := session.get_credentials()) is None:
        raise pytest.UsageError("No credentials were found. Set AWS_PROFILE, or the AWS_* keys.")
    keys = credentials.get_frozen_credentials()
    found = {
        "AWS_ACCESS_KEY_ID": keys.access_key,
        "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        "AWS_SESSION_TOKEN": keys.token,
        "AWS_DEFAULT_REGION": session.region_name,
    }
    kept = ("AWS_CA_BUNDLE", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
    found |= {name: value for name, value in os.environ.items() if name in kept or "_proxy" in name.lower()}
    return Settings({name: value for name, value in found.items() if value})


USERS_SETTINGS = _users_settings() if BUCKET else Settings()


class Scratch:
    """A new prefix in a bucket. Keys are relative to it."""

    def __init__(self, source: Source, url: str | None, variables: Settings) -> None:
        self.root = source._replace(prefix=f"{source.prefix}s3mountfs-test-{secrets.token_hex(8)}/")
        self.url, self.variables = url, variables
        self.flags = ["--endpoint-url", url] if url else []
        self._written: set[str] = set()
        config = Config(
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            max_pool_connections=16,
        )
        endpoint = url or (GOOGLE_ENDPOINT if source.scheme == "gs" else None)
        self.client = boto3.Session().client("s3", endpoint_url=endpoint, config=config)

    def source(self, prefix: str = "") -> str:
        return f"{self.root}/{prefix}".removesuffix("/")

    def claim(self, key: str) -> dict[str, str]:
        """Note that a key is about to be written, so that it gets deleted."""
        self._written.add(key)
        return {"Bucket": self.root.bucket, "Key": self.root.prefix + key}

    def put(self, key: str, data: bytes = b"", **arguments: str) -> None:
        self.client.put_object(**self.claim(key), Body=data, **arguments)

    def put_many(self, objects: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self.put, objects, objects.values()))

    def get(self, key: str) -> bytes:
        return self.client.get_object(Bucket=self.root.bucket, Key=self.root.prefix + key)["Body"].read()

    def delete(self, key: str) -> None:
        self.client.delete_object(**self.claim(key))

    def clean_up(self) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self.delete, sorted(self._written, reverse=True)))
        left = self.client.list_objects_v2(Bucket=self.root.bucket, Prefix=self.root.prefix)
        assert not left.get("Contents"), f"objects are left below {self.root}"

    def make_bucket(self) -> bool:
        with suppress(BotoCoreError, ClientError):
            self.client.create_bucket(Bucket=self.root.bucket)
            return True
        return False


@pytest.fixture(scope="module", params=["yours"] if BUCKET else SERVERS)
def store(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Scratch]:
    with ExitStack() as stack:
        if BUCKET:
            source = parse_source(BUCKET if "://" in BUCKET else f"s3://{BUCKET}")
            url, variables = os.environ.get("STORE_ENDPOINT") or None, USERS_SETTINGS
        else:
            server = stack.enter_context(SERVERS[request.param](tmp_path_factory.mktemp(request.param)))
            source, url = Source("s3", unique_bucket_name(), ""), server.url
            variables = Settings(AWS_ACCESS_KEY_ID=server.access_key, AWS_SECRET_ACCESS_KEY=server.secret_key)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in variables.items():
            patch.setenv(name, value)
        scratch = Scratch(source, url, variables)
        if not BUCKET:
            wait_until(scratch.make_bucket, timeout=60, every=0.2)
        stack.callback(scratch.clean_up)
        yield scratch


@pytest.fixture(autouse=True)
def _sign_in(store: Scratch, sandbox) -> None:
    sandbox.variables |= store.variables
