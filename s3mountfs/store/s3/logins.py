"""Who signs the requests: keys from boto3's chain, or on gs:// a token from Google."""

import os
from typing import Any, Protocol
from urllib.parse import urlsplit

from botocore.credentials import Credentials, RefreshableCredentials
from botocore.exceptions import ClientError
from botocore.session import Session

from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.s3.route import Keys


class Login(Protocol):
    source: str
    """Where the credentials come from, for messages."""
    cure: str
    """What to tell the user if the store refuses them."""
    is_issued_on_request: bool
    """Whether each new login costs a call, and brings new keys."""

    def keys(self) -> Keys | None:
        """None for anonymous access. This may ask a token service."""

    def refuse_prompts(self) -> None:
        """A mount has nobody to ask when its keys expire."""


def is_google(endpoint: str) -> bool:
    return (urlsplit(endpoint).hostname or "").endswith(".googleapis.com")


def find_hmac_keys(core: Session) -> Credentials | None:
    """The chain's keys, if Google has issued them. Amazon's services are not asked."""
    for provider in ("assume-role", "assume-role-with-web-identity", "sso", "login", "iam-role"):
        core.get_component("credential_provider").remove(provider)
    credentials = core.get_credentials()
    return credentials if credentials and str(credentials.access_key).startswith("GOOG") else None


class KeyLogin:
    def __init__(
        self,
        connection: Connection,
        profile_name: str,
        credentials: Credentials | None,
        profiles: dict[str, Any],
    ) -> None:
        self._is_anonymous, self._credentials, self._profiles = connection.anonymous, credentials, profiles
        self._profile, self._method = profile_name, credentials.method if credentials else ""
        self.is_issued_on_request = isinstance(credentials, RefreshableCredentials)
        profile, token = f"the profile {self._profile!r}", os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE")
        self.source = {
            "explicit": f"the credentials file {connection.credentials_file}",
            "env": "the environment",
            "iam-role": "the instance's role",
            "container-role": "the container's role",
            "assume-role": f"the role of {profile}",
            "assume-role-with-web-identity": (
                f"the web identity token in {token}" if token else f"the web identity token of {profile}"
            ),
            "custom-process": f"the credential_process of {profile}",
        }.get(self._method, profile)
        self._flags = flags = connection.flags
        other = "" if self._method == "explicit" else f", or choose another {flags.profile}"
        is_plain = self._method in ("", "env")
        self.cure = (
            flags.credentials_cure if is_plain else f"They come from {self.source}. Check that{other}."
        )

    def keys(self) -> Keys | None:
        if self._is_anonymous:
            return None
        if self._credentials is None:
            raise NoCredentials(f"no credentials were found. {self._flags.credentials_cure}")
        try:
            frozen = self._credentials.get_frozen_credentials()
        except Exception as error:
            # Of a refusal only the code is quoted: its message can echo tokens.
            cause = error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else error
            raise BadCredentials(
                f"cannot get credentials from {self.source}: {cause or type(error).__name__}. "
                f"Check that, or choose another {self._flags.profile}."
            ) from None
        # These two go into headers, where a line break would cut off the signature.
        if not (sent := f"{frozen.access_key}{frozen.token}").isascii() or not sent.isprintable():
            raise BadCredentials(
                f"the access key or session token from {self.source} has a line break, "
                "or another character that no key has. Copy it again."
            )
        return Keys(frozen.access_key or "", frozen.secret_key or "", frozen.token)

    def refuse_prompts(self) -> None:
        """Any role along the chain of source profiles may need an MFA code."""
        name, seen = self._profile, set()
        while self._method == "assume-role" and name not in seen:
            if "role_arn" not in (profile := self._profiles.get(name, {})):
                return
            if "mfa_serial" in profile:
                raise BadCredentials(
                    f"{self.source} needs an MFA code (mfa_serial), and a mount cannot ask for one. Give it "
                    "the keys that `aws configure export-credentials` prints, or a profile without MFA."
                )
            seen.add(name)
            name = profile.get("source_profile")


class NoCredentials(BadCredentials):
    """boto3's chain has found none."""
