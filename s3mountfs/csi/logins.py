"""The ways in which a volume signs in. A secret reaches its mount in a file, where it can be renewed."""

import json
from collections.abc import Mapping
from pathlib import Path

from s3mountfs.errors import ConfigError

_REQUIRED_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class Login:
    identity: tuple[str, ...]
    """Who signs in, as far as that stays the same across renewals."""
    content = ""
    """Of the file."""
    keys = ""
    """The content, if it takes that to tell this login from another of its identity."""
    origin = ""
    """What the pod's author knows the file as."""

    def variables(self, file: Path) -> dict[str, str]:
        return {}


class Anonymous(Login):
    identity = ("anonymous",)


class NodeLogin(Login):
    """Whatever the mounter's pod has."""

    identity = ("node",)


class SecretLogin(Login):
    identity = ("secret",)  # kubelet does not tell the Secret's name.
    origin = "the volume's Secret"

    def __init__(self, secret: Mapping[str, str]) -> None:
        # Other entries are left out: in a credentials file, they could name an endpoint or a path.
        keys = {name: secret.get(name, "").strip() for name in (*_REQUIRED_KEYS, "AWS_SESSION_TOKEN")}
        if missing := [name for name in _REQUIRED_KEYS if not keys[name]]:
            raise ConfigError(f"The volume's Secret lacks {' and '.join(missing)}. Add that to it.")
        for name, value in keys.items():
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(
                    f"{name} in the volume's Secret has a character that no key has. Copy it again."
                )
        self.content = self.keys = json.dumps(keys)

    def variables(self, file: Path) -> dict[str, str]:
        return {"S3MOUNTFS_CREDENTIALS_FILE": str(file)}


class WebIdentity(Login):
    origin = "the pod's service account"

    def __init__(self, account: str, role: str, endpoint: str, region: str, token: str) -> None:
        self.identity = ("web-identity", account, role, endpoint)
        self.content = token
        self._variables = {
            "AWS_ROLE_ARN": role,
            "AWS_ENDPOINT_URL_STS": endpoint,
            "AWS_DEFAULT_REGION": region,
        }

    def variables(self, file: Path) -> dict[str, str]:
        given = {name: value for name, value in self._variables.items() if value}
        return {**given, "AWS_WEB_IDENTITY_TOKEN_FILE": str(file)}
