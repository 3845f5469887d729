"""The window over an announced order, as plain logic."""

from hypothesis import given, settings
from hypothesis import strategies as st

from s3mountfs.lookahead.hints import HintWindow


def opens_of_a_loader(count, workers, batch):
    """Every worker has a batch of its own, and they take turns."""
    for first in range(0, count, workers * batch):
        for step in range(batch):
            yield from (each for w in range(workers) if (each := first + w * batch + step) < count)


@settings(max_examples=12)
@given(
    st.sampled_from([1, 8, 16]), st.sampled_from([1, 32, 512]), st.sampled_from([400, 2000]), st.booleans()
)
def test_files_are_named_once_and_before_they_are_opened(workers, batch, capacity, knows_lead):
    count, lead = 20_000, workers * batch * knows_lead
    paths, window = [str(number) for number in range(count)], HintWindow(0)
    window.extend(paths[:16_384], lead)
    named, waiting, misses = [], set(), 0
    for step, position in enumerate(opens_of_a_loader(count, workers, batch)):
        now = step / 5000
        if step == 8192:
            window.extend(paths[16_384:], lead)
        if step % 8 == 0:
            assert window.passed(now) == []
            named += (more := window.urgent(capacity) + window.in_order(capacity, 128))
            waiting.update(more)
            assert len(waiting) <= capacity * 1.1
        misses += paths[position] not in waiting
        waiting.discard(paths[position])
        window.note_open(paths[position], now)
        assert not window.is_misleading
    assert len(named) == len(set(named))
    assert misses < 0.05 * count


def test_the_next_epoch_follows_an_unread_tail():
    window = HintWindow(0)
    window.extend(["a", "b", "c"], 0)
    window.extend(["c", "a", "b"], 0)
    assert window.in_order(100, 100) == ["a", "b", "c", "c", "a", "b"]


def test_skipped_files_are_given_up():
    window = HintWindow(0)
    window.extend(paths := [str(number) for number in range(100)], 0)
    window.in_order(1000, 100)
    skipped = []
    for second, path in enumerate(paths[10:30]):
        window.note_open(path, second)
        skipped += window.passed(second)
    assert skipped == paths[:10]
    assert "0" not in window


def test_a_small_memory_goes_to_the_readers_and_to_the_starts_of_their_next_batches():
    paths, window, named, misses = [str(number) for number in range(4096)], HintWindow(0), set(), 0
    for start in range(0, len(paths), 256):
        window.extend(paths[start : start + 256], lead=2048)
    for step, position in enumerate(opens_of_a_loader(len(paths), workers=4, batch=256)):
        if step % 20 == 0:  # One round trip.
            named.update(window.urgent(64) + window.in_order(64, 128))
        misses += step > 100 and paths[position] not in named
        window.note_open(paths[position], 0)
    assert misses < 20
