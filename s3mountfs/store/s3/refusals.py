"""What S3's error replies mean, and the cure for each."""

import html
import re

from s3mountfs.errors import AccessDenied, NotFound, StoreError, printable
from s3mountfs.store.connection import Flags
from s3mountfs.store.failures import BadCredentials, NoSuchBucket, Throttled, Transient, Unsupported, changed
from s3mountfs.store.http.transport import Exchange
from s3mountfs.store.s3.route import BucketAccess


class IfMatchRefused(Transient):
    """A weak ETag never satisfies If-Match, so only a reply without that header can prove a change."""


class WrongEncoding(Transient):
    """The store has inflated or deflated the object on its way out."""


class HeadUnclear(StoreError):
    """A reply to HEAD has no body, and leaves open what only a GET can tell."""


class WrongRegion(StoreError):
    def __init__(self, message: str, region: str = "") -> None:
        super().__init__(message)
        self.region = region
        """The right one, if the store has named it."""


class KmsDenied(AccessDenied):
    """The store would allow the request, but cannot use the key that the object is encrypted with."""


class NoSuchPrefix(NoSuchBucket):
    """LIST got NoSuchKey, which is how some stores say that a prefix is empty."""


EXPIRY_CURE = (
    "A lifecycle rule (NoncurrentVersionExpiration) or a deletion by id removes a version for good. "
    "Use a later index or --as-of, and keep replaced versions for longer."
)
_THROTTLING = {"SlowDown", "Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequests"}
_PASSING = {"RequestTimeout", "InternalError", "OperationAborted"}
BAD_TOKEN = "AuthenticationRequired"
_REFUSED_KEYS = {
    BAD_TOKEN,
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
_WRONG_REGION = {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException", "PermanentRedirect"}

REDACTED = "[redacted]"
_ARN_OR_SECRET = re.compile(
    r"(arn:[\w:/+=,.@*-]+)|(?i:signature|credential|token)=\S+|(?<=://)[^\s/]+(?=@)|[\w+/=%-]{32,}|[A-Z0-9]{20,}"
)
_ERROR_CODE = re.compile(rb"<Code>([\w.-]{1,80})</Code>")
_MESSAGE = re.compile(rb"<Message>([^<]*)</Message>")
_REGION = re.compile(rb"<Region>([\w-]{1,64})</Region>")
_BAD_KEYS_ON_GARAGE = re.compile(rb"<Message>Forbidden: (Invalid signature|No such key)")
"""Garage answers bad keys with the code of any denial, so only its message tells."""
_KMS_ACTION = re.compile(r"\bkms:[A-Z]\w+")
_LONGEST_MESSAGE = 600


def refusal(
    status: int, code: str, what: str, flags: Flags, credentials_cure: str = "", message: str = ""
) -> StoreError:
    """What a status, an S3 error code and the store's `message` mean. `what` names the object or prefix."""
    answer = f"{status} {code}" if code not in ("", str(status)) else str(status)
    if code in _THROTTLING or status in (429, 503):
        return Throttled(f"the store is throttling ({answer})")
    if code in _PASSING or status == 408 or (status >= 500 and status != 501):
        return Transient(f"the store answered {answer}")
    if code in _REFUSED_KEYS:
        cure = credentials_cure or flags.credentials_cure
        return BadCredentials(f"the store refused the credentials for {what} ({code}). {cure}")
    if code == "RequestTimeTooSkewed":
        return BadCredentials(f"the store refused {what} because this machine's clock is off. Set the clock.")
    if code == "InvalidObjectState":
        return AccessDenied(f"{what} is archived in Glacier ({code}). Restore it before reading.")
    if code == "NoSuchBucket":
        return no_such_bucket(what, flags)
    if code in _WRONG_REGION or status in (301, 302, 307):
        return wrong_region(what, answer, flags)
    if message := redacted(message):
        answer = f'{answer}: "{message}"'
    if code.startswith("UserProject"):
        return StoreError(
            f"Google has no project to bill for {what} ({answer}). "
            "Name one with --billing-project, on which this login has serviceusage.services.use."
        )
    if code == "InvalidRegionName":
        return StoreError(
            f"the store does not know the region that was given for {what} ({answer}). "
            f"Name one of its own with {flags.region}, which for Cloudflare R2 is auto."
        )
    if (action := _KMS_ACTION.search(message)) or code.startswith("KMS."):
        return KmsDenied(
            f"the KMS key of {what} cannot be used ({answer}). Check that the key is enabled, and allow "
            f"these credentials {action[0] if action else 'kms:Decrypt and kms:GenerateDataKey'} on it."
        )
    if status in (401, 403):
        payer = ", and whether it needs --requester-pays" if flags.is_origin else ""
        return AccessDenied(
            f"access to {what} is denied ({answer}). Check the credentials and the bucket's policy{payer}."
        )
    if status == 404:
        return NotFound(f"{what} does not exist")
    if status in (412, 416):
        return changed(what)
    if status == 405:
        return Unsupported(
            f"the store does not allow this request for {what} ({answer}). "
            f"Check that {flags.endpoint_url} is its S3 API."
        )
    may_need_key = not message or code == "InvalidRequest" or "encrypt" in message.lower()
    key = ", and whether the objects need --sse-c-key-file" if may_need_key and flags.is_origin else ""
    return Unsupported(
        f"the store rejected the request for {what} ({answer}). Check {flags.endpoint_url}{key}."
    )


def redacted(message: str) -> str:
    """A store may echo the request, so whatever looks like a key, a token or a signature is left out."""
    cut = " ".join(message[: 8 * _LONGEST_MESSAGE].split())
    return printable(_ARN_OR_SECRET.sub(lambda found: found[1] or REDACTED, cut)[:_LONGEST_MESSAGE])


def refusal_in(reply: Exchange, route: BucketAccess, what: str) -> StoreError:
    code, named = _ERROR_CODE.search(reply.body), _REGION.search(reply.body)
    region = named[1].decode() if named else reply.headers.get("x-amz-bucket-region", "")
    if reply.status in (301, 302, 307, 400) and region not in ("", route.region):
        return wrong_region(what, str(reply.status), route.flags, region)
    if reply.status == 401 and route.signature == "bearer":
        return refusal(401, BAD_TOKEN, what, route.flags, route.credentials_cure)
    if reply.status == 403 and (bad := _BAD_KEYS_ON_GARAGE.search(reply.body)):
        meant = "InvalidAccessKeyId" if bad[1] == b"No such key" else "SignatureDoesNotMatch"
        return refusal(403, meant, what, route.flags, route.credentials_cure)
    name = code[1].decode() if code else ""
    return refusal(reply.status, name, what, route.flags, route.credentials_cure, _message_in(reply, route))


def _message_in(reply: Exchange, route: BucketAccess) -> str:
    found = _MESSAGE.search(reply.body)
    message = html.unescape(found[1].decode(errors="replace")) if found else ""
    secrets = [value for name, value in route.object_headers if name.endswith("-key")]
    for secret in filter(None, [route.keys and route.keys.token, *secrets]):
        message = message.replace(str(secret), REDACTED)
    return message


def no_such_bucket(what: str, flags: Flags) -> NoSuchBucket:
    return NoSuchBucket(f"the bucket of {what} does not exist. Check its name and {flags.endpoint_url}.")


def wrong_region(what: str, answer: str, flags: Flags, region: str = "") -> WrongRegion:
    return WrongRegion(f"{what} is in another region ({answer}). Name it with {flags.region}.", region)
