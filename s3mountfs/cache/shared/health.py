"""Policy: when to go round the shared cache, and when to try it again.

Requests that fail or come late run up a debt, in the seconds that they have cost readers, and good ones pay
it off. Requests that overlap cost that time only once. There is no I/O here and no clock.
"""

from s3mountfs.model import MIB

_MOST_DEBT = 2.0
_COST_OF_FAILURE, _REPAID = 0.25, 0.02
_PROMPT_SECONDS = 0.15
_SECONDS_PER_REQUEST, _BYTES_PER_SECOND = 0.01, 50 * MIB
"""What a cache may take for each of the requests that a node has in flight."""
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0


def allowed_seconds(size: int, in_flight: int, origin_seconds: float) -> float:
    """A reply is late if that is not for our own load, and the origin is quicker."""
    return max(
        _PROMPT_SECONDS + in_flight * (_SECONDS_PER_REQUEST + size / _BYTES_PER_SECOND), origin_seconds
    )


class Health:
    """Of either reads or writes."""

    def __init__(self) -> None:
        self.problem = ""
        """Why they are paused, if they are."""
        self._debt, self._pause = 0.0, _FIRST_PAUSE
        self._paused_at = self._resumed_at = float("-inf")

    def is_due(self, now: float) -> bool:
        """Whether the pause has lasted long enough."""
        return bool(self.problem) and now >= self._paused_at + self._pause

    def note_success(self) -> None:
        self._debt = max(0.0, self._debt - _REPAID)

    def note_trouble(self, now: float, problem: str, seconds: float, *, has_failed: bool) -> None:
        self._debt += max(seconds, _COST_OF_FAILURE * has_failed)
        if self._debt >= _MOST_DEBT and not self.problem:
            self.pause(now, problem)

    def pause(self, now: float, problem: str) -> None:
        """For twice as long as the last time, unless all has been well for a while since."""
        is_relapse = bool(self.problem) or now - self._resumed_at < _LONGEST_PAUSE
        self._pause = min(2 * self._pause, _LONGEST_PAUSE) if is_relapse else _FIRST_PAUSE
        self.problem, self._paused_at = problem, now

    def resume(self, now: float) -> None:
        # Writes are resumed on trial, and readers wait for claims. So little more is tolerated at first.
        self.problem, self._resumed_at, self._debt = "", now, _MOST_DEBT / 2
