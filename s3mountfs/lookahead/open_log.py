"""The files that a user has opened lately, for a loader that learns its paths."""

import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from cachetools import TTLCache, cached

from s3mountfs.model import Caller, join

_OPENS_KEPT = 16_384
_RECORDING_SECONDS = 120.0
_LEARNING_SECONDS, _LEARNING_PAUSE = 60.0, 10.0
_PROCESS_AND_PARENT = re.compile(rb"^Tgid:\s*(\d+)$.*^PPid:\s*(\d+)$", re.MULTILINE | re.DOTALL)


@dataclass(slots=True)
class _Recording:
    asked_at: float
    cursor: int
    """That of the next open. It starts from the clock, so that it is past those of earlier servers."""
    opens: deque[tuple[int, str]] = field(default_factory=lambda: deque(maxlen=_OPENS_KEPT))


@dataclass(slots=True)
class _Loader:
    began: float
    asked_at: float
    reads_here: bool = False
    """A loader asks every mount of its host, also those that only other jobs read."""


class OpenLog:
    def __init__(self) -> None:
        self.recordings: dict[int, _Recording] = {}
        """By uid."""
        self._loaders: TTLCache[int, _Loader] = TTLCache(1024, _RECORDING_SECONDS)
        """By process id."""

    def is_learning(self, now: float) -> bool:
        """Whether an announced order is likely to come soon."""
        return bool(self.recordings) and any(
            each.reads_here and now - each.began < _LEARNING_SECONDS and now - each.asked_at < _LEARNING_PAUSE
            for each in self._loaders.values()
        )

    def note_open(self, caller: Caller, path: str, now: float) -> None:
        if (recording := self.recordings.get(caller.uid)) is None:
            return
        if now - recording.asked_at > _RECORDING_SECONDS:
            del self.recordings[caller.uid]
            return
        recording.opens.append((caller.thread, path))
        recording.cursor += 1
        if now - recording.asked_at < _LEARNING_PAUSE:
            for loader in filter(None, map(self._loaders.get, _process_and_ancestors(caller.thread))):
                loader.reads_here = True

    def since(self, caller: Caller, folder: str, cursor: int | None) -> dict[str, Any]:
        now, base = time.monotonic(), join(folder, "")
        recording = self.recordings.setdefault(caller.uid, _Recording(now, time.monotonic_ns()))
        process = _process_and_ancestors(caller.thread)[0]
        loader = self._loaders[process] = self._loaders.get(process) or _Loader(now, now)
        recording.asked_at = loader.asked_at = now
        if cursor is None:
            loader.began = now
        count = 0 if cursor is None else max(recording.cursor - cursor, 0)
        latest = reversed(list(islice(reversed(recording.opens), count)))
        opens = [
            (thread == caller.thread, path[len(base) :]) for thread, path in latest if path.startswith(base)
        ]
        return {"cursor": recording.cursor, "opens": opens}


@cached(TTLCache(4096, _LEARNING_SECONDS))
def _process_and_ancestors(thread: int) -> list[int]:
    """Threads that the mount cannot see all count as process 0."""
    processes = []
    with suppress(OSError):
        while thread and (match := _PROCESS_AND_PARENT.search(Path(f"/proc/{thread}/status").read_bytes())):
            process, thread = map(int, match.groups())
            processes.append(process)
    return processes or [0]
