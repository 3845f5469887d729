"""A worker's spare memory is used again, and given back to the kernel once it lies idle."""

from s3mountfs.worker.buffers import BufferPool
from tests.support import MiB


class ManualLoop:
    def call_later(self, _seconds, callback):
        self.run_timer = callback


def take_filled(pool, count):
    taken = [pool.take(MiB) for _ in range(count)]
    for data, _ in taken:
        data[:] = b"x" * MiB
    return taken


def count_filled(taken):
    """Pages that went back to the kernel read as zeros."""
    assert {bytes(data) for data, _ in taken} <= {b"x" * MiB, bytes(MiB)}
    return sum(data[0] != 0 for data, _ in taken)


def test_no_more_than_the_limit_is_kept():
    pool = BufferPool(ManualLoop(), MiB, 3 * MiB)
    for _, place in (taken := take_filled(pool, 5)):
        pool.give_back(place)
    assert count_filled(taken) == 3


def test_only_what_lay_idle_for_a_whole_period_is_given_back():
    pool = BufferPool(loop := ManualLoop(), MiB, 8 * MiB)
    held, *spare = take_filled(pool, 5)
    for _, place in spare:
        pool.give_back(place)
    loop.run_timer()
    assert count_filled(spare) == 4

    pool.give_back(pool.take(MiB)[1])
    loop.run_timer()
    assert count_filled(spare) == 1
    loop.run_timer()
    assert (count_filled(spare), count_filled([held])) == (0, 1)
