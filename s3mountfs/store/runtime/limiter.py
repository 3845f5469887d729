"""Policy: how many requests may be in flight. Throttling lowers the limit, and answers raise it again."""

from s3mountfs.model import Priority

BLIND = len(Priority)
"""The queue after those of the priorities."""
_SHARES = (1.0, 0.875, 0.75)
"""By priority."""
_FLOOR = 2
_RISE, _CUT = 0.25, 2.0
"""Per reply. The limit settles where one request in nine is throttled, and a stray 503 costs nothing."""
_THROTTLED_FOR = 5.0


def share_of(limit: float, priority: Priority) -> int:
    """How many of `limit` slots a priority may fill. The rest stay free for more urgent work."""
    return max(1, int(limit * _SHARES[priority]))


class ConcurrencyLimiter:
    def __init__(self, ceiling: int) -> None:
        self.limit = float(ceiling)
        self.active = 0
        self.speculative = 0
        self.blind, self.blind_limit = 0, ceiling
        self._ceiling = ceiling
        self._throttled_at = float("-inf")

    def is_throttled(self, now: float) -> bool:
        return now - self._throttled_at < _THROTTLED_FOR

    def share(self, priority: Priority, is_blind: bool = False) -> int:
        share = share_of(self.limit, priority)
        return min(share, self.blind_limit) if is_blind else share

    def slots_for(self, priority: Priority, wanted: int, is_blind: bool) -> int:
        """Those that are wanted, or at least half of them, or none."""
        share = share_of(self.limit, priority)
        # If demand counted against the share too, every request of a fill would queue for the last slot.
        free = min(int(self.limit) - self.active, share - self.speculative, wanted)
        if is_blind:
            free, share = min(free, self.blind_limit - self.blind), min(share, self.blind_limit)
        return free if free > 0 and 2 * free >= min(wanted, share) else 0

    def enter(self, slots: int, queue: int) -> None:
        """`queue` is the scheduler's, which the request came from. Negative slots leave."""
        self.active += slots
        self.speculative += slots if queue else 0
        self.blind += slots if queue == BLIND else 0

    def note_replies(self, count: int) -> None:
        if self.limit < self._ceiling:
            self.limit = min(self._ceiling, self.limit + _RISE * count)

    def note_throttling(self, now: float) -> None:
        self._throttled_at = now
        self.limit = min(self._ceiling, max(_FLOOR, self.limit - _CUT))
