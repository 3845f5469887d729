"""A few samples, and the files that were opened while they were read. Paths are learned from that."""

from __future__ import annotations

from typing import Any

from .mounts import Mounts
from .recording import Recording

SAMPLES = 24
EARLY_SAMPLES = 8


class Trial:
    """Make it before its first batch goes to a worker."""

    def __init__(self, mounts: Mounts, batches_under_way: int, has_workers: bool) -> None:
        self.recording = Recording(mounts)
        self.indices: list[Any] = []
        self._draws_to_finish = self._draws_left = batches_under_way
        self._has_workers = has_workers
        self._opened_at_last_try = 0

    @property
    def opened(self) -> dict[str, int]:
        """Without workers, what others open is left out, unless the dataset reads in threads of its own."""
        own = self.recording.own_paths
        return own if not self._has_workers and 4 * len(own) >= len(self.indices) else self.recording.paths

    def note_draw(self, batch: list[Any]) -> bool:
        """Returns whether the samples have been read. Past the epoch's end, batches are empty."""
        self.recording.update()
        if batch and len(self.indices) < SAMPLES:
            self.indices += batch[: SAMPLES - len(self.indices)]
            self._draws_left = self._draws_to_finish
        else:
            self._draws_left -= 1
        return self._draws_left <= 0

    def is_worth_a_try(self) -> bool:
        """Whether so many more files were opened that the first few samples may be among them."""
        opened = len(self.opened)
        if len(self.indices) < EARLY_SAMPLES or opened < max(EARLY_SAMPLES, 1.5 * self._opened_at_last_try):
            return False
        self._opened_at_last_try = opened
        return True
