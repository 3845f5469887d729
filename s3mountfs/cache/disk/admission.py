"""Whether a chunk may push a segment out of a full cache.

Every epoch reads each chunk once. Swapping one chunk of the dataset for another therefore gains
nothing, and loses a hit if the victim's turn was still to come, which is how LRU gets to no hits at
all. So a full cache keeps what it has, until there is evidence that it is no longer read.
"""

from bisect import bisect_left
from collections.abc import Sequence
from operator import attrgetter

from s3mountfs.cache.chunk import ChunkWrite
from s3mountfs.cache.disk.index import Slot
from s3mountfs.cache.disk.segments import Segment
from s3mountfs.model import KIB, ObjectRef, Priority

IDLE = 10 * 60.0
"""Seconds unread after which a segment gives way to chunks that the cache has never seen."""
ABANDONED = 24 * 3600.0
"""Seconds unread after which it gives way to anything."""
_WITNESSES = 8


class AdmissionPolicy:
    """Weighs the evidence that the least recently used segment is no longer read."""

    def __init__(self) -> None:
        self._witnesses: set[ObjectRef] = set()

    def may_evict(
        self,
        segments: Sequence[Segment],
        victim: Segment,
        chunk: ChunkWrite,
        history: Slot | None,
        now: float,
    ) -> bool:
        """`history` is what the index remembered of the chunk before this miss."""
        used = victim.used
        if history and history.claimed:
            history = None
        if chunk.force_admit or now - used > (IDLE if history is None else ABANDONED):
            return True
        if history is None or chunk.priority is not Priority.DEMAND or not 0 < history.missed <= now:
            return False
        # Three misses of one chunk span a whole epoch in any order, and the victim was not part of it.
        if used < history.missed_before <= history.missed:
            return True
        # Two misses may be close together, on either side of a reshuffle. But then reads would be
        # landing all over the cache, and not sparing the whole of its older half.
        elders = bisect_left(segments, history.missed, key=attrgetter("written"))
        older_half = segments[: min(elders, elders // 2 + 1)]
        if used >= history.missed or any(segment.used >= history.missed for segment in older_half):
            self._witnesses.clear()
            return False
        # Early in a second epoch nothing has been read back yet, and a few misses in a row are chance.
        if len(self._witnesses) < _WITNESSES:
            self._witnesses.add(chunk.key.ref)
        return len(self._witnesses) == _WITNESSES or _were_read_back(older_half, segments)


def _were_read_back(oldest: Sequence[Segment], segments: Sequence[Segment]) -> bool:
    """Whether most were used after their successor was written, and so not just written themselves."""
    read = sum(
        segment.used > successor.written for segment, successor in zip(oldest, segments[1:], strict=False)
    )
    return 2 * read > len(oldest)


def is_duplicate_miss(history: Slot | None, traffic: int, limit: int) -> bool:
    """Whether a miss follows the last so closely that it is no new epoch, but a second reader."""
    if history is None or not history.missed:
        return False
    return (traffic // KIB - history.offset) % (1 << 32) * KIB < limit // 16


def after_miss(tag: bytes, history: Slot | None, traffic: int, now: float) -> Slot:
    """What to remember of a chunk that was read and turned away."""
    return Slot(tag, 0, traffic // KIB % (1 << 32), now, history.missed if history else 0.0)
