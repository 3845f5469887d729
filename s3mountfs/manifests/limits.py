"""The limits on a manifest. docs/formats.md states them."""

from s3mountfs.model import GIB, MIB

MAX_ENTRIES = 100_000_000
MAX_LINE = 16 * MIB
"""Characters in a line, or bytes in one value of a JSON document."""
MAX_NESTING = 100
MAX_CONTAINERS = 500_000
"""Arrays and objects in one row. An empty one takes 20 times the memory of its text."""
MAX_BYTES = 64 * GIB
"""Of one file, after decompression."""
MAX_EXPANSION = 500
"""How many times its own size gzipped data may yield. Real manifests stay below 100."""
MAX_BRACE_NAMES = 1_000_000
