"""Other people's S3 servers, on loopback and with telemetry off."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support import wait_until
from tests.support.sandbox import ACCESS_KEY, SECRET_KEY
from tests.support.services import free_port, run_minio, running


class Server(NamedTuple):
    url: str
    access_key: str = ACCESS_KEY
    secret_key: str = SECRET_KEY


@contextmanager
def minio(folder: Path) -> Iterator[Server]:
    with run_minio(folder) as url:
        yield Server(url)


@contextmanager
def rclone(folder: Path) -> Iterator[Server]:
    (folder / "data").mkdir()
    address = f"127.0.0.1:{free_port()}"
    flags = ["--addr", address, "--auth-key", f"{ACCESS_KEY},{SECRET_KEY}", "--config", "/dev/null"]
    with running(["rclone", "serve", "s3", *flags, str(folder / "data")], folder, {}):
        yield Server(f"http://{address}")


@contextmanager
def seaweedfs(folder: Path) -> Iterator[Server]:
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    settings = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "s3": "true",
        "s3.port.iceberg": 0,
        "s3.config": folder / "s3.json",
    }
    with running(["weed", "server", *(f"-{name}={value}" for name, value in settings.items())], folder, {}):
        yield Server(f"http://127.0.0.1:{ports['s3.port']}")


@contextmanager
def garage(folder: Path) -> Iterator[Server]:
    address, rpc, secret = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}", "1" * 64
    server = Server(f"http://{address}", "GK" + "0" * 24, "0" * 64)
    (folder / "garage.toml").write_text(
        f"""
        metadata_dir = "{folder}/meta"
        data_dir = "{folder}/data"
        replication_factor = 1
        rpc_bind_addr = "{rpc}"
        rpc_public_addr = "{rpc}"
        rpc_secret = "{secret}"
        [s3_api]
        s3_region = "us-east-1"
        api_bind_addr = "{address}"
        """
    )
    program = ["garage", "--config", str(folder / "garage.toml")]

    def run(*arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*program, *arguments], capture_output=True, text=True, check=check, timeout=60)

    with running([*program, "server"], folder, {}):
        wait_until(lambda: run("status", check=False).returncode == 0, every=0.2)
        run("layout", "assign", "--zone", "here", "--capacity", "1G", run("node", "id").stdout[:16])
        run("layout", "apply", "--version", "1")
        run("key", "import", "--yes", server.access_key, server.secret_key)
        run("key", "allow", "--create-bucket", server.access_key)
        yield server


SERVERS = {server.__name__: server for server in (minio, seaweedfs, garage, rclone)}
