"""Builds boto3 sessions and clients from a Connection."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import boto3
import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import BotoCoreError, ClientError, ProfileNotFound

from s3mountfs._version import __version__
from s3mountfs.errors import ConfigError
from s3mountfs.model import KIB
from s3mountfs.store.access.boto_failures import classify
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import CREDENTIALS_CURE, BadCredentials
from s3mountfs.store.http.route import Keys
from s3mountfs.store.retry import stall_seconds

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

GOOGLE_ENDPOINT = "https://storage.googleapis.com"
USER_AGENT = f"s3mountfs/{__version__}"
_CREDENTIALS_FILE_LIMIT = 64 * KIB
_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_ARGUMENT_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_KEYS, "endpoint_url", "region_name"), (str,)),
    "verify": (str, bool),
    "use_ssl": (bool,),
}


class BotoSession:
    """The credentials and settings that boto3's chain and the credentials file give right now."""

    def __init__(self, connection: Connection) -> None:
        if connection.requester_pays and connection.scheme == "gs":
            raise ConfigError(
                "--requester-pays does not work on gs://, as Google wants the name of a project to bill. "
                "Copy the data to a bucket of your own with `gcloud storage cp --billing-project`, "
                "or mount it with `gcsfuse --billing-project`."
            )
        self._connection = connection
        self._arguments = _read_credentials_file(connection.credentials_file)
        core = botocore.session.Session(profile=connection.profile)
        try:
            keys = {name: self._arguments.get(name) for name in _KEYS}
            self._session = boto3.Session(botocore_session=core, **keys)
            self.credentials = None if connection.anonymous else self._session.get_credentials()
            self._profiles = core.full_config["profiles"]
            configured_bundle = core.get_config_variable("ca_bundle")
        except ProfileNotFound as error:
            raise ConfigError(f"{error}. Check --profile and AWS_PROFILE against ~/.aws/config.") from None
        except BotoCoreError as error:
            raise classify(error, "the store") from None
        except (ValueError, AttributeError, OSError) as error:  # botocore passes these on as they come.
            raise BadCredentials(
                f"cannot get credentials from the profile {core.profile or 'default'!r}: {error}. "
                "If it has a credential_process, that has to run, and to print one JSON object."
            ) from None
        self.verify: str | bool = connection.ca_bundle or self._arguments.get(
            "verify", configured_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or True
        )

    @property
    def source(self) -> str:
        """Where the credentials come from, for messages."""
        method = self.credentials.method if self.credentials else ""
        profile = f"the profile {self._session.profile_name!r}"
        if method == "assume-role-with-web-identity":
            token = os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE")
            return f"the web identity token in {token}" if token else f"the web identity token of {profile}"
        return {
            "explicit": f"the credentials file {self._connection.credentials_file}",
            "env": "the environment",
            "iam-role": "the instance's role",
            "container-role": "the container's role",
            "assume-role": f"the role of {profile}",
            "custom-process": f"the credential_process of {profile}",
        }.get(method, profile)

    @property
    def cure(self) -> str:
        if self.credentials is None or self.credentials.method == "env":
            return CREDENTIALS_CURE
        other = "" if self.credentials.method == "explicit" else ", or choose another --profile"
        return f"They come from {self.source}. Check that{other}."

    @property
    def is_issued_on_request(self) -> bool:
        """Whether each new login costs a call, and brings new keys."""
        return isinstance(self.credentials, RefreshableCredentials)

    def refuse_prompts(self) -> None:
        """A mount has nobody to ask when its keys expire."""
        if self.credentials and self.credentials.method == "assume-role" and self._needs_mfa():
            raise BadCredentials(
                f"{self.source} needs an MFA code (mfa_serial), and a mount cannot ask for one. "
                "Give it the keys that `aws configure export-credentials` prints, or a profile without MFA."
            )

    def _needs_mfa(self) -> bool:
        """Any role along the chain of source profiles may."""
        name, seen = self._session.profile_name, set()
        while name not in seen and "role_arn" in (profile := self._profiles.get(name, {})):
            if "mfa_serial" in profile:
                return True
            seen.add(name)
            name = profile.get("source_profile")
        return False

    def keys(self) -> Keys | None:
        """None for anonymous access. This may ask STS or another provider."""
        if self._connection.anonymous:
            return None
        if self.credentials is None:
            raise BadCredentials(f"no credentials were found. {CREDENTIALS_CURE}")
        try:
            frozen = self.credentials.get_frozen_credentials()
        except Exception as error:
            # Of a refusal only the code is quoted: its message can echo tokens.
            cause = error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else error
            raise BadCredentials(
                f"cannot get credentials from {self.source}: {cause or type(error).__name__}. "
                "Check that, or choose another --profile."
            ) from None
        # These two go into headers, where a line break would cut off the signature.
        if not (sent := f"{frozen.access_key}{frozen.token}").isascii() or not sent.isprintable():
            raise BadCredentials(
                f"the access key or session token from {self.source} has a line break, "
                "or another character that no key has. Copy it again."
            )
        return Keys(frozen.access_key or "", frozen.secret_key or "", frozen.token)

    def client(self, attempts: int = 1, config: Config | None = None, region: str | None = None) -> S3Client:
        connection = self._connection
        google = connection.scheme == "gs"
        endpoint = connection.endpoint_url or self._arguments.get("endpoint_url")
        timeout = stall_seconds(connection.retry_deadline)
        # With a custom endpoint botocore picks path style by itself.
        defaults = Config(
            signature_version=UNSIGNED if connection.anonymous else connection.signature_version,
            s3={"addressing_style": "path"} if connection.force_path_style else None,
            retries={"mode": "standard", "total_max_attempts": attempts},
            connect_timeout=timeout,
            read_timeout=timeout,
            max_pool_connections=connection.max_connections,
            # Several stores send the whole object's checksum with a range, and Google rejects the new ones.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            user_agent_extra=USER_AGENT,
        )
        try:
            client = self._session.client(
                "s3",
                endpoint_url=endpoint or (GOOGLE_ENDPOINT if google else None),
                region_name=region or connection.region or self._arguments.get("region_name"),
                verify=self.verify,
                use_ssl=self._arguments.get("use_ssl", True),
                config=defaults.merge(config) if config else defaults,
            )
        except (ValueError, BotoCoreError) as error:
            raise ConfigError(f"{error}. Check --endpoint-url, --region and the AWS_* variables.") from None
        if google:
            for operation in ("GetObject", "HeadObject"):
                client.meta.events.register(f"before-send.s3.{operation}", _accept_stored_bytes)
        if connection.signature_version == "s3":
            client.meta.events.register("before-sign.s3", _sign_the_path_as_sent)
        return client


def make_client(connection: Connection, *, attempts: int = 1, config: Config | None = None) -> S3Client:
    return BotoSession(connection).client(attempts, config)


def request_arguments(connection: Connection) -> dict[str, Any]:
    """What every request for an object has to carry."""
    arguments: dict[str, Any] = {"RequestPayer": "requester"} if connection.requester_pays else {}
    if connection.sse_c_key:
        arguments |= {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": connection.sse_c_key}
    return arguments


def _accept_stored_bytes(request: Any, **_: Any) -> None:
    # Google inflates gzipped objects without this header, and rewrites it, so it has to follow the signing.
    request.headers["Accept-Encoding"] = "gzip"


def _sign_the_path_as_sent(request: Any, **_: Any) -> None:
    # For a path-style listing, botocore's version 2 signer covers "/bucket/" while "/bucket" is sent.
    path = urlsplit(request.url).path
    if request.auth_path == f"{path}/":
        request.auth_path = path


def _read_credentials_file(path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    problem = f"credentials file {path}"
    try:
        with Path(path).open("rb") as file:
            content = file.read(_CREDENTIALS_FILE_LIMIT + 1)
        if len(content) > _CREDENTIALS_FILE_LIMIT:
            raise ConfigError(f"{problem} is over 64 KiB. It should be one small JSON object.")
        document = json.loads(content)
    except OSError as error:
        raise ConfigError(f"cannot read {problem}: {error.strerror}. Check --credentials-file.") from None
    except (ValueError, RecursionError) as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ConfigError(f"{problem} is not valid JSON{where}. It should be one JSON object.") from None
    known = ", ".join(_ARGUMENT_TYPES)
    if not isinstance(document, dict):
        raise ConfigError(f"{problem} should be a JSON object with some of these keys: {known}.")
    arguments = {name.lower(): value for name, value in document.items() if value not in (None, "")}
    for name, value in arguments.items():
        if name not in _ARGUMENT_TYPES:
            raise ConfigError(f"{problem} has the unknown key {name!r}. Valid keys: {known}.")
        if not isinstance(value, _ARGUMENT_TYPES[name]):
            raise ConfigError(
                f"{problem}: {name} should be {'true or false' if name == 'use_ssl' else 'text'}."
            )
    if ("aws_access_key_id" in arguments) != ("aws_secret_access_key" in arguments):
        raise ConfigError(f"{problem} needs both aws_access_key_id and aws_secret_access_key, or neither.")
    return arguments
