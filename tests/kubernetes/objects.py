"""The Kubernetes objects of the tests. Those that users get are read from configs/ and the manual."""

import re
import sys
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).parents[2]
IMAGE = "localhost/box:1"
Object = dict[str, Any]


def shipped(package: Path = ROOT / "s3mountfs") -> list[Object]:
    """configs/kubernetes.yaml. In place of our image, its pods get this Python and `package`."""
    objects = list(yaml.safe_load_all((ROOT / "configs/kubernetes.yaml").read_text()))
    for daemon_set in objects[1:]:
        spec = daemon_set["spec"]["template"]["spec"]
        lend_python(spec, {"/image/s3mountfs": package})
        container = spec["containers"][0]
        container |= {"image": IMAGE, "command": [sys.executable, "-m", "s3mountfs"]}
        container["env"].append({"name": "PYTHONPATH", "value": "/image"})
    return objects


def from_manual(kind: str) -> Object:
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    return next(each for each in yaml.safe_load_all("---\n".join(examples)) if each.get("kind") == kind)


def lend_python(spec: Object, more: dict[str, Path] | None = None) -> None:
    """With its libraries and packages. s3mountfs is not among them, as it is installed from the checkout."""
    folders = filter(Path.exists, map(Path, ("/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix)))
    for number, (inside, outside) in enumerate(
        ({str(each): each for each in folders} | (more or {})).items()
    ):
        spec["volumes"].append({"name": f"lent{number}", "hostPath": {"path": str(outside)}})
        mount = {"name": f"lent{number}", "mountPath": inside, "readOnly": True}
        spec["containers"][0]["volumeMounts"].append(mount)


def secret(name: str, key: str, password: str, namespace: str = "default") -> Object:
    keys = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": password}
    return named("Secret", name, namespace) | {"stringData": keys}


def inline(attributes: dict[str, str], secret: str | None = "s3") -> Object:
    reference = {"nodePublishSecretRef": {"name": secret}} if secret else {}
    return {"csi": {"driver": "s3mountfs", "volumeAttributes": attributes, **reference}}


def pod(name: str, volume: Object, namespace: str = "default", **mount_options: str) -> Object:
    """It sleeps, with the volume on /data."""
    container = {"name": "main", "volumeMounts": [{"name": "data", "mountPath": "/data", **mount_options}]}
    spec = {"containers": [container], "volumes": [{"name": "data", **volume}]}
    return unprivileged(named("Pod", name, namespace) | {"spec": spec})


def unprivileged(pod: Object) -> Object:
    pod["spec"] |= {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 1}
    rights = {"runAsUser": 1000, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    pod["spec"]["containers"][0] |= {"image": IMAGE, "securityContext": rights}
    return pod


def named(kind: str, name: str, namespace: str = "default") -> Object:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}}
