"""When a mount goes round the shared cache."""

from s3mountfs.cache.shared.health import READ_PAUSES, Health


def test_a_busy_cache_stays_in_use_and_a_slow_one_does_not():
    health = Health(READ_PAUSES)
    for second in range(0, 60, 2):
        health.note_prompt(second)
        for _ in range(100):
            health.note_late(second + 1.9, "late", 1.9)
    assert not health.problem
    health.note_late(61.5, "late", 1.6)
    assert health.problem == "late"


def test_stray_failures_are_paid_off_and_frequent_ones_are_not():
    for good_replies, problem in ((20, ""), (5, "refused")):
        health = Health(READ_PAUSES)
        for second in range(100):
            health.note_failure(second, "refused")
            for _ in range(good_replies):
                health.note_prompt(second)
        assert health.problem == problem


def test_pauses_grow_until_the_cache_has_recovered():
    health = Health((1, 10))
    for paused_at, seconds in ((0, 1), (2, 10), (13, 10), (200, 1)):
        health.pause(paused_at, "down")
        assert not health.is_due(paused_at + seconds - 0.1) and health.is_due(paused_at + seconds)
        health.resume(paused_at + seconds)
