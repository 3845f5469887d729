"""The gRPC methods of the .proto files beside this one.

They are compiled at the start, because generated code would tie us to one version of protobuf.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, message_factory
from grpc_tools import protoc


class Method(NamedTuple):
    service: str
    name: str
    request: Any
    response: Any


def load_methods() -> list[Method]:
    folder = Path(__file__).parent
    with tempfile.NamedTemporaryFile() as compiled:
        sources = (file.name for file in folder.glob("*.proto"))
        protoc.main(["protoc", f"--proto_path={folder}", f"--descriptor_set_out={compiled.name}", *sources])
        files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read()).file
    classes = {f".{name}": message for name, message in message_factory.GetMessages(files).items()}
    return [
        Method(f"{file.package}.{service.name}", rpc.name, classes[rpc.input_type], classes[rpc.output_type])
        for file in files
        for service in file.service
        for rpc in service.method
    ]
