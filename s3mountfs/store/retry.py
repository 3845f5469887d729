"""Policy: how long an attempt may stall, and how long to pause before the next."""

import random

STALL_SECONDS = 10.0
SPECULATIVE_ATTEMPTS = 3
_SHORTEST_STALL, _LONGEST_STALL = 2.0, 160.0
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 3.0


def stall_seconds(retry_deadline: float) -> float:
    """How long a first attempt may go without progress. A short deadline shortens that too."""
    return min(STALL_SECONDS, max(retry_deadline, _SHORTEST_STALL))


def longer_stall(seconds: float, time_left: float) -> float:
    """After a timeout. A store may really be that slow, as with a LIST across many delete markers.

    Or it may be back long before this attempt times out, so time is left for a short last one.
    """
    return min(2 * seconds, _LONGEST_STALL, max(time_left - _SHORTEST_STALL, _SHORTEST_STALL))


def pause_after(failures: int) -> float:
    longest = min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 10), _LONGEST_PAUSE)
    return random.uniform(longest / 4, longest)
