"""What makes two requests for a mount the same, and what a mount's processes inherit."""

import os
import site
from pathlib import Path

from s3mountfs.config import OPTIONS, Settings
from s3mountfs.host.mountpoint import digest

PACKAGE = Path(__file__).parents[1]
# With these, the same options may lead to another store, or to other permissions.
_STORE_VARIABLES = (
    "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_DEFAULT_PROFILE",
    "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG",
)  # fmt: skip
_DEPEND_ON_WHO_ASKS = ("memory_limit", "log_file", "workers", "nodes")


def identity(settings: Settings) -> dict[str, str]:
    """What two requests must agree on to be served by one mount."""
    flags = {
        o.flag: getattr(settings, name) for name, o in OPTIONS.items() if name not in _DEPEND_ON_WHO_ASKS
    }
    variables = {name: os.environ.get(name) for name in _STORE_VARIABLES}
    return {
        name: digest(repr(value)) for name, value in {"source": settings.source, **flags, **variables}.items()
    }


def python_environment() -> dict[str, str]:
    environment = dict(os.environ)
    environment.pop("NOTIFY_SOCKET", None)  # Readiness is for the command to announce.
    home, path = str(PACKAGE.parent), environment.get("PYTHONPATH", "")
    # We may have been found through the caller's sys.path.
    if home not in site.getsitepackages() and home not in path.split(os.pathsep):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [path, home]))
    return environment
