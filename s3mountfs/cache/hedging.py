"""Decides when a slow request deserves a second one beside it."""

from s3mountfs.metrics import Metrics

SHORTEST_WAIT = 0.25
_WAIT_WITHOUT_HISTORY = 2.0
_FREE_HEDGES = 4
_HEDGED_SHARE = 0.03


def should_hedge(waited: float, metrics: Metrics) -> bool:
    if metrics.hedges >= _FREE_HEDGES + _HEDGED_SHARE * metrics.requests["get"]:
        return False
    usual = sorted(metrics.latencies["get"].copy())
    if len(usual) < 5:
        return waited > _WAIT_WITHOUT_HISTORY
    return waited > max(2 * SHORTEST_WAIT, 4 * usual[len(usual) * 3 // 4])
