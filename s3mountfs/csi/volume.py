"""What a pod asks for. Its author is not trusted, so this is where all that they wrote is checked."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from s3mountfs.config import OPTIONS, values
from s3mountfs.config.option import Option, suggestion
from s3mountfs.config.source import parse_object_uri, parse_source
from s3mountfs.csi.logins import Anonymous, Login, NodeLogin, SecretLogin, WebIdentity
from s3mountfs.errors import ConfigError

PYTHON = "python"
"""The source of a volume that holds our Python code."""
NAMESPACE = "csi.storage.k8s.io/pod.namespace"
SERVICE_ACCOUNT = "csi.storage.k8s.io/serviceAccount.name"
TOKENS = "csi.storage.k8s.io/serviceAccount.tokens"
_FROM_KUBELET = "csi.storage.k8s.io/"
_LONGEST_VALUE = 8192

# None of these names a file, a login or a resource of the node, or a URL other than the store's.
_MOUNT_OPTIONS = (
    "endpoint_url", "region", "no_sign_request", "requester_pays", "force_path_style", "retry_deadline",
    "manifest", "manifest_format", "manifest_key", "manifest_label", "manifest_separator", "manifest_layout",
    "manifest_label_separator", "manifest_ignore", "allow_missing",
    "as_of", "archives", "archive_encoding", "metadata_ttl", "prefetch", "read_pattern", "nodes",
    "uid", "gid", "file_mode", "dir_mode",
)  # fmt: skip
MOUNT_OPTIONS = {OPTIONS[name].key: OPTIONS[name] for name in _MOUNT_OPTIONS}
ATTRIBUTES = ("source", "role-arn", "sts-endpoint-url", *MOUNT_OPTIONS)


@dataclass(frozen=True)
class Volume:
    namespace: str
    source: str
    flags: tuple[str, ...]
    login: Login

    @property
    def name(self) -> str:
        """Volumes of one name can share a mount if their keys agree too. It stays when keys are renewed."""
        return _digest(self.namespace, self.source, self.flags, self.login.identity)

    @property
    def cache_partition(self) -> str:
        return _digest(self.namespace, self.login.identity, self.login.keys)


def parse_volume(
    context: Mapping[str, str], secret: Mapping[str, str], node_credentials_for: Collection[str]
) -> Volume:
    """`context` has the volume's attributes, and over them what kubelet says about the pod."""
    attributes = {key: value for key, value in context.items() if not key.startswith(_FROM_KUBELET)}
    _check_names_and_lengths(attributes)
    if not (namespace := context.get(NAMESPACE)):
        raise ConfigError("kubelet did not name the pod. The CSIDriver needs podInfoOnMount: true.")
    if attributes["source"] == PYTHON:
        if len(attributes) > 1:
            raise ConfigError(f"The source {PYTHON} takes no other attribute.")
        return Volume(namespace, PYTHON, (), Anonymous())
    source = str(parse_source(attributes["source"]))
    flags = [
        flag
        for key, option in MOUNT_OPTIONS.items()
        if key in attributes
        for flag in _flags(option, attributes[key])
    ]
    login = _chosen_login(attributes, context, secret, is_anonymous="--no-sign-request" in flags)
    if login is None:
        _check_node_login(attributes, namespace, node_credentials_for)
    return Volume(namespace, source, tuple(flags), login or NodeLogin())


def _check_names_and_lengths(attributes: Mapping[str, str]) -> None:
    for key, value in attributes.items():
        if key not in ATTRIBUTES:
            is_flag = key.replace("-", "_") in OPTIONS and "_" not in key
            cure = f"Choose from {', '.join(ATTRIBUTES)}." if is_flag else suggestion(key, ATTRIBUTES)
            raise ConfigError(f"A volume cannot have the attribute {key[:100]!r}. {cure}")
        if len(value) > _LONGEST_VALUE or "\0" in value:
            raise ConfigError(f"{key}: expected at most {_LONGEST_VALUE} characters, and no NUL.")
    if "source" not in attributes:
        raise ConfigError("The volume needs the attribute source, such as s3://BUCKET/PREFIX.")


def _flags(option: Option, value: str) -> list[str]:
    if option.is_switch:
        return [option.flag] if option.parse(value, option.key) else []
    words = value.strip().splitlines() if option.repeatable else [value]
    for word in words:
        if option.name == "manifest":  # Its own parser would look for a file on the node.
            _check_manifest(word)
        else:
            option.parse(word, option.key)
    return [f"{option.flag}={word}" for word in words]


def _check_manifest(location: str) -> None:
    try:
        if location not in ("auto", "off"):
            parse_object_uri(location)
    except ConfigError:
        raise ConfigError("manifest: expected auto, off or s3://BUCKET/KEY, one on each line.") from None


def _chosen_login(
    attributes: Mapping[str, str], context: Mapping[str, str], secret: Mapping[str, str], is_anonymous: bool
) -> Login | None:
    if bool(secret) + is_anonymous + ("role-arn" in attributes) > 1:
        raise ConfigError("Give only one of nodePublishSecretRef, role-arn and no-sign-request.")
    if "role-arn" in attributes:
        return _web_identity(attributes, context)
    if "sts-endpoint-url" in attributes:
        raise ConfigError("sts-endpoint-url needs a role-arn.")
    return SecretLogin(secret) if secret else Anonymous() if is_anonymous else None


def _web_identity(attributes: Mapping[str, str], context: Mapping[str, str]) -> WebIdentity:
    if attributes["source"].lower().startswith("gs:"):  # Lacking keys, it would look for the node's login.
        raise ConfigError("role-arn does not work on gs://. Give the volume a Secret with HMAC keys.")
    if not re.fullmatch(r"arn:[!-~]{16,2044}", role := attributes["role-arn"]):
        raise ConfigError("role-arn: expected an ARN such as arn:aws:iam::123456789012:role/reader.")
    try:
        endpoint = values.endpoint(attributes["sts-endpoint-url"]) if "sts-endpoint-url" in attributes else ""
    except ValueError as error:
        raise ConfigError(f"sts-endpoint-url: {error}.") from None
    try:
        (issued,) = json.loads(context[TOKENS]).values()
        token, account = str(issued["token"]), context[SERVICE_ACCOUNT]
    except (KeyError, ValueError, TypeError, AttributeError):
        raise ConfigError("role-arn needs a token. The CSIDriver needs one entry in tokenRequests.") from None
    return WebIdentity(account, role, endpoint, attributes.get("region", "").strip(), token)


def _check_node_login(attributes: Mapping[str, str], namespace: str, allowed: Collection[str]) -> None:
    cure = (
        "Give the volume a nodePublishSecretRef with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
        'a role-arn, or no-sign-request: "true" for a public bucket.'
    )
    if "endpoint-url" in attributes:
        raise ConfigError(f"A volume with an endpoint-url needs credentials of its own. {cure}")
    if namespace not in allowed:
        raise ConfigError(f"The namespace {namespace} may not use the node's credentials. {cure}")


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
