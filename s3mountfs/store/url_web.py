"""One GET on the open web: redirects, proxies, and how long a failure is worth retrying."""

import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Generator
from contextlib import suppress
from functools import cached_property
from string import punctuation
from urllib.parse import quote, unquote_to_bytes, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from cachetools import LRUCache, TTLCache
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError
from urllib3.util import Url, parse_url

from s3mountfs._version import __version__
from s3mountfs.errors import AccessDenied, NotFound, S3MountError, StoreError, Unavailable
from s3mountfs.model import KIB, Bytes, ObjectRef
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import Transient
from s3mountfs.store.lane import paced, stall_seconds

MAX_REDIRECTS = 10
CONNECT_TIMEOUT = 5
PIECE = 256 * KIB
HEADERS = {"User-Agent": f"s3mountfs/{__version__}", "Accept-Encoding": "identity"}

# Lists of URLs are full of dead ones, and a lookup holds up its folder. So opening a URL gets these
# seconds instead of the whole retry deadline, which is kept for files that are already being read.
PATIENCE_WITH_NEW_HOST = 3
PATIENCE_WITH_WORKING_HOST = 25
FAILURE_MEMORY = 60


class Web:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stall = stall_seconds(connection.retry_deadline)
        self._proxies = getproxies()
        self._lock = threading.Lock()
        self._pools: dict[str | None, urllib3.PoolManager] = {}
        self._working_hosts: LRUCache[str, bool] = LRUCache(10_000)
        self._failing_since: TTLCache[str, float] = TTLCache(10_000, FAILURE_MEMORY)

    def get(self, ref: ObjectRef, span: tuple[int, int] | None, *, opening: bool) -> BaseHTTPResponse:
        """A reply with status 200, 206 or 416, whose body is unread."""
        headers = HEADERS | ({"Range": f"bytes={span[0]}-{span[1] - 1}"} if span else {})
        url = _parse(ref, "", ref.key)
        for _ in range(MAX_REDIRECTS + 1):
            host = f"{url.scheme}://{url.netloc}"
            try:
                response = self._request(url, headers)
            except (HTTPError, OSError) as error:
                if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
                    reason = error.args[0].verify_message
                    raise StoreError(f"{ref}: {reason}; --ca-bundle adds a private CA") from None
                raise self._failure(f"{ref}: {error}", host, host, opening) from None
            if response.status in (200, 206, 416):
                with self._lock:
                    self._working_hosts[host] = True
                    self._failing_since.pop(host, None)
                    self._failing_since.pop(ref.key, None)
                return response
            discard(response)
            location = response.get_redirect_location()
            if not location:
                raise self._refusal(ref, response.status, host, opening)
            # Headers arrive as Latin-1, and some servers leave the bytes of a name unescaped.
            url = _parse(ref, url.url, quote(location, safe=punctuation, encoding="latin-1"))
        raise StoreError(f"{ref} redirects more than {MAX_REDIRECTS} times")

    def body(self, response: BaseHTTPResponse) -> Generator[Bytes, None, None]:
        try:
            yield from paced(iter(lambda: response.read1(PIECE), b""), self._stall)
        except (HTTPError, OSError) as error:
            raise Transient(f"the reply broke off: {error}") from None
        finally:
            discard(response)

    def _request(self, url: Url, headers: dict[str, str]) -> BaseHTTPResponse:
        proxy = self._proxies.get(url.scheme or "")
        return self._pool(None if not proxy or proxy_bypass(url.netloc or "") else proxy).urlopen(
            "GET",
            url._replace(auth=None, fragment=None).url,
            headers=headers | _login("Authorization", url),
            timeout=urllib3.Timeout(connect=min(CONNECT_TIMEOUT, self._stall), read=self._stall),
            retries=False,
            redirect=False,
            preload_content=False,
            decode_content=False,
        )

    def _pool(self, proxy: str | None) -> urllib3.PoolManager:
        with self._lock:
            if proxy not in self._pools:
                size, tls = self._connection.max_connections, self._tls
                if proxy is None:
                    self._pools[proxy] = urllib3.PoolManager(maxsize=size, ssl_context=tls)
                else:
                    url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
                    self._pools[proxy] = urllib3.ProxyManager(
                        url._replace(auth=None).url,
                        proxy_headers=_login("Proxy-Authorization", url),
                        maxsize=size,
                        ssl_context=tls,
                    )
            return self._pools[proxy]

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self._connection.ca_bundle:
            context.load_verify_locations(self._connection.ca_bundle)
        return context

    def _refusal(self, ref: ObjectRef, status: int, host: str, opening: bool) -> S3MountError:
        message = f"{ref} answers HTTP {status}"
        if status in (404, 410):
            return NotFound(message)
        if status in (401, 403):
            return AccessDenied(message)
        if status in (408, 429) or (status >= 500 and status != 501):
            # Never passed on as throttling: one slow site must not lower the concurrency for the bucket.
            return self._failure(message, ref.key, host, opening)
        return StoreError(message)

    def _failure(self, message: str, culprit: str, host: str, opening: bool) -> S3MountError:
        """The culprit is a URL or its whole host, so that a dead host's URLs don't each wait in turn."""
        now = time.monotonic()
        with self._lock:
            since = self._failing_since[culprit] = self._failing_since.get(culprit, now)
            patience = PATIENCE_WITH_WORKING_HOST if host in self._working_hosts else PATIENCE_WITH_NEW_HOST
        return Unavailable(message) if opening and now - since > patience else Transient(message)


def discard(response: BaseHTTPResponse) -> None:
    """Be done with a reply. Its connection is used again if at most a probe's one byte was left."""
    if response.length_remaining is not None and response.length_remaining <= 1:
        response.drain_conn()
    response.close()
    response.release_conn()


def _parse(ref: ObjectRef, base: str, location: str) -> Url:
    with suppress(ValueError):
        url = parse_url(urljoin(base, location))
        if url.scheme in ("http", "https") and url.host:
            return url
    raise StoreError(f"{ref} {'redirects to something that ' if base else ''}is not an http(s) URL")


def _login(header: str, url: Url) -> dict[str, str]:
    if not url.auth:
        return {}
    user, _, password = url.auth.partition(":")
    return {header: "Basic " + b64encode(unquote_to_bytes(f"{user}:{password}")).decode()}
