"""The bucket's history. Every version follows from its key and generation, so any process can check it."""

import random
from functools import cache, lru_cache
from multiprocessing.context import BaseContext
from typing import NamedTuple

from tests.support import KiB, MiB, random_bytes

FOLDERS = ("a", "b", "c")
SIZES = (0, 1, 4 * KiB, 20 * KiB, 110 * KiB, 110 * KiB, 300 * KiB, MiB, 3 * MiB + 1, 9 * MiB)
STABLE_KEYS = [f"{folder}/stable-{number:02}" for folder in FOLDERS for number in range(30)]
CHANGING_KEYS = [f"{folder}/changing-{number}" for folder in FOLDERS for number in range(5)]
KEYS = STABLE_KEYS + CHANGING_KEYS
_FIRST_MTIME = 1_600_000_000


class Version(NamedTuple):
    generation: int
    mtime: int
    data: memoryview


@cache
def _pool() -> memoryview:
    return memoryview(random_bytes(2 * max(SIZES)))


@lru_cache(4096)
def version(key: str, generation: int) -> Version | None:
    """None where the object was deleted. Pairs of generations share a time, and often a size."""
    chance, shared = random.Random(f"{key} {generation}"), random.Random(f"{key} pair {generation // 2}")
    if generation and chance.random() < 0.1:
        return None
    size = chance.choice([shared, shared, chance]).choice(SIZES)
    offset = chance.randrange(max(SIZES))
    return Version(generation, _FIRST_MTIME + generation // 2, _pool()[offset : offset + size])


def versions_dated(key: str, mtime: int) -> list[Version]:
    first = (mtime - _FIRST_MTIME) * 2
    return [found for generation in (first, first + 1) if (found := version(key, generation))]


class State:
    """What the readers know of the present. It is updated before the change that it announces."""

    def __init__(self, context: BaseContext) -> None:
        self._generations = context.RawArray("q", len(KEYS))
        self.mount_number = context.RawValue("q", 0)
        """Which of the sandbox's mounts is, or is about to be, the live one."""
        self.ready_number = context.RawValue("q", -1)

    def generation(self, key: str) -> int:
        return self._generations[KEYS.index(key)]

    def advance(self, key: str) -> int:
        self._generations[KEYS.index(key)] += 1
        return self.generation(key)
