"""Builds boto3 sessions and clients from a Connection."""

from __future__ import annotations

import json
import logging
import os
import time
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

import botocore.session
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ProfileNotFound

from s3mountfs.errors import ConfigError, StoreError
from s3mountfs.model import KIB
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.http.transport import USER_AGENT
from s3mountfs.store.retry import stall_seconds
from s3mountfs.store.s3.boto_failures import classify
from s3mountfs.store.s3.google import GOOGLE_ENDPOINT, GoogleLogin
from s3mountfs.store.s3.logins import KeyLogin, Login, find_hmac_keys, is_google

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

log = logging.getLogger(__name__)
_SHORTEST_LOGIN_PAUSE = 1.0
_LONGEST_LOGIN_PAUSE = 300.0
_LONGEST_PAUSE_FOR_BAD_KEYS = 30.0
"""Well within the retry deadline, as readers are waiting."""
_QUICK_LOGINS = 5
_CREDENTIALS_FILE_LIMIT = 64 * KIB
_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_ARGUMENT_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_KEYS, "endpoint_url", "region_name"), (str,)),
    "verify": (str, bool),
    "use_ssl": (bool,),
}


class _AnyService(list[str]):
    """botocore searches 400 folders for its list of services, only to refuse a misspelt one."""

    def __contains__(self, name: object) -> bool:
        return True


class BotoSession:
    """The credentials and settings that boto3's chain and the credentials file give right now."""

    def __init__(self, connection: Connection) -> None:
        is_gs = connection.scheme == "gs"
        if is_gs and connection.requester_pays and not connection.billing_project:
            raise ConfigError("On gs://, name the project that pays with --billing-project PROJECT.")
        self._connection = connection
        self._arguments = _read_credentials_file(connection.credentials_file)
        default = GOOGLE_ENDPOINT if is_gs else ""
        self._endpoint: str = connection.endpoint_url or self._arguments.get("endpoint_url", default)
        keys = {name: self._arguments.get(name) for name in _KEYS}
        are_named = bool(connection.profile or keys["aws_access_key_id"])
        # The chain may hold keys for another store, which Google would only refuse.
        wants_hmac_keys = is_gs and not are_named and is_google(self._endpoint)
        # boto3's own session adds nothing that is needed here, and its imports would slow the start.
        core = self._session = botocore.session.Session(profile=connection.profile)
        try:
            core.get_component("data_loader").list_available_services = lambda type_name: _AnyService()
            if key := keys["aws_access_key_id"]:
                core.set_credentials(key, self._arguments["aws_secret_access_key"], keys["aws_session_token"])
            find = partial(find_hmac_keys, core) if wants_hmac_keys else core.get_credentials
            credentials = None if connection.anonymous else find()
            profiles = core.full_config["profiles"]
            configured_bundle = core.get_config_variable("ca_bundle")
        except ProfileNotFound as error:
            raise ConfigError(
                f"{error}. Check {connection.flags.profile} and AWS_PROFILE against ~/.aws/config."
            ) from None
        except BotoCoreError as error:
            raise classify(error, "the store", connection.flags) from None
        except (ValueError, AttributeError, OSError) as error:  # botocore passes these on as they come.
            raise BadCredentials(
                f"cannot get credentials from the profile {core.profile or 'default'!r}: {error}. "
                "If it has a credential_process, that has to run, and to print one JSON object."
            ) from None
        self.verify: str | bool = connection.ca_bundle or self._arguments.get(
            "verify", configured_bundle or os.environ.get("REQUESTS_CA_BUNDLE") or True
        )
        self.login: Login = KeyLogin(connection, core.profile or "default", credentials, profiles)
        if is_gs and credentials is None and not (connection.anonymous or are_named):
            self.login = GoogleLogin(connection, self._endpoint)
        elif is_gs and connection.billing_project:
            raise ConfigError(
                f"--billing-project needs Google's own sign-in, but the keys from {self.login.source} "
                "come first. Leave those out."
            )

    def client(self, attempts: int = 1, config: Config | None = None, region: str | None = None) -> S3Client:
        connection, login = self._connection, self.login
        is_unsigned = connection.anonymous or isinstance(login, GoogleLogin)
        timeout = stall_seconds(connection.retry_deadline)
        # With a custom endpoint botocore picks path style by itself.
        defaults = Config(
            signature_version=UNSIGNED if is_unsigned else connection.signature_version,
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
            client = self._session.create_client(
                "s3",
                endpoint_url=self._endpoint or None,
                region_name=region or connection.region or self._arguments.get("region_name"),
                verify=self.verify,
                use_ssl=self._arguments.get("use_ssl", True),
                config=defaults.merge(config) if config else defaults,
            )
        except (ValueError, BotoCoreError) as error:
            flags = f"{connection.flags.endpoint_url}, {connection.flags.region}"
            raise ConfigError(f"{error}. Check {flags} and the AWS_* variables.") from None
        if isinstance(login, GoogleLogin):
            client.meta.events.register("before-sign.s3", login.translate_request)
            client.meta.events.register("after-call.s3", login.translate_reply)
        if connection.scheme == "gs":
            for operation in ("GetObject", "HeadObject"):
                client.meta.events.register(f"before-send.s3.{operation}", _accept_stored_bytes)
        if connection.signature_version == "s3":
            client.meta.events.register("before-sign.s3", _sign_the_path_as_sent)
        return cast("S3Client", client)


class Sessions:
    """The current session, and when to log in again. Mounts and uploads share it. Not thread-safe."""

    def __init__(self, connection: Connection, *, is_lazy: bool = False) -> None:
        self._connection = connection
        if not is_lazy:
            self.current = BotoSession(connection)
        self._logged_in_at, self._pause = float("-inf"), _SHORTEST_LOGIN_PAUSE
        self._logins_in_a_row = 0
        """Those that brought newly issued keys in place of refused ones."""

    @cached_property
    def current(self) -> BotoSession:
        try:
            return BotoSession(self._connection)
        except ConfigError as error:  # It has worked before, so a file may be on its way back.
            raise BadCredentials(str(error)) from None

    def renew(self, keys_are_bad: bool) -> bool:
        """Go through the whole chain of credentials after a denial, and say whether that brought new keys.

        Mere denials are routine where LIST is not allowed, and a role hands out new keys whenever it is
        asked. So for those the pause between logins grows. It does for refused keys too, once several new
        ones have not helped.
        """
        waited = time.monotonic() - self._logged_in_at
        if waited > 2 * _LONGEST_PAUSE_FOR_BAD_KEYS:
            self._logins_in_a_row = 0
        doublings = min(max(self._logins_in_a_row - _QUICK_LOGINS, 0), 10)
        pause_for_bad_keys = min(_SHORTEST_LOGIN_PAUSE * 2.0**doublings, _LONGEST_PAUSE_FOR_BAD_KEYS)
        if waited < (pause_for_bad_keys if keys_are_bad else self._pause):
            return False
        try:
            return self._adopt(BotoSession(self._connection), keys_are_bad)
        except Exception as error:  # A file may be half written, or a provider down.
            log.debug("no new credentials: %s", type(error).__name__)
            return False
        finally:
            self._logged_in_at = time.monotonic()

    def _adopt(self, session: BotoSession, keys_are_bad: bool) -> bool:
        if session.login.is_issued_on_request and keys_are_bad:
            self._logins_in_a_row += 1
        elif session.login.is_issued_on_request:
            self._pause = min(4 * self._pause, _LONGEST_LOGIN_PAUSE)
        keys = session.login.keys()
        with suppress(StoreError):  # The old provider may have stopped working altogether.
            if keys is None or keys == self.current.login.keys():
                return False
        self.current = session
        log.info("picked up new credentials")
        return True


def make_client(connection: Connection, *, attempts: int = 1) -> S3Client:
    return BotoSession(connection).client(attempts)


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
    if document.get("type") in ("service_account", "external_account", "authorized_user"):
        raise ConfigError(f"{problem} is Google's. Name it in GOOGLE_APPLICATION_CREDENTIALS instead.")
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
