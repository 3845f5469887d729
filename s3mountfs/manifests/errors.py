"""How the parsers report what is wrong with a manifest."""


class ParseError(Exception):
    """What is wrong at the place being read. `Document.locating_errors` adds the file and the line."""


def quoted(value: object) -> str:
    """A value from a manifest, short and safe enough for a message."""
    text = repr(value)
    return text if len(text) <= 120 else f"{text[:117]}..."
