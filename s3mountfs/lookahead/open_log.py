"""The files that a user has opened lately, for a loader that learns its paths."""

import time
from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from s3mountfs.model import Caller, join

_OPENS_KEPT = 16_384
_RECORDING_SECONDS = 120.0
_LEARNING_SECONDS, _LEARNING_PAUSE = 60.0, 10.0


@dataclass(slots=True)
class _Recording:
    began: float
    asked_at: float
    cursor: int
    """That of the next open. It starts from the clock, so that it is past those of earlier servers."""
    opens: deque[tuple[int, str]] = field(default_factory=lambda: deque(maxlen=_OPENS_KEPT))


class OpenLog:
    def __init__(self) -> None:
        self.recordings: dict[int, _Recording] = {}
        """By uid."""

    def is_learning(self, now: float) -> bool:
        """Whether an announced order is likely to come soon."""
        return any(
            now - each.began < _LEARNING_SECONDS and now - each.asked_at < _LEARNING_PAUSE
            for each in self.recordings.values()
        )

    def note_open(self, caller: Caller, path: str, now: float) -> None:
        if (recording := self.recordings.get(caller.uid)) is None:
            return
        if now - recording.asked_at > _RECORDING_SECONDS:
            del self.recordings[caller.uid]
        else:
            recording.opens.append((caller.thread, path))
            recording.cursor += 1

    def since(self, caller: Caller, folder: str, cursor: int | None) -> dict[str, Any]:
        now, base = time.monotonic(), join(folder, "")
        recording = self.recordings.setdefault(caller.uid, _Recording(now, now, time.monotonic_ns()))
        recording.asked_at = now
        if cursor is None:
            recording.began = now
        count = 0 if cursor is None else max(recording.cursor - cursor, 0)
        latest = reversed(list(islice(reversed(recording.opens), count)))
        opens = [
            (thread == caller.thread, path[len(base) :]) for thread, path in latest if path.startswith(base)
        ]
        return {"cursor": recording.cursor, "opens": opens}
