"""Policy: when a slow request deserves a second one beside it."""

from s3mountfs.metrics import Metrics

_SHORTEST_WAIT = 0.5
_WAIT_WITHOUT_HISTORY = 2.0
_FREE_HEDGES = 4
_HEDGED_SHARE = 0.03


def should_hedge(stalled_for: float, metrics: Metrics) -> bool:
    if (
        stalled_for < _SHORTEST_WAIT
        or metrics.hedges >= _FREE_HEDGES + _HEDGED_SHARE * metrics.requests["get"]
    ):
        return False
    usual = metrics.latencies("get")
    return stalled_for > (_WAIT_WITHOUT_HISTORY if len(usual) < 5 else 4 * usual[len(usual) * 3 // 4])
