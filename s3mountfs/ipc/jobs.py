"""The values that the processes of a mount pass to each other."""

from pathlib import Path
from typing import Any, NamedTuple

# Where a worker puts the bytes of a read.
ANSWER, PUSH, COPY = range(3)
"""In the reply to a kernel's request, in an inode's page cache, or in the handoff file."""

# How a read ends.
DELIVERED, CHUNK_LOST, DISK_FAILED = range(3)

# How a file leaves its batch.
CACHED, STORED, HELD, REFUSED, RUNNING, FAILED, UNMARKED = range(7)
"""It was on the disk; it is now; it is in memory; the same, and the disk refused it; its GET goes on.

UNMARKED is CACHED for a chunk that may be of an SSE-C object.
"""

MOST_DEATHS = 10
"""Work that has seen this many processes die may be what kills them, so it fails."""


class Findings(NamedTuple):
    """What the first server has found out, so that its successors need not ask the store."""

    root: tuple[Any, ...]
    state_dir: Path | None
    mount_id: int
    mounted_at: int
    answered_at: float
    endpoint: str
    connection: Any
    """It holds the SSE-C key, whose file may be gone."""


class WorkerSettings(NamedTuple):
    workers: int
    connections: int
    chunk_size: int
    memory_limit: int
    endpoint: str
    """Part of each chunk's identity on the disk."""
    cache_dir: Path | None
    cache_limit: int | None
    """0 without a disk cache, and None for the default."""
    mount_id: int
    """Tells this mount's chunks on the disk from those of others."""
    ca_bundle: str | None
    shared_write_limit: int
    """Memory for entries on their way to the shared cache. 0 without one."""
