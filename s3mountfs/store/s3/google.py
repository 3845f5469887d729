"""Google's Application Default Credentials, as a bearer token on its XML API.

With a token, Google takes x-goog- headers in place of x-amz- ones. So boto3's requests and replies are
translated. google-auth is imported only here, and only once a login needs it.
"""

import base64
import hashlib
import math
import os
import threading
import time
from datetime import UTC
from typing import Any
from urllib.parse import urlsplit

from s3mountfs.errors import ConfigError
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials
from s3mountfs.store.retry import stall_seconds
from s3mountfs.store.s3.refusals import BAD_TOKEN, redacted
from s3mountfs.store.s3.route import Headers, Keys

GOOGLE_ENDPOINT = "https://storage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_SIGN_IN = f"run `gcloud auth application-default login`, or name a key file in {_VARIABLE}"
_OR_KEYS = "Or give Google's HMAC keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_PAUSE_AFTER_FAILURE = 5.0
_SSE_C = "x-amz-server-side-encryption-customer-algorithm"


class GoogleLogin:
    """Thread-safe."""

    is_issued_on_request = True

    def __init__(self, connection: Connection, endpoint: str) -> None:
        url = urlsplit(endpoint)
        if url.scheme != "https" and url.hostname not in ("127.0.0.1", "::1", "localhost"):
            raise ConfigError(
                "Google's token is sent only over HTTPS, as anybody who sees it can use it. "
                f"Start {connection.flags.endpoint_url} with https://, or sign in with keys."
            )
        self._credentials, self._request, self.source = _find_default(connection)
        self.cure = f"They come from {self.source}. Check that, or {_SIGN_IN}."
        project, key = connection.billing_project, connection.sse_c_key
        self.headers: Headers = (("x-goog-user-project", project),) if project else ()
        self.object_headers = _encryption_headers(key) if key else ()
        self._lock = threading.Lock()
        self._failed_at = -math.inf

    def keys(self) -> Keys:
        """A token is renewed some minutes early, so it goes on serving while its service is down."""
        with self._lock:
            is_resting = time.monotonic() - self._failed_at < _PAUSE_AFTER_FAILURE and self._is_unexpired
            if not (self._credentials.valid or is_resting):
                try:
                    self._credentials.refresh(self._request)
                except Exception as error:
                    self._failed_at = time.monotonic()
                    if not self._is_unexpired:
                        raise _failure(self.source, error) from None
            token = self._credentials.token
        if not (isinstance(token, str) and token.isascii() and token.isprintable()):
            raise BadCredentials(f"the token from {self.source} has a character that no token has.")
        return Keys("", "", token)

    def refuse_prompts(self) -> None:
        """google-auth never prompts."""

    def translate_request(self, request: Any, **_: Any) -> None:
        """For boto3's event before-sign."""
        headers = request.headers
        added = {"Authorization": f"Bearer {self.keys().token}", **dict(self.headers)}
        if _SSE_C in headers:
            added |= self.object_headers
        if request.method == "PUT" and headers.get("If-None-Match") == "*":
            del headers["If-None-Match"]
            added["x-goog-if-generation-match"] = "0"
        for name, value in list(headers.items()):
            if name.lower().startswith("x-amz-"):
                del headers[name]
            if name.lower().startswith("x-amz-meta-"):
                added["x-goog-" + name[len("x-amz-") :]] = value
        for name, value in added.items():
            headers[name] = value

    def translate_reply(self, http_response: Any, parsed: dict[str, Any], **_: Any) -> None:
        """For boto3's event after-call."""
        if http_response.status_code == 401:  # A reply to HEAD has no body to say so.
            parsed["Error"] = {"Code": BAD_TOKEN}
        for name, value in http_response.headers.items():
            if name.lower().startswith("x-goog-meta-"):
                parsed.setdefault("Metadata", {})[name[len("x-goog-meta-") :]] = value

    @property
    def _is_unexpired(self) -> bool:
        expiry = self._credentials.expiry
        return bool(expiry and expiry.replace(tzinfo=UTC).timestamp() > time.time())


def _find_default(connection: Connection) -> tuple[Any, Any, str]:
    """The credentials, the transport that renews them, and their source."""
    timeout, or_keys = stall_seconds(connection.retry_deadline), f"{_OR_KEYS}{connection.flags.or_anonymous}."
    try:
        import google.auth
        from google.auth import compute_engine
        from google.auth.credentials import with_scopes_if_required
        from google.auth.exceptions import DefaultCredentialsError
        from google.auth.transport.requests import Request
    except ImportError:
        raise BadCredentials(
            f"no credentials for Google were found. For its own sign-in, install 's3mountfs[gcs]'. {or_keys}"
        ) from None

    class TimedRequest(Request):  # type: ignore[misc]
        def __call__(self, *arguments: Any, **options: Any) -> Any:
            return super().__call__(*arguments, **{"timeout": timeout, **options})

    file, request = os.environ.get(_VARIABLE), TimedRequest()
    source = f"{file}, which {_VARIABLE} names" if file else "gcloud's application-default login"
    try:
        # With scopes, a federated login would first ask another of Google's services for its project.
        credentials, _ = google.auth.default(request=request)
    except Exception as error:
        if isinstance(error, DefaultCredentialsError) and not (file or error.__cause__):
            raise BadCredentials(
                f"no credentials for Google were found. To sign in, {_SIGN_IN}. {or_keys}"
            ) from None
        raise _failure(source, error) from None
    if isinstance(credentials, compute_engine.Credentials):
        source = "Google's metadata server"
    return with_scopes_if_required(credentials, [_SCOPE]), request, source


def _failure(source: str, error: Exception) -> BadCredentials:
    """Only the first argument is quoted: the others hold the service's whole reply."""
    cause = redacted(str(error.args[0])).removesuffix(".") if error.args else type(error).__name__
    return BadCredentials(f"cannot get credentials from {source}: {cause}. Check that, or {_SIGN_IN}.")


def _encryption_headers(key: bytes) -> Headers:
    return (
        ("x-goog-encryption-algorithm", "AES256"),
        ("x-goog-encryption-key", base64.b64encode(key).decode()),
        ("x-goog-encryption-key-sha256", base64.b64encode(hashlib.sha256(key).digest()).decode()),
    )
