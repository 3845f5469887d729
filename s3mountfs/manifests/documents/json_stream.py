"""JSON within the limits: one line at a time, or one large document as a stream of events."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import ijson

from s3mountfs.manifests import limits
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError
from s3mountfs.model import KIB, MIB

Event = tuple[str, Any]
OPENERS = ("start_map", "start_array")
CLOSERS = ("end_map", "end_array")

_decode = json.JSONDecoder().raw_decode
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_STRING_OR_NAN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|NaN|-?Infinity')


class TooManyValues(ParseError):
    def __init__(self) -> None:
        super().__init__(f"the row has more than the limit of {limits.MAX_CONTAINERS:,} arrays and objects.")


def parse_line(line: str) -> Any:
    """The value that is all of a line, which has no white space around it."""
    if len(line) > limits.MAX_NESTING and line.count("[") + line.count("{") > limits.MAX_NESTING:
        _check_nesting(line)
    try:
        value, end = _decode(line)
    except json.JSONDecodeError as error:
        raise ParseError(
            f"this is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
        ) from None
    except ValueError:
        raise ParseError("a number has too many digits.") from None
    if end != len(line):
        raise ParseError(
            f"there is more after the JSON value, at column {end + 1}. Put one value on each line."
        )
    return value


def events(document: Document, *, several: bool = False) -> Iterator[Event]:
    """ijson's events. The parser is fed line by line, since it cannot say itself where it is."""
    ready = ijson.sendable_list()
    parser = ijson.basic_parse_coro(ready, multiple_values=several)
    depth = waiting = 0
    unfinished = ""
    with document.open_text() as text:
        at_line_start = True
        try:
            # The parser starts an unfinished value over with each piece, so pieces grow with it.
            while piece := text.readline(64 * KIB + waiting // 4):
                document.line += at_line_start
                for _ in "-Infinity":  # No piece ends within such a word.
                    if piece[-1] not in "-InfityNa":
                        break
                    piece += text.read(1)
                at_line_start = piece[-1] in "\r\n"
                if "NaN" in piece or "Infinity" in piece:  # Python writes these, and ijson refuses them.
                    mended = _STRING_OR_NAN.sub(lambda match: match[1] or "null", unfinished + piece)
                    piece = mended[len(unfinished) :]
                unfinished = "" if at_line_start else _unfinished_string(unfinished + piece)
                parser.send(piece.encode(errors="surrogateescape"))
                waiting = 0 if ready else waiting + len(piece)
                if waiting > limits.MAX_LINE:
                    raise ParseError(f"a value is longer than the limit of {limits.MAX_LINE // MIB} MiB.")
                for event in ready:
                    if event[1] is None:
                        depth += (event[0] in OPENERS) - (event[0] in CLOSERS)
                        if depth > limits.MAX_NESTING:
                            raise _too_deep()
                    yield event
                ready.clear()
            parser.close()
        except UnicodeDecodeError:
            raise ParseError("the text is not valid UTF-8. Save the file as UTF-8.") from None
        except (ijson.JSONError, ValueError, ArithmeticError) as error:
            raise ParseError(f"this is not valid JSON: {_cause(error)}.") from None
    yield from ready


def build(first: Event, rest: Iterator[Event]) -> Any:
    """The whole of the value that begins with `first`."""
    if first[0] not in OPENERS:
        return first[1]
    builder = ijson.ObjectBuilder()
    builder.event(*first)
    depth, size, containers = 1, 0, 1
    while depth:
        kind, value = next(rest)
        builder.event(kind, float(value) if type(value) is Decimal else value)  # As `parse_line` gives it.
        if kind in OPENERS:
            depth, containers = depth + 1, containers + 1
            if containers > limits.MAX_CONTAINERS:
                raise TooManyValues
        depth -= kind in CLOSERS
        size += 2 + (len(value) if isinstance(value, str) else 0)
        if size > limits.MAX_LINE:
            raise ParseError(f"a value is longer than the limit of {limits.MAX_LINE // MIB} MiB.")
    return builder.value


def skip(first: Event, rest: Iterator[Event]) -> None:
    depth = int(first[0] in OPENERS)
    for kind, value in rest if depth else ():
        if value is None:
            depth += (kind in OPENERS) - (kind in CLOSERS)
            if not depth:
                return


def load_object(document: Document) -> dict[str, Any]:
    """A small document that is one JSON object."""
    stream = events(document)
    value = build(next(stream), stream)
    if list(stream) or not isinstance(value, dict):
        raise ParseError("expected one JSON object.")
    document.line = 0
    return value


def array_items(document: Document) -> Iterator[Any]:
    stream = events(document)
    if next(stream)[0] != "start_array":
        raise ParseError("expected a JSON array.")
    for event in stream:
        if event[0] != "end_array":
            yield build(event, stream)


def _unfinished_string(text: str) -> str:
    """A quote if the text ends within a string, and then a backslash if within an escape."""
    bare = text.replace("\\\\", "").replace('\\"', "")
    return '"' * (bare.count('"') % 2) + "\\" * bare.endswith("\\")


def _check_nesting(line: str) -> None:
    depth = containers = 0
    for token in _STRING_OR_BRACKET.finditer(line):
        depth += (token[0] in "[{") - (token[0] in "]}")
        containers += token[0] in "[{"
        if containers > limits.MAX_CONTAINERS:
            raise TooManyValues
        if depth > limits.MAX_NESTING:
            raise _too_deep()


def _too_deep() -> ParseError:
    return ParseError(f"values are nested deeper than the limit of {limits.MAX_NESTING} levels.")


def _cause(error: Exception) -> str:
    """Only the first line, because the others quote the input."""
    message = error.args[0] if error.args else ""
    text = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
    return text.partition("\n")[0].rpartition("error: ")[2].rstrip(". ")
