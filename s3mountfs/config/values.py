"""Parsers for option values.

Each takes text, from a flag, a variable or YAML, or the natural Python value, and raises
`ValueError` with what it expected. The caller knows where the value came from, and adds that.
"""

import codecs
import grp
import math
import os
import pwd
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

from s3mountfs.model import KIB

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([kmgtp])(i?b?)|b?)", re.ASCII)
_DURATION = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+)\s*([smhd]?)", re.ASCII)
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NOBODY = 2**32 - 1


def format_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < KIB or unit == "TiB":
            break
        count /= KIB
    return f"{count:.1f}".removesuffix(".0") + f" {unit}"


def text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError(f"expected some text, not {value!r}")
    return value


def field(value: object) -> str:
    """A field's name, or a column's number."""
    return str(value) if type(value) is int else text(value)


def switch(value: object) -> bool:
    word = _word(value)
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"expected true or false, not {value!r}")
    return word in ("true", "yes", "on", "1")


class Choice:
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, value: object) -> str:
        if _word(value) not in self.choices:
            raise ValueError(f"expected one of {', '.join(self.choices)}, not {value!r}")
        return _word(value)


def integer(least: int, most: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        word = _word(value)
        if not re.fullmatch(r"[0-9]{1,20}", word) or not least <= int(word) <= most:
            raise ValueError(f"expected a whole number from {least} to {most}, not {value!r}")
        return int(word)

    return parse


def size(least: int = 0, most: int = 2**62) -> Callable[[object], int]:
    """As in GNU tools, `10G` and `10GiB` count in 1024s, and `10GB` in 1000s."""

    def parse(value: object) -> int:
        match = _SIZE.fullmatch(_word(value))
        if not match:
            raise ValueError(f"expected a size such as 200MiB, 10G or 1.5 GB, not {value!r}")
        number, prefix, suffix = match.groups()
        power = "kmgtp".index(prefix) + 1 if prefix else 0
        count = int(Decimal(number) * (1000 if suffix == "b" else KIB) ** power)
        if count < least:
            raise ValueError(f"expected at least {format_size(least)}, not {value!r}")
        if count > most:
            raise ValueError(f"expected at most {format_size(most)}, not {value!r}")
        return count

    return parse


def seconds(value: object) -> float:
    match = _DURATION.fullmatch(_word(value))
    if not match:
        raise ValueError(f"expected seconds, or a time such as 10m or 2h, not {value!r}")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def lifetime(value: object) -> float:
    if _word(value) in ("indefinite", "inf"):
        return math.inf
    try:
        return seconds(value)
    except ValueError:
        raise ValueError(f"expected seconds, a time such as 10m, or indefinite, not {value!r}") from None


def moment(value: object) -> datetime:
    """ISO 8601, in UTC unless it has a zone."""
    try:
        parsed = datetime.fromisoformat(str(value).strip().upper())
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(
            "expected a time such as 2025-06-01, 2025-06-01T12:30:00 (both UTC) "
            f"or 2025-06-01T14:30+02:00, not {value!r}"
        ) from None


def mode(value: object) -> int:
    """Text is octal with or without a leading zero, as for chmod."""
    digits = f"{value:o}" if type(value) is int else _word(value).removeprefix("0o")
    if not re.fullmatch(r"0?[0-7]{1,3}", digits):
        raise ValueError(f"expected octal permissions such as 0644 (in Python, 0o644), not {value!r}")
    return int(digits, 8)


def user(value: object) -> int:
    return _account(value, "user", lambda name: pwd.getpwnam(name).pw_uid)


def group(value: object) -> int:
    return _account(value, "group", lambda name: grp.getgrnam(name).gr_gid)


def path(value: object) -> Path:
    """Absolute, because the daemon leaves the working directory."""
    try:
        return Path(os.path.abspath(os.path.expanduser(text(value))))
    except FileNotFoundError:
        raise ValueError(f"the working directory is gone, so give {value!r} as an absolute path") from None


def readable_file(value: object) -> str:
    name = str(path(value))
    if not os.path.exists(name):
        raise ValueError(f"there is no file {name!r}")
    if os.path.isdir(name) or not os.access(name, os.R_OK):
        raise ValueError(f"{name!r} is not a file that you can read")
    return name


def endpoint(value: object) -> str:
    # The value is never quoted back, since it may hold a password.
    url = text(value).strip().rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s?#]", url) or not url.isprintable():
        raise ValueError("expected a URL such as https://s3.example.com or http://127.0.0.1:9000")
    if "@" in url:
        raise ValueError("credentials don't belong in the URL; use --profile or --credentials-file")
    return url


def region(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", name := text(value).strip()):
        raise ValueError(f"expected a region such as us-east-1, not {value!r}")
    return name


def project(value: object) -> str:
    """An id, which may follow a domain and a colon, or a number."""
    name = str(value) if type(value) is int else text(value).strip()
    if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]{0,127}", name):
        raise ValueError(f"expected the id of a Google project, such as my-project-123, not {value!r}")
    return name


def encoding(value: object) -> str:
    """Archives keep their slashes and dots in ASCII, so UTF-16 and the like are of no use."""
    with suppress(LookupError, ValueError):
        if b"a/.\xff".decode(text(value).strip(), "surrogateescape").startswith("a/."):
            return codecs.lookup(text(value).strip()).name
    raise ValueError(f"expected a code page such as cp932, gbk, cp949 or cp866, not {value!r}")


def manifest_location(value: object) -> str:
    """A keyword, a URI, a brace pattern or a local file."""
    location = text(value)
    if location.lower() in ("auto", "off"):
        return location.lower()
    return str(path(location)) if os.path.exists(os.path.expanduser(location)) else location


def _word(value: object) -> str:
    return str(value).strip().lower()


def _account(value: object, kind: str, look_up: Callable[[str], int]) -> int:
    name = str(value).strip()
    if name.isdigit():
        return integer(0, _NOBODY - 1)(name)
    try:
        return look_up(name)
    except KeyError:
        raise ValueError(f"expected a number or the name of a {kind}, not {value!r}") from None
