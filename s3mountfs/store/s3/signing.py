"""Signs requests in version 4 or 2, or adds a bearer token. A body is left out of the signature.

libcurl can sign in version 4 only, and no key with a dot segment. botocore can sign anything, at ten times
the CPU and with an import that workers avoid. Only the host and the x-amz- headers are signed: Google
rewrites Accept-Encoding before it checks. The tests compare the result with botocore's.
"""

import hmac
import time
from base64 import b64encode
from email.utils import formatdate
from hashlib import sha256
from urllib.parse import parse_qsl

from s3mountfs.store.s3.route import BucketAccess

_EMPTY_BODY = sha256().hexdigest()
_SUBRESOURCES = frozenset(("lifecycle", "versionId", "versioning", "versions"))
"""Those of ours that version 2 signs. It leaves the rest of a query out."""


class Signer:
    """For one route. What requests have in common is worked out once a second."""

    def __init__(self, route: BucketAccess, with_object_headers: bool, *, has_body: bool = False) -> None:
        self._route = route
        self._payload = "UNSIGNED-PAYLOAD" if has_body else _EMPTY_BODY
        self._headers = dict(route.headers + (route.object_headers if with_object_headers else ()))
        if route.keys and route.signature == "bearer":
            self._headers["Authorization"] = f"Bearer {route.keys.token}"
        elif route.keys and route.keys.token:
            self._headers[route.keys.token_header] = route.keys.token
        self._second = -1

    def headers(self, method: str, path: str, query: str = "") -> list[str]:
        """Header lines for a path and a sorted query, both percent-encoded."""
        if (second := int(time.time())) != self._second:
            self._prepare(second)
        if self._route.signature == "v4":
            digest = sha256(f"{method}\n{path}\n{query}\n{self._canonical}".encode()).hexdigest()
            inner, outer = self._inner.copy(), self._outer.copy()
            inner.update(digest.encode())
            outer.update(inner.digest())
            signature = outer.hexdigest()
        elif self._route.signature == "v2":
            resource = path if self._route.path else f"/{self._route.bucket}{path}"
            text = f"{method}\n\n\n{self._canonical}{resource}{query and _subresources(query)}"
            signature = b64encode(hmac.digest(self._key, text.encode(), "sha1")).decode()
        else:
            return self._lines.copy()
        return [*self._lines, self._authorization + signature]

    def _prepare(self, second: int) -> None:
        route, keys, headers = self._route, self._route.keys, self._headers.copy()
        self._second = second
        if keys and route.signature == "v4":
            moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(second))
            headers |= {"host": _host(route), "x-amz-content-sha256": self._payload, "x-amz-date": moment}
            names = ";".join(sorted(headers))
            scope = moment[:8], route.region, route.service, "aws4_request"
            self._key = f"AWS4{keys.secret_key}".encode()
            for part in scope:
                self._key = hmac.digest(self._key, part.encode(), "sha256")
            self._canonical = f"{_canonical(headers)}\n{names}\n{self._payload}"
            # The two halves of an HMAC. OpenSSL's own takes longer to set up than the request does to sign.
            self._inner, self._outer = (
                sha256(bytes(b ^ pad for b in self._key.ljust(64, b"\0"))) for pad in b"\x36\x5c"
            )
            self._inner.update(f"AWS4-HMAC-SHA256\n{moment}\n{'/'.join(scope)}\n".encode())
            self._authorization = (
                f"Authorization: AWS4-HMAC-SHA256 Credential={keys.access_key}/{'/'.join(scope)}, "
                f"SignedHeaders={names}, Signature="
            )
        elif keys and route.signature == "v2":
            moment = formatdate(second, usegmt=True)
            self._key, self._canonical = keys.secret_key.encode(), f"{moment}\n{_canonical(headers)}"
            self._authorization = f"Authorization: AWS {keys.access_key}:"
            headers["date"] = moment
        self._lines = [f"{name}: {value}" for name, value in headers.items()]


def _canonical(headers: dict[str, str]) -> str:
    return "".join(f"{name}:{value.strip()}\n" for name, value in sorted(headers.items()))


def _subresources(query: str) -> str:
    pairs = parse_qsl(query, keep_blank_values=True)
    signed = "&".join(f"{name}={value}" if value else name for name, value in pairs if name in _SUBRESOURCES)
    return signed and f"?{signed}"


def _host(route: BucketAccess) -> str:
    scheme, _, host = route.origin.partition("://")
    return host.removesuffix(":443" if scheme == "https" else ":80").lower()
