"""Answers kubelet: its questions to a new plugin, and CSI's Identity and Node services."""

import logging
import signal
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc

from s3mountfs import control
from s3mountfs._version import __version__
from s3mountfs.csi.node import InProgress, Node, TargetTaken
from s3mountfs.csi.protocol import Method, load_methods
from s3mountfs.csi.volume import parse_volume
from s3mountfs.errors import ConfigError, MountError, S3MountError, printable

log = logging.getLogger(__name__)

NAME = "s3mountfs"
_MOST_CALLS = 1024
"""So many that volumes whose stores hang cannot hold up the others."""
# After a final code, kubelet takes the volume for unmounted. UNAVAILABLE and ABORTED are not final.
_CODES: dict[type[Exception], grpc.StatusCode] = {
    ConfigError: grpc.StatusCode.INVALID_ARGUMENT,
    InProgress: grpc.StatusCode.ABORTED,
    TargetTaken: grpc.StatusCode.ALREADY_EXISTS,
}

Answer = Callable[[Any], dict[str, Any] | None]
"""Takes a request, and gives the fields of the response."""


class Driver:
    def __init__(
        self, node_name: str, kubelet_dir: Path, state_dir: Path, node_credentials_for: Collection[str]
    ) -> None:
        self._node_name, self._node_credentials_for = node_name, node_credentials_for
        self._socket = kubelet_dir / "plugins_registry" / f"{NAME}.sock"
        self._node = Node(state_dir)
        self._ending: SimpleQueue[MountError | None] = SimpleQueue()

    def serve(self) -> None:
        """Until SIGTERM or SIGINT. Calls may still be under way, so leave with `os._exit` afterwards."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._ending.put(None))
        if not self._socket.parent.is_dir():
            raise ConfigError(f"There is no {self._socket.parent}. Name kubelet's folder with --kubelet-dir.")
        server, answers = grpc.server(ThreadPoolExecutor(_MOST_CALLS)), self._answers()
        server.add_generic_rpc_handlers([_handler(method, answers[method.name]) for method in load_methods()])
        server.add_insecure_port(f"unix:{self._socket}")
        self._socket.chmod(0o600)
        server.start()
        log.info("The driver %s listens on %s", __version__, self._socket)
        # The socket is left in place, since it may be a successor's by then.
        if failure := self._ending.get():
            raise failure

    def _answers(self) -> dict[str, Answer]:
        plugin = {"type": "CSIPlugin", "name": NAME, "supported_versions": ["1.0.0"]}
        return {
            "GetInfo": lambda _: {**plugin, "endpoint": str(self._socket)},
            "NotifyRegistrationStatus": self._note_registration,
            "GetPluginInfo": lambda _: {"name": NAME, "vendor_version": __version__},
            "GetPluginCapabilities": lambda _: None,
            "Probe": lambda _: None,
            "NodeGetInfo": lambda _: {"node_id": self._node_name},
            "NodeGetCapabilities": lambda _: None,
            "NodePublishVolume": self._publish,
            "NodeUnpublishVolume": lambda request: self._node.unpublish(_target(request)),
        }

    def _note_registration(self, status: Any) -> None:
        if status.plugin_registered:
            log.info("Registered with kubelet")
        else:
            self._ending.put(MountError(f"kubelet has refused the driver: {status.error}"))

    def _publish(self, request: Any) -> None:
        target = _target(request)
        if not request.volume_capability.HasField("mount"):
            raise ConfigError("A bucket is no block device. Use volumeMode: Filesystem.")
        if set(request.volume_capability.mount.mount_flags) - {"ro"}:
            raise ConfigError("The volume takes no mountOptions. Put its options in volumeAttributes.")
        volume = parse_volume(request.volume_context, request.secrets, self._node_credentials_for)
        self._node.publish(volume, target)


def _target(request: Any) -> Path:
    if not (request.volume_id and request.target_path.startswith("/")):
        raise ConfigError("The request needs a volume_id and an absolute target_path.")
    return Path(control.real_path(request.target_path))


def _handler(method: Method, answer: Answer) -> grpc.GenericRpcHandler:
    handler: grpc.RpcMethodHandler[Any, Any] = grpc.unary_unary_rpc_method_handler(
        partial(_respond, method, answer), method.request.FromString, method.response.SerializeToString
    )
    return grpc.method_handlers_generic_handler(method.service, {method.name: handler})


def _respond(method: Method, answer: Answer, request: Any, context: grpc.ServicerContext) -> Any:
    """kubelet puts a failure into the pod's events. The request has secrets, and is never logged."""
    try:
        return method.response(**answer(request) or {})
    except (S3MountError, OSError) as error:
        log.warning("%s failed for %s: %s", method.name, request.target_path, error)
        context.abort(_CODES.get(type(error), grpc.StatusCode.UNAVAILABLE), printable(str(error)))
