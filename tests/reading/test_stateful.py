"""The soak in small: one reader, and one seeded sequence of reads, overwrites, damage and kills."""

import multiprocessing
import random

import pytest

from tests.soak.model import State, version
from tests.soak.reader import Reader
from tests.soak.world import World
from tests.support.helpers import digest

pytestmark = pytest.mark.slow

SEED = 1
STEPS = 900
KILL_EVERY = 130


def test_readers_get_the_right_bytes_or_an_explained_error(s3, sandbox):
    state, chance = State(multiprocessing.get_context()), random.Random(SEED)
    world = World(s3, sandbox, state, SEED, failure_rate=0.2)
    reader = Reader(sandbox.root, state, SEED)

    for step in range(1, STEPS):
        chance.choices([reader.step, world.overwrite, world.damage_cache], [80, 16, 4])[0]()
        while reader.failed_keys:
            check_next_open_is_current(world, reader, state, reader.failed_keys.pop())
        if step % KILL_EVERY == 0:
            world.kill_child()
        if step % (STEPS // 3) == 0:
            reader.close_all()
            world.restart()
        assert not reader.problems + world.problems, f"at step {step}"
    reader.close_all()
    world.check_present()

    assert not reader.problems + world.problems
    assert reader.counts["reads"] > 300
    assert world.counts["faults injected"] > 20
    assert world.counts["cache files damaged"] > 5
    assert sum(mount.log.count("Starting another") for mount in sandbox.mounts) > 3


def check_next_open_is_current(world, reader, state, key):
    """A change has been noticed. Once the old handles are closed, nothing of the old version may be left."""
    for handle in [handle for handle in reader.handles if handle.key == key]:
        reader.close(handle)
    if current := version(key, state.generation(key)):
        assert digest((world.mount / key).read_bytes()) == digest(bytes(current.data))
    else:
        with pytest.raises(FileNotFoundError):
            (world.mount / key).open("rb")
