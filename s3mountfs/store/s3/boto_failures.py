"""Turns boto3's exceptions into ours."""

import ssl

from botocore import exceptions as botocore
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from s3mountfs.errors import ConfigError, S3MountError, StoreError
from s3mountfs.store.connection import Flags
from s3mountfs.store.failures import BadCredentials, TlsFailed, Transient, Untrusted
from s3mountfs.store.s3.refusals import refusal

_CREDENTIAL_ERRORS = (
    botocore.CredentialRetrievalError,
    botocore.NoCredentialsError,
    botocore.PartialCredentialsError,
    botocore.SSOError,
    botocore.TokenRetrievalError,
    RuntimeError,  # How botocore says that refreshed credentials are still expired.
)
_NETWORK_ERRORS = (
    botocore.ConnectionError,
    botocore.HTTPClientError,
    botocore.IncompleteReadError,
    ResponseParserError,
    HTTPError,
    OSError,
)


def classify(error: Exception, what: str, flags: Flags) -> S3MountError:
    """`what` names the object or prefix."""
    if isinstance(error, S3MountError):
        return error
    if isinstance(error, botocore.ClientError):
        said = error.response.get("Error", {})
        return refusal(status_of(error), said.get("Code", ""), what, flags, message=said.get("Message") or "")
    if isinstance(error, botocore.NoCredentialsError):
        return BadCredentials(f"no credentials were found for {what}. {flags.credentials_cure}")
    if isinstance(error, _CREDENTIAL_ERRORS):
        return BadCredentials(f"cannot get credentials for {what}: {error}. {flags.credentials_cure}")
    if isinstance(error, _NETWORK_ERRORS):
        return _network_failure(error)(str(error) or type(error).__name__)
    if isinstance(error, botocore.ParamValidationError):
        return ConfigError(f"{what} is not a valid name in S3. Check the spelling of the bucket.")
    return StoreError(f"request for {what} failed: {error}")


def _network_failure(error: BaseException | None) -> type[Transient]:
    """botocore and urllib3 each wrap the error that tells."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__context__
    return Untrusted if isinstance(error, ssl.SSLCertVerificationError) else TlsFailed if error else Transient


def status_of(error: botocore.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
