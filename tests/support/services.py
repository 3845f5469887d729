"""S3 servers that others wrote, each run as a child process on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import boto3
import trustme
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.loaders import JSONFileLoader, Loader

from tests.support.helpers import wait_until
from tests.support.sandbox import ACCESS_KEY, SECRET_KEY

_bucket_numbers = itertools.count()


def parse_botocore_models_once() -> None:
    """Each new session would parse megabytes of JSON again, and search hundreds of folders."""
    JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))
    Loader.list_available_services = staticmethod(cache(Loader().list_available_services))


def unique_bucket_name() -> str:
    """An upload refreshes the mounts of its bucket, which must not be those of tests in other processes."""
    return f"bucket-{os.getpid()}-{next(_bucket_numbers)}"


class Service:
    """A new, empty bucket on a running server, with a boto3 client for it."""

    def __init__(self, url: str, ca_bundle: Path | None = None) -> None:
        self.url = url
        self.ca_bundle = ca_bundle
        self.name = unique_bucket_name()
        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3",
            endpoint_url=url,
            verify=str(ca_bundle) if ca_bundle else None,
            config=Config(s3={"addressing_style": "path"}, retries={"total_max_attempts": 1}),
        )
        wait_until(self._answers, timeout=60, every=0.1)
        self.client.create_bucket(Bucket=self.name)

    def source(self, prefix: str = "") -> str:
        return f"s3://{self.name}/{prefix}".removesuffix("/")

    def put(self, key: str, data: bytes | str = b"") -> bytes:
        data = data.encode() if isinstance(data, str) else data
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return data

    def put_many(self, objects: Mapping[str, bytes | str]) -> None:
        for key, data in objects.items():
            self.put(key, data)

    def get(self, key: str) -> bytes:
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key: str) -> None:
        self.client.delete_object(Bucket=self.name, Key=key)

    def _answers(self) -> bool:
        try:
            self.client.list_buckets()
        except (BotoCoreError, ClientError):
            return False
        return True


@contextmanager
def run_moto(folder: Path) -> Iterator[str]:
    """Yield the server's URL."""
    port = free_port()
    with running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], folder, {}):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def run_minio(folder: Path, authority: trustme.CA | None = None) -> Iterator[str]:
    """Yield the server's URL, which is HTTPS if there is an authority to sign its certificate."""
    program = shutil.which("minio")
    assert program, "minio is not on PATH; conda-forge has it as minio-server"
    certificates = folder / "certificates"
    certificates.mkdir()
    if authority:
        issued = authority.issue_cert("127.0.0.1")
        issued.private_key_pem.write_to_path(certificates / "private.key")
        issued.cert_chain_pems[0].write_to_path(certificates / "public.crt")
    address = f"127.0.0.1:{free_port()}"
    command = [
        program,
        "server",
        str(folder / "data"),
        "--address",
        address,
        "--certs-dir",
        str(certificates),
    ]
    variables = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    with running(command, folder, variables):
        yield f"{'https' if authority else 'http'}://{address}"
    shutil.rmtree(folder / "data", ignore_errors=True)


@contextmanager
def running(command: list[str], folder: Path, variables: dict[str, str]) -> Iterator[None]:
    with (folder / "server.log").open("wb") as log:
        process = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
