"""A reader that does random things on the mount, and judges what it gets."""

import errno
import os
import random
import time
from collections import Counter
from dataclasses import dataclass
from multiprocessing.queues import Queue
from pathlib import Path

from tests.soak.model import (
    CHANGING_KEYS,
    FOLDERS,
    KEYS,
    STABLE_KEYS,
    State,
    Version,
    version,
    versions_dated,
)
from tests.support import KiB, MiB

MOST_HANDLES = 4
RECENT_GENERATIONS = 8
"""A deletion further back than this is too old to explain ENOENT."""


@dataclass(eq=False)
class Handle:
    key: str
    descriptor: int
    mount_number: int
    candidates: list[Version]
    """The versions that agree with everything that this handle has shown."""


class Reader:
    def __init__(self, root: Path, state: State, seed: int) -> None:
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self.handles: list[Handle] = []
        self.failed_keys: list[str] = []
        """Where a change has been noticed."""
        self._root = root
        self._state = state
        self._chance = random.Random(seed)

    def step(self) -> None:
        roll = self._chance.random()
        if roll < 0.05:
            self.list(self._chance.choice(FOLDERS))
        elif roll < 0.4 or not self.handles:
            if len(self.handles) == MOST_HANDLES:
                self.close(self._chance.choice(self.handles))
            self.open(self._chance.choice(self._chance.choice([STABLE_KEYS, CHANGING_KEYS])))
        elif roll < 0.55:
            self.close(self._chance.choice(self.handles))
        else:
            self._read_somewhere(self._chance.choice(self.handles))

    def list(self, folder: str) -> None:
        number = self._state.ready_number.value
        try:
            listed = [f"{folder}/{name}" for name in os.listdir(self._path(number, folder))]
        except OSError as error:
            self._judge(error, f"listing {folder}", number, expected=())
            return
        self.counts["listings"] += 1
        needed = {key for key in STABLE_KEYS if key.startswith(folder)}
        if not needed <= set(listed) <= set(KEYS) or len(listed) != len(set(listed)):
            self._report("wrong listings", f"{folder} was listed as {listed}")

    def open(self, key: str) -> Handle | None:
        number, descriptor = self._state.ready_number.value, None
        try:
            descriptor = os.open(self._path(number, key), os.O_RDONLY)
            info = os.fstat(descriptor)
        except OSError as error:
            if descriptor is not None:
                os.close(descriptor)
            self._judge(error, f"opening {key}", number, self._excuses_for_open(key))
            return None
        self.counts["opens"] += 1
        dated = versions_dated(key, int(info.st_mtime))
        handle = Handle(
            key, descriptor, number, [found for found in dated if len(found.data) == info.st_size]
        )
        self.handles.append(handle)
        if not handle.candidates:
            self._report("wrong sizes", f"{key} never had size {info.st_size} at time {info.st_mtime}")
            self.close(handle)
            return None
        return handle

    def read(self, handle: Handle, start: int, length: int) -> bool:
        """Returns whether the handle is still good."""
        try:
            data = os.pread(handle.descriptor, length, start)
            expected = len(handle.candidates[0].data[start : start + length])
            # The kernel returns the bytes before a failure, and reports the failure to the next read.
            while len(data) < expected and (
                more := os.pread(handle.descriptor, length - len(data), start + len(data))
            ):
                data += more
        except OSError as error:
            outdated = handle.candidates[0].generation < self._state.generation(handle.key)
            self._judge(
                error, f"reading {handle.key}", handle.mount_number, (errno.ESTALE,) if outdated else ()
            )
            self.failed_keys.append(handle.key)
            self.close(handle)
            return False
        self.counts["reads"] += 1
        self.counts["bytes read"] += len(data)
        before = handle.candidates
        handle.candidates = [found for found in before if bytes(found.data[start : start + length]) == data]
        if not handle.candidates:
            self.counts["wrong bytes"] += min(
                _differences(found.data[start : start + length], data) for found in before
            )
            self._report(
                "wrong reads", f"{handle.key} gave {len(data)} bytes at {start}, not {expected} right ones"
            )
            self.close(handle)
        return bool(handle.candidates)

    def close(self, handle: Handle) -> None:
        self.handles.remove(handle)
        try:
            os.close(handle.descriptor)
        except OSError as error:
            self._judge(error, f"closing {handle.key}", handle.mount_number, expected=())

    def close_all(self) -> None:
        while self.handles:
            self.close(self.handles[-1])

    def _read_somewhere(self, handle: Handle) -> None:
        size = len(handle.candidates[0].data)
        if self._chance.random() < 0.5:  # Otherwise the kernel's cache would answer nearly everything.
            os.posix_fadvise(handle.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        if self._chance.random() < 0.3:
            all(self.read(handle, start, 256 * KiB) for start in range(0, size + 1, 256 * KiB))
        else:
            self.read(
                handle, self._chance.randint(0, size), self._chance.choice([1, 5000, 200 * KiB, 2 * MiB])
            )

    def _excuses_for_open(self, key: str) -> tuple[int, ...]:
        latest = self._state.generation(key)
        if any(version(key, past) is None for past in range(max(latest - RECENT_GENERATIONS, 0), latest + 1)):
            return errno.ESTALE, errno.ENOENT
        return (errno.ESTALE,) if latest else ()

    def _path(self, mount_number: int, key: str) -> Path:
        return self._root / f"mount{mount_number}" / "data" / key

    def _judge(self, error: OSError, action: str, mount_number: int, expected: tuple[int, ...]) -> None:
        if mount_number != self._state.mount_number.value:
            self.counts["errors from restarts"] += 1
        elif error.errno in expected:
            self.counts["errors from changed objects"] += 1
        else:
            self._report("unexplained errors", f"{action}: {error}")

    def _report(self, kind: str, problem: str) -> None:
        self.counts[kind] += 1
        self.problems.append(problem)


def read_until(deadline: float, root: Path, state: State, seed: int, results: Queue) -> None:
    reader = Reader(root, state, seed)
    while time.monotonic() < deadline:
        if state.ready_number.value == state.mount_number.value:
            reader.step()
        else:
            time.sleep(0.05)
    reader.close_all()
    results.put((reader.counts, reader.problems[:20]))


def _differences(expected: memoryview, found: bytes) -> int:
    return sum(a != b for a, b in zip(expected, found, strict=False)) + abs(len(expected) - len(found))
