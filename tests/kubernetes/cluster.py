"""kubectl on the cluster that cluster.sh has started, and a look at its node from outside."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tests.support import wait_until

WORK = Path("/var/lib/cluster")
ADDRESS = "10.200.0.1"
KUBECTL = ("kubectl", "--kubeconfig", str(WORK / "kubeconfig"))
SYSTEM = ("--namespace", "kube-system")


def kubectl(*arguments: object, input: str | None = None) -> str:
    command = [*KUBECTL, *map(str, arguments)]
    result = subprocess.run(command, input=input, capture_output=True, text=True, timeout=90)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def apply(*objects: dict[str, Any]) -> None:
    kubectl("apply", "--validate=strict", "-f", "-", input="\n".join(map(json.dumps, objects)))


def get(*arguments: str) -> list[dict[str, Any]]:
    return json.loads(kubectl("get", *arguments, "--output", "json"))["items"]


def system_pods(app: str) -> dict[str, bool]:
    """For each pod of one of our DaemonSets that runs, whether it is terminating."""
    pods = (pod for pod in get("pods", *SYSTEM, f"--selector=app=s3mountfs-{app}") if is_running(pod))
    return {pod["metadata"]["name"]: "deletionTimestamp" in pod["metadata"] for pod in pods}


def is_running(pod: dict[str, Any]) -> bool:
    return any("running" in status["state"] for status in pod["status"].get("containerStatuses", ()))


def await_running(*names: str, namespace: str = "default") -> None:
    kubectl("wait", "--for=condition=Ready", "--timeout=60s", "--namespace", namespace, "pod", *names)


def run_in(pod: str, *command: object, namespace: str = "default") -> str:
    return kubectl("exec", "--namespace", namespace, pod, "--", *command)


def command_lines() -> Iterator[tuple[int, str]]:
    """Of the cluster's processes, which are all that this PID namespace has."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            yield int(folder.name), (folder / "cmdline").read_text().replace("\0", " ").strip()


def processes(*words: str) -> set[int]:
    return {pid for pid, line in command_lines() if all(word in line for word in words)}


def kill(pids: set[int]) -> None:
    assert pids
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def kubelet() -> int:
    return min(wait_until(lambda: processes("kubelet --config")))  # Others are its forks.


def on_node(path: str) -> Path:
    return Path(f"/proc/{kubelet()}/root{path}")


def mount_table_of_node() -> list[str]:
    return Path(f"/proc/{kubelet()}/mountinfo").read_text().splitlines()


def reboot() -> None:
    """A power cut: all processes, mounts and /run go, and /var stays."""
    old = kubelet()
    kill({pid for pid, line in command_lines() if line.startswith("bash ") and line.endswith(" --node")})
    wait_until(lambda: kubelet() != old)
