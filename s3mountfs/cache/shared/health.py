"""Policy: when to bypass the shared cache, and when to try it again.

Trouble is counted in the seconds that it has cost readers, where requests that overlap cost that time once.
Failures run up a debt that replies pay off slowly. Late replies count only until one is prompt: a cache that
is merely busy has some of those, and bypassing it would have every node pay for the same bytes.
There is no I/O here and no clock.
"""

from s3mountfs.model import MIB

_MOST_SECONDS = 3.0
_COST_OF_REFUSAL, _REPAID = 0.25, 0.02
_PROMPT_SECONDS = 0.25
_SECONDS_PER_REQUEST, _BYTES_PER_SECOND = 0.01, 50 * MIB
"""What a cache may take for each of the requests that a node has in flight."""
READ_PAUSES = (1, 2, 4, 8, 15, 30, 60)
WRITE_PAUSES = (2, 10, 60, 300)
"""These are longer, because it is readers who find out whether writes work again."""
_RECOVERED_AFTER = 60.0


def allowed_seconds(size: int, in_flight: int, origin_seconds: float) -> float:
    """A reply is late if our own load does not explain it, and the origin is quicker."""
    for_our_load = in_flight * (_SECONDS_PER_REQUEST + size / _BYTES_PER_SECOND)
    return max(_PROMPT_SECONDS + for_our_load, origin_seconds)


class Health:
    """The state of the shared cache's reads, or of its writes."""

    def __init__(self, pauses: tuple[float, ...]) -> None:
        self.problem = ""
        """Why they are paused, if they are."""
        self._debt = self._lateness = 0.0
        self._pauses, self._relapses = pauses, 0
        self._paused_at = self._resumed_at = self._replied_at = float("-inf")

    def is_due(self, now: float) -> bool:
        """Whether the pause has lasted long enough."""
        return bool(self.problem) and now >= self._paused_at + self._pauses[self._relapses]

    def note_prompt(self, now: float) -> None:
        self._debt, self._lateness = max(0.0, self._debt - _REPAID), 0.0
        self._replied_at = now

    def note_late(self, now: float, problem: str, seconds: float) -> None:
        self._lateness += min(seconds, now - self._replied_at)
        self._replied_at = now
        self._judge(now, problem)

    def note_failure(self, now: float, problem: str, cost: float | None = None) -> None:
        """Without a `cost`, the cache has refused."""
        self._debt += _COST_OF_REFUSAL if cost is None else cost
        self._judge(now, problem)

    def pause(self, now: float, problem: str) -> None:
        """For longer than the last time, unless all has been well for a while since."""
        is_relapse = bool(self.problem) or now - self._resumed_at < _RECOVERED_AFTER
        self._relapses = min(self._relapses + 1, len(self._pauses) - 1) if is_relapse else 0
        self.problem, self._paused_at = problem, now

    def resume(self, now: float) -> None:
        self.problem, self._resumed_at = "", now
        self._debt = self._lateness = 0.0

    def _judge(self, now: float, problem: str) -> None:
        if self._debt + self._lateness >= _MOST_SECONDS and not self.problem:
            self.pause(now, problem)
