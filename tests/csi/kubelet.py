"""Runs a driver and a mounter, and makes kubelet's calls."""

import itertools
import json
import subprocess
from pathlib import Path
from typing import Any, Self

import grpc

from s3mountfs.csi import volume
from s3mountfs.csi.protocol import load_methods
from tests.support import Sandbox, wait_until
from tests.support.processes import mountpoints_below
from tests.support.sandbox import COMMAND

METHODS = {method.name: method for method in load_methods()}
NODE_KEY = "key-of-the-node"
TRUSTED = "trusted"
"""The namespace that may use the node's credentials."""


def keys(name: str) -> dict[str, str]:
    return {"AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": f"secret-of-{name}"}


def volume_context(
    attributes: dict[str, str],
    namespace: str = "team",
    account: str = "default",
    token: str = "secret-of-pod",
) -> dict[str, str]:
    tokens = json.dumps({"sts.amazonaws.com": {"token": token}})
    return {**attributes, volume.NAMESPACE: namespace, volume.SERVICE_ACCOUNT: account, volume.TOKENS: tokens}


class Kubelet:
    def __init__(self, sandbox: Sandbox, default_endpoint: str) -> None:
        self._root, self.state_dir = sandbox.root, sandbox.root / "state"
        self.socket = sandbox.root / "plugins_registry/s3mountfs.sock"
        self.socket.parent.mkdir()
        self._environment = sandbox.environment(
            {
                **keys(NODE_KEY),
                "AWS_ENDPOINT_URL": default_endpoint,
                "S3MOUNTFS_CACHE_DIR": str(sandbox.cache_dir),
                "S3MOUNTFS_WORKERS": "1",
            }
        )
        self._processes: list[subprocess.Popen[bytes]] = []
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        self.mounter = self.start_mounter()
        self.driver = self.start_driver()
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes:
            process.kill()
            process.wait()

    @property
    def log(self) -> str:
        return (self._root / "log").read_text()

    def start_driver(self) -> subprocess.Popen[bytes]:
        flags = "--kubelet-dir", self._root, "--node-name", "node1", "--node-credentials-for", TRUSTED
        return self._start(*flags, says="listens on")

    def start_mounter(self) -> subprocess.Popen[bytes]:
        return self._start("mounter", says="mounter is ready")

    def call(self, name: str, timeout: float = 60, **fields: object) -> Any:
        method = METHODS[name]
        with grpc.insecure_channel(f"unix:{self.socket}") as channel:
            call = channel.unary_unary(
                f"/{method.service}/{name}", method.request.SerializeToString, method.response.FromString
            )
            return call(method.request(**fields), timeout=timeout)

    def new_target(self) -> Path:
        pod = self._root / "pods" / str(next(self._numbers))
        pod.mkdir(parents=True)
        return pod / "mount"

    def publish(self, context: dict[str, str], target: Path | None = None, **fields: Any) -> Path:
        target = target or self.new_target()
        defaults = {"volume_id": "id", "target_path": str(target), "volume_capability": {"mount": {}}}
        self.call("NodePublishVolume", volume_context=context, **defaults | fields)
        return target

    def unpublish(self, target: Path) -> None:
        self.call("NodeUnpublishVolume", volume_id="id", target_path=str(target))

    def unpublish_all(self) -> None:
        for pod in self._root.glob("pods/*"):
            self.unpublish(pod / "mount")
            pod.rmdir()

    def leftovers(self) -> list[Path]:
        return [*mountpoints_below(self._root), *(self.state_dir / "mounts").iterdir()]

    def _start(self, *arguments: object, says: str) -> subprocess.Popen[bytes]:
        with (self._root / "log").open("ab") as log:
            before, command = log.tell(), [*COMMAND, "csi", "--state-dir", self.state_dir, *arguments]
            process = subprocess.Popen(command, env=self._environment, stdout=log, stderr=log)
        self._processes.append(process)
        wait_until(lambda: says in self.log[before:] or process.poll() is not None)
        assert process.poll() is None, self.log
        return process
