"""How the parsers report what is wrong with a manifest."""

import re

_SECRET = re.compile(
    r"(?<=://)[^?]*(?=@)|(?<=\?)[^\s'\"]*=.*|(?:signature|credential|token|password|secret)\w*=.*",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST = 160


class ParseError(Exception):
    """What is wrong at the place being read. `Document.locating_errors` adds the file and the line."""


def quoted(value: object) -> str:
    """A value from a manifest, short and safe enough for a message: URLs may be signed, or hold a login."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    text = repr(_SECRET.sub("[redacted]", value[:4096]) if isinstance(value, str) else value)
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."
