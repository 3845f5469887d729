"""How fast a mount asks: hedges for slow requests, and restraint when the store throttles."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import faults, read_tree


def test_a_slow_demand_read_is_hedged_within_a_budget(s3, mount):
    s3.put_many({f"{speed}/{number}": f"{number}" for speed in ("usual", "slow") for number in range(100)})
    s3.put("stuck", "data")
    mounted = mount(prefetch="off")
    read_tree(mounted / "usual")

    s3.inject(faults.stall(), kind="GET", key="stuck", times=1)
    assert (mounted / "stuck").read_bytes() == b"data"
    first, second = s3.requests("GET", "stuck")
    assert second.arrived - first.arrived < 9  # Sooner than the first is given up.

    paths = list((mounted / "slow").iterdir())
    s3.clear_log()
    s3.inject(faults.delay(second.arrived - first.arrived + 0.5), kind="GET")
    with ThreadPoolExecutor(len(paths)) as pool:
        assert all(pool.map(lambda path: path.read_text() == path.name, paths))
    assert s3.count("GET") <= 1.25 * len(paths)


def test_throttling_lowers_concurrency(s3, mount):
    """64 readers never pause, so only the mount can keep their requests from arriving all at once."""
    s3.put_many({f"{number}": f"{number}" for number in range(600)})
    paths = list(mount(prefetch="off").path.iterdir())
    crowds = []

    def throttle_a_crowd(request, answer):
        crowds.append(crowd := s3.in_flight)
        time.sleep(0.1)  # A refusal takes as long as an answer, so backoff alone would not thin the crowd.
        return faults.status(503, "SlowDown")(request, answer) if crowd > 16 else answer(request)

    s3.inject(throttle_a_crowd, kind="GET")
    with ThreadPoolExecutor(64) as pool:
        assert all(pool.map(lambda path: path.read_text() == path.name, paths))
    assert max(crowds) > 16
    late = crowds[len(crowds) // 2 :]
    assert sum(crowd > 16 for crowd in late) < len(late) / 4
