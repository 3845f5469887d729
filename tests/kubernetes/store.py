"""MinIO on the node's address. It takes the cluster's service account tokens for web identity."""

import base64
import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from tests.kubernetes.cluster import ADDRESS, kubectl
from tests.support import wait_until
from tests.support.services import running

URL = f"http://{ADDRESS}:9000"
AUDIENCE = "sts.amazonaws.com"
_AUDIENCE_DIGEST = base64.urlsafe_b64encode(hashlib.sha1(AUDIENCE.encode()).digest()).decode().rstrip("=")
ROLE = f"arn:minio:iam:::role/{_AUDIENCE_DIGEST}"
_DISCOVERY = "http://127.0.0.1:9001"


@contextmanager
def discovery(folder: Path) -> Iterator[None]:
    """The API server shows its signing keys only to those who log in, so this passes them on."""
    (folder / "keys").write_text(kubectl("get", "--raw", "/openid/v1/jwks"))
    configuration = json.loads(kubectl("get", "--raw", "/.well-known/openid-configuration"))
    (folder / "configuration").write_text(json.dumps(configuration | {"jwks_uri": f"{_DISCOVERY}/keys"}))
    with running(
        [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", str(folder), "9001"], folder, {}
    ):
        wait_until(lambda: _answers(_DISCOVERY))
        yield


@contextmanager
def minio(folder: Path, key: str, password: str) -> Iterator[None]:
    """It knows no other keys than these."""
    variables = {
        "MINIO_ROOT_USER": key,
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_IDENTITY_OPENID_CONFIG_URL": f"{_DISCOVERY}/configuration",
        "MINIO_IDENTITY_OPENID_CLIENT_ID": AUDIENCE,
        "MINIO_IDENTITY_OPENID_ROLE_POLICY": "readwrite",
    }
    with running(
        ["minio", "server", str(folder / "data"), "--address", f"{ADDRESS}:9000"], folder, variables
    ):
        wait_until(lambda: _answers(f"{URL}/minio/health/cluster"))
        yield


def _answers(url: str) -> bool:
    try:
        urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True
