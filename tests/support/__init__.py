"""The test rig: an S3 server that misbehaves on request, and real mounts in a sandbox."""

from tests.support.helpers import KiB, MiB, fails_with, random_bytes, read_tree, run_python, wait_until
from tests.support.sandbox import Mount, Sandbox
from tests.support.server import FaultyS3
from tests.support.services import Service

__all__ = [
    "FaultyS3",
    "KiB",
    "MiB",
    "Mount",
    "Sandbox",
    "Service",
    "fails_with",
    "random_bytes",
    "read_tree",
    "run_python",
    "wait_until",
]
