"""Brace patterns such as train-{0000..0127}.tar. The pattern is the manifest, so there is no file to read."""

import math
import os
import re

from braceexpand import braceexpand

from s3mountfs.errors import ManifestError
from s3mountfs.manifests import limits
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.rows.context import Context, Rows

_RANGE = re.compile(r"(-?\d+|[A-Za-z])\.\.(-?\d+|[A-Za-z])(?:\.\.-?(\d+))?")
_MAX_PATTERN = 64 * 1024


def is_pattern(location: str) -> bool:
    inside = location.partition("{")[2]
    return (".." in inside or "," in inside) and not os.path.exists(location)


def read(pattern: str, context: Context) -> Rows:
    parts = pattern.split("::")  # As in WebDataset.
    sample = context.new_sample(f"The pattern {quoted(pattern)}", "Check its folder, range and zeros.")
    try:
        if len(pattern) > _MAX_PATTERN or sum(map(_count, parts)) > limits.MAX_BRACE_NAMES:
            raise ParseError(
                f"it expands past the limit of {limits.MAX_BRACE_NAMES:,} names. Use a list instead."
            )
        for part in parts:
            for name in braceexpand(part, escape=False):
                if named := context.mapper.of_name(name, context.mapper.root):
                    sample.see(named, name)
                    yield (named,)
    except ValueError:
        raise ManifestError(f"The pattern {quoted(pattern)}: its braces do not pair up.") from None
    except ParseError as error:
        raise ManifestError(f"The pattern {quoted(pattern)}: {error}") from None


def _count(pattern: str) -> int:
    """At least the number of names, worked out beforehand because the library expands ranges in memory."""
    groups = [[1]]  # For each open brace, the number of names from each of its alternatives so far.
    for token in re.findall(r"[{},]|[^{},]+", pattern):
        if token == "{":
            groups.append([1])
            if len(groups) > limits.MAX_NESTING:
                raise ParseError(
                    f"its braces are nested deeper than the limit of {limits.MAX_NESTING} levels."
                )
        elif len(groups) == 1:
            continue
        elif token == "}":
            names = sum(groups.pop())
            groups[-1][-1] *= names
        elif token == ",":
            groups[-1].append(1)
        elif match := _RANGE.fullmatch(token):
            groups[-1][-1] *= _length(*match.groups())
    return math.prod(map(sum, groups))


def _length(first: str, last: str, step: str | None) -> int:
    if max(len(first), len(last), len(step or "")) > 100:
        raise ParseError("a number has too many digits.")
    start, stop = (ord(end) if end.isalpha() else int(end) for end in (first, last))
    return abs(stop - start) // (int(step or 1) or 1) + 1
