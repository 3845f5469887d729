"""Policy for reads and uploads alike: how long an attempt may stall, and whether and when another follows."""

import random
from typing import Literal

from s3mountfs.store.failures import BadCredentials, TimedOut, Transient

Verdict = Literal["repeat", "pause", "fail"]
"""What follows a failed attempt: another at once, another after a pause, or none."""
REMEMBERED_SECONDS = 1.0
"""The kernel repeats a failed read or lookup at once, and that must not wait out a second deadline."""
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


def verdict_on(failure: Exception) -> Verdict:
    return "pause" if isinstance(failure, Transient) else "fail"


def next_attempt(failure: Exception, pauses: int, timeout: float, time_left: float) -> tuple[float, float]:
    """The pause before it, and its timeout. `pauses` includes this one."""
    longer = longer_stall(timeout, time_left) if isinstance(failure, TimedOut) else timeout
    longest = min(_FIRST_PAUSE * 2.0 ** min(pauses - 1, 10), _LONGEST_PAUSE)
    return min(time_left, random.uniform(longest / 4, longest)), longer


def after_denial(failure: Exception, has_new_keys: bool, was_renewed: bool, has_worked: bool) -> Verdict:
    """What follows once the credentials have been loaded again."""
    # Some providers hand out new keys whenever asked, so only one renewal goes without a pause.
    if has_new_keys and not was_renewed:
        return "repeat"
    # Keys that used to work have expired. Others may be on the way.
    return "pause" if isinstance(failure, BadCredentials) and has_worked else "fail"
