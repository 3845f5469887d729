"""Policy: tells the opens of an epoch, which are too many to check, from those of a resume.

Each folder has a budget of opens, and so have the subfolders of a folder together. Where one is used up, an
epoch is under way there until its reader pauses. So a dataset never spends what a checkpoint beside it needs.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

BURST, PAUSE = 64, 2.0
"""This many different files without such a pause are an epoch."""
STEADY, STEADY_SECONDS, LONG_PAUSE = 256, 256.0, 30.0
"""So are this many in that time, as from a loader that pauses between batches. Only a long pause ends it."""
_FEWEST_SUBFOLDERS = 4
"""With fewer, such as train and val, each has its own budget, up to twice STEADY in all."""
_MOST_RECENT = 1024
_MOST_FOLDERS = 50_000

_Scope = tuple[str, bool]
"""A folder with its slash, and whether this means all that is in its subfolders, or its own files."""


@dataclass(slots=True)
class _Epoch:
    pause: float
    opened_at: float
    path: str


class Epochs:
    def __init__(self) -> None:
        self._recent: dict[str, float] = {}
        """The files opened outside epochs, oldest first."""
        self._epochs: dict[_Scope, _Epoch] = {}
        self._by_folder: dict[str, _Epoch] = {}
        """A shortcut, since this runs for every open."""

    def note_open(self, path: str, now: float) -> bool:
        """Whether it is part of an epoch."""
        folder = path[: path.rfind("/") + 1]
        epoch = self._by_folder.get(folder)
        if epoch is None or now - epoch.opened_at >= epoch.pause:
            if (epoch := self._running_in(folder, now) or self._begun_by(path, folder, now)) is None:
                return False
            if len(self._by_folder) >= _MOST_FOLDERS:
                self._by_folder.clear()
            self._by_folder[folder] = epoch
        if path != epoch.path:  # Polling one file does not keep an epoch going.
            epoch.opened_at, epoch.path = now, path
        return True

    def _running_in(self, folder: str, now: float) -> _Epoch | None:
        epochs = filter(None, map(self._epochs.get, _scopes(folder)))
        return next((epoch for epoch in epochs if now - epoch.opened_at < epoch.pause), None)

    def _begun_by(self, path: str, folder: str, now: float) -> _Epoch | None:
        recent = self._recent
        recent.pop(path, None)
        recent[path] = now
        while len(recent) > _MOST_RECENT or now - next(iter(recent.values())) > STEADY_SECONDS:
            del recent[next(iter(recent))]
        for scope in _scopes(folder) if len(recent) > BURST else ():
            top, is_deep = scope
            paths = [each for each in recent if each.startswith(top) and ("/" in each[len(top) :]) == is_deep]
            if len(paths) > STEADY and (_are_spread(paths, scope) or len(paths) > 2 * STEADY):
                for each in paths:
                    del recent[each]
                return self._begin(scope, _Epoch(LONG_PAUSE, now, path))
            burst = paths[-BURST - 1 :]
            is_unbroken = all(recent[later] - recent[earlier] < PAUSE for earlier, later in pairwise(burst))
            if len(burst) > BURST and is_unbroken and _are_spread(burst, scope):
                return self._begin(scope, _Epoch(PAUSE, now, path))
        return None

    def _begin(self, scope: _Scope, epoch: _Epoch) -> _Epoch:
        now = epoch.opened_at
        self._epochs = {key: each for key, each in self._epochs.items() if now - each.opened_at < each.pause}
        self._epochs[scope] = epoch
        return epoch


def _scopes(folder: str) -> list[_Scope]:
    """Those that hold a folder's files, the narrowest first."""
    above = [folder[: end + 1] for end in range(len(folder) - 1) if folder[end] == "/"]
    return [(folder, False), *((top, True) for top in reversed(["", *above] if folder else []))]


def _are_spread(paths: list[str], scope: _Scope) -> bool:
    top, is_deep = scope
    counts = Counter(path[len(top) :].partition("/")[0] for path in paths)
    return not is_deep or max(counts.values()) <= len(paths) // _FEWEST_SUBFOLDERS + 1
