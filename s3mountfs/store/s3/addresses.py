"""The addresses of a store's host, of both families, so that libcurl can take the one that works."""

import ipaddress
import socket
import time
from contextlib import suppress
from urllib.parse import urlsplit

_MOST_ADDRESSES = 32
_KEPT_SECONDS = 60.0
"""How long an address stays in use after DNS last named it. Amazon's load balancers have this TTL."""


def host_and_port(url: str) -> str:
    """Empty if there is nothing to look up."""
    scheme, _, rest = url.partition("://")
    try:
        parts = urlsplit(f"//{rest.rpartition('@')[2]}")
        host, port = parts.hostname, parts.port or (443 if scheme == "https" else 80)
    except ValueError:  # libcurl will say what is wrong with it.
        return ""
    with suppress(ValueError):
        ipaddress.ip_address(host or "")
        return ""
    return f"{host}:{port}" if host else ""


class Addresses:
    def __init__(self) -> None:
        self._named_at: dict[str, dict[str, float]] = {}
        """For each host, when DNS last named each address. The latest come first."""

    def look_up(self, host_and_port: str) -> tuple[str, ...]:
        """S3 names a few of its many addresses at a time, so its recent answers are kept together.

        While DNS fails, the last addresses stay.
        """
        if not host_and_port:
            return ()
        host, _, port = host_and_port.rpartition(":")
        with suppress(OSError, UnicodeError):
            answers, now = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), time.monotonic()
            named_at = {_spelling(str(answer[4][0])): now for answer in answers}
            if host.endswith(".amazonaws.com"):
                for address, then in self._named_at.get(host, {}).items():
                    if now - then < _KEPT_SECONDS and len(named_at) < _MOST_ADDRESSES:
                        named_at.setdefault(address, then)
            self._named_at[host] = named_at
        return tuple(self._named_at.get(host, ()))


def _spelling(address: str) -> str:
    return f"[{address}]" if ":" in address else address
