"""The controller on a simulated clock, beside four readers who share a link with its fill."""

import pytest

from s3mountfs.lookahead.controller import Controller, HitRateGate, PrefetchKind
from s3mountfs.model import KIB, MIB

READERS, SIZE, CONNECTIONS, ROUND_TRIP = 4, 100 * KIB, 96, 0.02


class Link:
    """All requests get equal shares. Above `requests` a second, the store throttles."""

    def __init__(self, megabits, requests=float("inf")):
        self.bytes_per_second, self.requests = megabits * 1e6 / 8, requests
        self.controller, self.now = Controller(CONNECTIONS), 0.0
        for _ in range(8):
            self._round(filling=0)

    def seconds_beside(self, filling):
        return max(ROUND_TRIP, (READERS + filling) * SIZE / self.bytes_per_second)

    def run(self, seconds, coming_hits=0.0):
        """The readers' rate, as a share of their rate without a fill."""
        began, rounds = self.now, 0
        while self.now < began + seconds:
            self._round(self.controller.slots)
            rounds += 1
            if self.controller.is_due(self.now):
                self.controller.update(self.now, True, coming_hits)
        return rounds * self.seconds_beside(0) / (self.now - began)

    def _round(self, filling):
        seconds, in_flight = self.seconds_beside(filling), READERS + filling
        began, self.now = self.now, self.now + seconds
        for _ in range(READERS):
            self.controller.note_reader(SIZE, began, self.now, is_disturbed=filling > 0)
        self.controller.note_replies(in_flight, SIZE, seconds, in_flight)
        for _ in range(in_flight - int(min(in_flight, self.requests * seconds))):
            self.controller.note_throttling()


def test_a_fast_link_opens_up_within_a_second():
    link = Link(megabits=10_000)
    assert link.run(1) == pytest.approx(1)
    assert (link.controller.slots, link.controller.restraint) == (CONNECTIONS, "")


@pytest.mark.parametrize("megabits", [20, 100, 300, 1000])
def test_readers_keep_their_rate_on_a_shared_link(megabits):
    link = Link(megabits)
    assert link.run(15) >= 0.9
    assert link.run(120) >= 0.9
    assert "times slower" in link.controller.restraint


def test_a_slowdown_is_accepted_if_the_fill_soon_makes_up_for_it():
    cautious, bold = Link(300), Link(300)
    cautious.run(5)
    bold.run(5, coming_hits=0.9)
    assert bold.controller.slots > 4 * max(1, cautious.controller.slots)


def test_it_opens_up_again_when_the_link_clears():
    link = Link(100)
    link.run(60)
    link.bytes_per_second *= 100
    link.run(40)
    assert link.controller.slots == CONNECTIONS


def test_it_stays_below_the_rate_that_is_throttled():
    link, places = Link(10_000, requests=400), []
    link.run(10)
    for _ in range(300):
        link.run(0.1)
        places.append(link.controller.slots)
    assert sum((READERS + each) / ROUND_TRIP > 400 for each in places) < 0.1 * len(places)
    assert link.controller.restraint == "the store throttles"


@pytest.mark.parametrize(("rate", "window"), [(MIB, 4 * MIB), (20 * MIB, 20 * MIB), (900 * MIB, 128 * MIB)])
def test_the_read_ahead_window_follows_the_throughput(rate, window):
    controller = Controller(CONNECTIONS)
    controller.note_replies(1, 4 * MIB, 0.01, 8)
    for _ in range(60):
        controller.note_replies(1, 4 * MIB, 8 * 4 * MIB / rate, 8)
    assert controller.read_ahead_window() == pytest.approx(window, rel=0.01)


def test_the_window_is_wide_enough_for_a_link_of_100_gbit():
    controller = Controller(connections=512)
    controller.note_replies(1, 4 * MIB, seconds=0.067, in_flight=200)
    assert controller.read_ahead_window() == pytest.approx(2 * 200 * 4 * MIB)
    controller.note_replies(1, 4 * MIB, seconds=0.67, in_flight=2000)  # Queueing earns no wider one.
    assert controller.read_ahead_window() == pytest.approx(2 * 200 * 4 * MIB, rel=0.01)


def test_guesses_that_are_not_read_are_suspended_for_ever_longer():
    gate = HitRateGate(PrefetchKind.NEXT_FILES)
    gate.note(0, expected=1000, observed=900)
    assert gate.is_open(0)
    gate.note(0, expected=1000, observed=10)
    assert (gate.is_open(29), gate.is_open(30)) == (False, True)
    gate.note(30, expected=1000, observed=10)
    assert (gate.is_open(89), gate.is_open(90)) == (False, True)
    gate.note(90, expected=1000, observed=900)
    gate.note(90, expected=1000, observed=10)
    assert gate.is_open(120)
