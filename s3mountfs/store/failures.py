"""Tells the failures that pass from those that stay, and words them."""

from botocore import exceptions as botocore
from botocore.parsers import ResponseParserError
from urllib3.exceptions import HTTPError

from s3mountfs.errors import (
    AccessDenied,
    ConfigError,
    NotFound,
    ObjectChanged,
    S3MountError,
    StoreError,
)


class Transient(StoreError):
    """One attempt failed, and the next may not."""

    def __init__(self, message: str, throttled: bool = False) -> None:
        super().__init__(message)
        self.throttled = throttled


class Progress(Transient):
    """A body broke, but only after some of it had arrived."""


class Unclear(Transient):
    """Only boto3 can tell what went wrong, so it should try at once."""


class Refused(Unclear):
    """The store said no. Asking in another way finds out why, and does not count as a retry."""


class Cancelled(StoreError):
    """Nobody wants the answer any more."""


class BadCredentials(AccessDenied):
    """The keys are missing, unknown or expired, or the clock is off. Either can mend while we wait."""


class NoSuchBucket(StoreError):
    """Not a NotFound, so that a lost bucket cannot pass for a missing file."""


class Unsupported(StoreError):
    """The store did not understand the request."""


CREDENTIALS_CURE = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, choose a --profile, "
    "or pass --no-sign-request for a public bucket."
)
_THROTTLING = {"SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequests"}
_PASSING = {"RequestTimeout", "InternalError", "OperationAborted"}
_REFUSED_KEYS = {
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
_WRONG_REGION = {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "PermanentRedirect"}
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


def classify(error: Exception, what: str) -> S3MountError:
    """Turn an exception from boto3 into ours. `what` names the object or prefix."""
    if isinstance(error, S3MountError):
        return error
    if isinstance(error, botocore.ClientError):
        return _classify_reply(error, what)
    if isinstance(error, botocore.NoCredentialsError):
        return BadCredentials(f"no credentials were found for {what}. {CREDENTIALS_CURE}")
    if isinstance(error, _CREDENTIAL_ERRORS):
        return BadCredentials(f"cannot get credentials for {what}: {error}. {CREDENTIALS_CURE}")
    if isinstance(error, _NETWORK_ERRORS):
        return Transient(str(error) or type(error).__name__)
    if isinstance(error, botocore.ParamValidationError):
        return ConfigError(f"{what} is not a valid name in S3. Check the spelling of the bucket.")
    return StoreError(f"request for {what} failed: {error}")


def status_of(error: botocore.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _classify_reply(error: botocore.ClientError, what: str) -> StoreError:
    # Only the code is quoted: the store's own message can echo keys and tokens.
    status, code = status_of(error), error.response.get("Error", {}).get("Code", "")
    answer = f"{status} {code}" if code != str(status) else code
    if code in _THROTTLING or status in (429, 503):
        return Transient(f"the store is throttling ({answer})", throttled=True)
    if code in _PASSING or status == 408 or (status >= 500 and status != 501):
        return Transient(f"the store answered {answer}")
    if code in _REFUSED_KEYS:
        return BadCredentials(f"the store refused the credentials for {what} ({code}). {CREDENTIALS_CURE}")
    if code == "RequestTimeTooSkewed":
        return BadCredentials(f"the store refused {what} because this machine's clock is off. Set the clock.")
    if code == "InvalidObjectState":
        return AccessDenied(f"{what} is archived in Glacier ({code}). Restore it before reading.")
    if code == "NoSuchBucket":
        return no_such_bucket(what)
    if code in _WRONG_REGION or status in (301, 302, 307):
        return StoreError(f"{what} is in another region ({answer}). Name it with --region.")
    if status in (401, 403):
        return AccessDenied(
            f"access to {what} is denied ({answer}). "
            "Check the credentials and the bucket's policy, and whether it needs --requester-pays."
        )
    if status == 404:
        return NotFound(f"{what} does not exist")
    if status in (412, 416):
        return changed(what)
    if status == 405:
        return Unsupported(
            f"the store does not allow this request for {what} ({answer}). "
            "Check that --endpoint-url is its S3 API."
        )
    return Unsupported(
        f"the store rejected the request for {what} ({answer}). "
        "Check --endpoint-url, and whether the objects need --sse-c-key-file."
    )


def is_untrusted(failure: Exception) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(failure)


def cure_for_unreachable(failure: Exception) -> str:
    if is_untrusted(failure):
        return "Pass its CA with --ca-bundle."
    if "SSL" in str(failure):
        return "If the store does not speak TLS, start --endpoint-url with http://."
    return "Check --endpoint-url and the network."


def changed(what: str) -> ObjectChanged:
    return ObjectChanged(f"{what} has been replaced or deleted since it was looked up")


def no_such_bucket(what: str) -> NoSuchBucket:
    return NoSuchBucket(f"the bucket of {what} does not exist. Check its name and --endpoint-url.")
