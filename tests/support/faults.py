"""Ways for the test server to misbehave, to be passed to `FaultyS3.inject`.

A fault is any function of the request and of `answer`, which gives the honest reply. To write your own:

    def without_etag(request, answer):
        reply = answer(request)
        del reply.headers["ETag"]
        return reply

Those here that take settings are called first: `status(503)`, but plain `reset`.
"""

import re
import threading
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from xml.sax.saxutils import escape

from tests.support.bucket import Bucket
from tests.support.messages import Answer, Disconnect, Fault, Reply, Request, error_reply

Pieces = Iterator[bytes | memoryview]
USUAL_CODES = {403: "AccessDenied", 404: "NoSuchKey", 429: "TooManyRequests", 503: "ServiceUnavailable"}


# Failures before the reply


def status(number: int, code: str | None = None, headers: dict[str, str] | None = None) -> Fault:
    code = code or USUAL_CODES.get(number, "InternalError")
    return lambda request, answer: error_reply(number, code, headers)


def reset(request: Request, answer: Answer) -> Reply:
    raise Disconnect(reset=True)


def hang_up(request: Request, answer: Answer) -> Reply:
    raise Disconnect


def delay(seconds: float) -> Fault:
    def fault(request: Request, answer: Answer) -> Reply:
        time.sleep(seconds)
        return answer(request)

    return fault


def stall(until: threading.Event | None = None) -> Fault:
    """Say nothing until the event is set, or for two minutes."""

    def fault(request: Request, answer: Answer) -> Reply:
        (until or threading.Event()).wait(120)
        return answer(request)

    return fault


# Broken bodies


def cut_body(fraction: float = 0.5, *, reset: bool = False) -> Fault:
    """Promise the whole body, and end the connection after a part of it. 0 gives an empty body."""

    def pieces(body: bytes | memoryview) -> Pieces:
        yield body[: int(len(body) * fraction)]
        raise Disconnect(reset=reset)

    def fault(request: Request, answer: Answer) -> Reply:
        reply = answer(request)
        return replace(reply, delivery=pieces(reply.body))

    return fault


def short_body(fraction: float = 0.5) -> Fault:
    """Send a part of the body with a Content-Length to match, so that HTTP sees nothing wrong."""

    def fault(request: Request, answer: Answer) -> Reply:
        reply = answer(request)
        if request.kind in ("HEAD", "BUCKET"):
            return reply
        return replace(reply, body=reply.body[: int(len(reply.body) * fraction)])

    return fault


def padded_body(request: Request, answer: Answer) -> Reply:
    """Send junk before the body. Only Content-Length gives it away."""
    reply = answer(request)
    return replace(reply, body=b"junk" + reply.body)


def stall_body(fraction: float = 0.5, until: threading.Event | None = None) -> Fault:
    """Send a part of the body, and the rest when the event is set, or after two minutes."""

    def pieces(body: bytes | memoryview) -> Pieces:
        cut = int(len(body) * fraction)
        yield body[:cut]
        (until or threading.Event()).wait(120)
        yield body[cut:]

    def fault(request: Request, answer: Answer) -> Reply:
        reply = answer(request)
        return replace(reply, delivery=pieces(reply.body))

    return fault


def trickle(size: int = 1, every: float = 0.5) -> Fault:
    """Send `size` bytes at a time, `every` seconds apart."""

    def pieces(body: bytes | memoryview) -> Pieces:
        for offset in range(0, len(body), size):
            yield body[offset : offset + size]
            time.sleep(every)

    def fault(request: Request, answer: Answer) -> Reply:
        reply = answer(request)
        return replace(reply, delivery=pieces(reply.body))

    return fault


# Stores that bend the protocol


def ignore_header(name: str) -> Fault:
    def fault(request: Request, answer: Answer) -> Reply:
        headers = {header: value for header, value in request.headers.items() if header != name.lower()}
        return answer(replace(request, headers=headers))

    return fault


ignore_range = ignore_header("Range")
ignore_if_match = ignore_header("If-Match")


def set_header(name: str, value: str | None) -> Fault:
    """Change a header of the reply, or with None leave it out."""

    def fault(request: Request, answer: Answer) -> Reply:
        reply = answer(request)
        reply.headers.pop(name, None)
        if value is not None:
            reply.headers[name] = value
        return reply

    return fault


def wrong_range(shift: int = 1) -> Fault:
    """Serve a range that starts `shift` bytes late, and say so in Content-Range."""

    def fault(request: Request, answer: Answer) -> Reply:
        asked = request.headers.get("range", "bytes=0-")
        shifted = re.sub(r"\d+", lambda number: str(int(number[0]) + shift), asked)
        reply = answer(replace(request, headers={**request.headers, "range": shifted}))
        return answer(request) if reply.status == 416 else reply

    return fault


def empty_pages(request: Request, answer: Answer) -> Reply:
    """Put an empty, truncated page before every page of a version 2 listing."""
    if request.query.get("list-type") != "2":
        return answer(request)
    query = dict(request.query)
    token = query.pop("continuation-token", "")
    if token.startswith("empty-"):
        if real_token := token.removeprefix("empty-"):
            query["continuation-token"] = real_token
        return answer(replace(request, query=query))
    body = (
        '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><KeyCount>0</KeyCount>'
        f"<IsTruncated>true</IsTruncated><NextContinuationToken>empty-{token}</NextContinuationToken>"
        "</ListBucketResult>"
    )
    return Reply(200, {"Content-Type": "application/xml"}, body.encode())


def refuse_list_v2(request: Request, answer: Answer) -> Reply:
    return error_reply(501, "NotImplemented") if "list-type" in request.query else answer(request)


def ignore_list_v2(request: Request, answer: Answer) -> Reply:
    """Answer as a store from before version 2 does: in version 1, without knowing the new parameters."""
    unknown = ("list-type", "continuation-token", "start-after")
    query = {name: value for name, value in request.query.items() if name not in unknown}
    return answer(replace(request, query=query))


# Policies


def accept_keys(accepted: Collection[str], code: str = "InvalidAccessKeyId") -> Fault:
    """Refuse other access keys, for example with ExpiredToken. The collection may change later."""
    number = 400 if code in ("ExpiredToken", "InvalidToken", "TokenRefreshRequired") else 403

    def fault(request: Request, answer: Answer) -> Reply:
        if request.access_key is None:
            return error_reply(403, "AccessDenied")
        return answer(request) if request.access_key in accepted else error_reply(number, code)

    return fault


def requester_pays(request: Request, answer: Answer) -> Reply:
    agreed = request.headers.get("x-amz-request-payer") == "requester"
    return answer(request) if agreed else error_reply(403, "AccessDenied")


def in_region(region: str, *, redirect: bool = False) -> Fault:
    """Refuse requests signed for another region, with a 400 or a 301 that names the right one."""
    number, code = (301, "PermanentRedirect") if redirect else (400, "AuthorizationHeaderMalformed")

    def fault(request: Request, answer: Answer) -> Reply:
        reply = answer(request) if request.signing_region in (region, None) else error_reply(number, code)
        if reply.status == number:
            reply.body = bytes(reply.body).replace(b"</Error>", f"<Region>{region}</Region></Error>".encode())
        reply.headers["x-amz-bucket-region"] = region
        return reply

    return fault


def express_sessions(seconds: float = 300) -> Fault:
    """As a directory bucket: hand out sessions, and refuse what is not signed with one of them."""
    tokens: list[str] = []

    def fault(request: Request, answer: Answer) -> Reply:
        if "session" in request.query:
            tokens.append(token := f"session-{len(tokens)}")
            fields = {
                "AccessKeyId": f"key-of-{token}",
                "SecretAccessKey": "secret",
                "SessionToken": token,
                "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds)),
            }
            keys = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            body = f"<CreateSessionResult><Credentials>{keys}</Credentials></CreateSessionResult>"
            return Reply(200, {}, body.encode())
        token = request.headers.get("x-amz-s3session-token")
        is_signed = (
            request.access_key == f"key-of-{token}" and "/s3express/" in request.headers["authorization"]
        )
        return answer(request) if is_signed and token in tokens else error_reply(403, "AccessDenied")

    return fault


def refusal(number: int, code: str, message: str) -> Fault:
    """An error with a message of the store's own."""
    body = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>".encode()
    return lambda request, answer: Reply(number, {"Content-Type": "application/xml"}, body)


def empty_prefix_is_missing(request: Request, answer: Answer) -> Reply:
    """As Volcano TOS and older rclone answer LIST."""
    reply = answer(request)
    is_empty = request.kind == "LIST" and not re.search(rb"<Contents>|<CommonPrefixes>", reply.body)
    return error_reply(404, "NoSuchKey") if is_empty else reply


def one_write_a_second() -> Fault:
    """To each key, as Google and R2 allow."""
    written_at: dict[str, float] = {}
    lock = threading.Lock()

    def fault(request: Request, answer: Answer) -> Reply:
        with lock:
            if time.monotonic() < written_at.get(request.key, -1) + 1:
                return error_reply(429, "SlowDown")
            if (reply := answer(request)).status == 200:
                written_at[request.key] = time.monotonic()
            return reply

    return fault


def if_match_without_quotes(request: Request, answer: Answer) -> Reply:
    """As Ceph wants it on PUT."""
    if (etag := request.headers.get("if-match")) is None:
        return answer(request)
    return answer(replace(request, headers=request.headers | {"if-match": f'"{etag}"'}))


def as_proxy(store: Bucket) -> Fault:
    def fault(request: Request, answer: Answer) -> Reply:
        """The target is a whole URL, which the server has split at its first slash."""
        bucket, _, key = request.key.split("/", 2)[2].partition("/") if request.key else ("", "", "")
        kind = request.kind if key else "LIST"
        return store.answer(replace(request, kind=kind, bucket=bucket, key=key))

    return fault
