"""Policy: stops listing for lookups once there are more names than can be kept, and pages no longer pay."""

import logging

log = logging.getLogger(__name__)
_HEADS_PER_LIST = 12.5
"""By S3's prices."""
_MISSES_JUDGED = 256
_SUSPENSION_SECONDS = 600.0


class Paging:
    """A count that a race loses does no harm."""

    def __init__(self) -> None:
        self.hits = 0
        """Readers' lookups that took no request."""
        self._misses = self._dropped = 0
        self._resumes_at = float("-inf")

    def pays(self, now: float) -> bool:
        return now >= self._resumes_at

    def note_miss(self, dropped: int, now: float) -> None:
        """`dropped` rises whenever names go for lack of room."""
        self._misses += 1
        if self._misses < _MISSES_JUDGED:
            return
        if dropped > self._dropped and self.hits < _HEADS_PER_LIST * self._misses and self.pays(now):
            self._resumes_at = now + _SUSPENSION_SECONDS
            log.warning(
                "More files are being read than the mount keeps names for, so each takes a HEAD. "
                "A mount of an index (`s3mountfs index`) needs none."
            )
        self.hits, self._misses, self._dropped = 0, 0, dropped
