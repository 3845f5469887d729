"""One GET on the open web: redirects, proxies, and how long a failure is worth retrying."""

import ssl
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from string import punctuation
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urljoin
from urllib.request import getproxies, proxy_bypass

from cachetools import LRUCache, TTLCache
from urllib3.util import Url, parse_url

from s3mountfs.errors import AccessDenied, NotFound, S3MountError, StoreError, Unavailable
from s3mountfs.eventloop import Done, outcome_of
from s3mountfs.ipc.state import memory_file
from s3mountfs.model import ObjectRef
from s3mountfs.store.failures import Interrupted, Transient, Untrusted
from s3mountfs.store.http.transport import Exchange, Network, Transport
from s3mountfs.threads import try_thread

MAX_REDIRECTS = 10

# Lists of URLs are full of dead ones. So opening a URL gets these seconds instead of the whole retry
# deadline, which is kept for files that are already being read.
RETRY_SECONDS_FOR_NEW_HOST = 3
RETRY_SECONDS_FOR_WORKING_HOST = 25
FAILURE_MEMORY = 60


class Refused(StoreError):
    """A reply with another status than 200 or 206."""

    def __init__(self, reply: Exchange) -> None:
        super().__init__(f"HTTP {reply.status}")
        self.status, self.location = reply.status, reply.headers.get("location")


class Web:
    def __init__(self, transport: Transport, ca_bundle: str | None) -> None:
        self._transport = transport
        self._proxies = getproxies()
        system = ssl.get_default_verify_paths()
        self._trusted = system.cafile or system.capath or ""
        self._ca_file = _joined(system.cafile, ca_bundle) if ca_bundle else ""
        self._networks: dict[str, Network] = {}
        self._working_hosts: LRUCache[str, bool] = LRUCache(10_000)
        self._failing_since: TTLCache[str, float] = TTLCache(10_000, FAILURE_MEMORY)

    async def get(
        self, ref: ObjectRef, headers: list[str], make: Callable[[Done[Any]], Exchange], *, opening: bool
    ) -> Any:
        """The outcome of the exchange that `make` gives, once no redirect follows. None after a 416."""
        url = _parse(ref, "", ref.key)
        for _ in range(MAX_REDIRECTS + 1):
            host = f"{url.scheme}://{url.netloc}"
            try:
                outcome = await self._exchange(url, headers, make)
            except Refused as refused:
                if refused.status in (301, 302, 303, 307, 308) and refused.location:
                    # Headers arrive as Latin-1, and some servers leave the bytes of a name unescaped.
                    url = _parse(ref, url.url, quote(refused.location, safe=punctuation, encoding="latin-1"))
                    continue
                if refused.status != 416:
                    raise self._refusal(ref, refused.status, host, opening) from None
                outcome = None
            except Interrupted:
                raise
            except Untrusted as error:
                raise StoreError(f"{ref}: {error}; --ca-bundle adds a private CA") from None
            except Transient as error:
                if opening and not try_thread("probe", lambda: None):
                    # libcurl looks a host up on a thread, so this says nothing about the host.
                    raise Transient(f"{ref}: {error}, while no thread can be started") from None
                raise self._failure(f"{ref}: {error}", host, host, opening) from None
            self._working_hosts[host] = True
            self._failing_since.pop(host, None)
            self._failing_since.pop(ref.key, None)
            return outcome
        raise StoreError(f"{ref} redirects more than {MAX_REDIRECTS} times")

    async def _exchange(self, url: Url, headers: list[str], make: Callable[[Done[Any]], Exchange]) -> Any:
        proxy = self._proxies.get(url.scheme or "", "")
        proxy = "" if proxy and proxy_bypass(url.netloc or "") else proxy
        network = self._networks.setdefault(proxy, Network(proxy, self._trusted, self._ca_file))
        headers = [*headers, "Accept:", "Accept-Encoding: identity"]  # libcurl leaves out an empty header.
        if url.auth:
            user, _, password = url.auth.partition(":")
            headers.append(
                "Authorization: Basic " + b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
            )
        target = url._replace(auth=None, fragment=None).url
        return await outcome_of(lambda done: self._transport.start(make(done), network, target, headers))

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
        since = self._failing_since[culprit] = self._failing_since.get(culprit, now)
        timeout = (
            RETRY_SECONDS_FOR_WORKING_HOST if host in self._working_hosts else RETRY_SECONDS_FOR_NEW_HOST
        )
        return Unavailable(message) if opening and now - since > timeout else Transient(message)


def _joined(*files: str | None) -> str:
    """The path of one file with all of their certificates. libcurl takes them as bytes only from 7.77 on."""
    with open(memory_file("certificates"), "wb", closefd=False) as joined:
        joined.write(b"\n".join(Path(file).read_bytes() for file in files if file))
        return f"/proc/self/fd/{joined.fileno()}"


def _parse(ref: ObjectRef, base: str, location: str) -> Url:
    with suppress(ValueError):
        url = parse_url(urljoin(base, location))
        if url.scheme in ("http", "https") and url.host:
            return url
    raise StoreError(f"{ref} {'redirects to something that ' if base else ''}is not an http(s) URL")
