"""Policy: tells the opens of an epoch, which are too many to check, from those of a resume.

Each folder has a budget of opens, and so have the subfolders of a folder together. Where one is used up, an
epoch is under way in what was opened, until its reader pauses. So a dataset never spends what a checkpoint
beside it needs. Only where many subfolders take part, as classes do, does the epoch cover all of them.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from posixpath import commonpath

from cachetools import LRUCache

BURST, PAUSE = 64, 2.0
"""This many different files without such a pause are an epoch."""
STEADY, STEADY_SECONDS, LONG_PAUSE = 256, 256.0, 30.0
"""So are this many in that time, as from a loader that pauses between batches. Only a long pause ends it."""
FEW_SUBFOLDERS = 8
_LEAST_SHARE = 1 / 16
"""A subfolder with fewer of the opens is no part of the epoch."""
_MOST_RECENT = 1024
_MOST_FOLDERS = 50_000

_Scope = tuple[str, bool]
"""A folder with its slash, and whether this means all that is in its subfolders, or its own files."""


@dataclass(slots=True)
class _Epoch:
    pause: float
    opened_at: float
    path: str = ""


class Epochs:
    def __init__(self) -> None:
        self._recent: dict[str, float] = {}
        """The files opened outside epochs, oldest first."""
        self._epochs: dict[_Scope, _Epoch] = {}
        self._begun_at = float("-inf")
        self._subfolders: LRUCache[str, set[str]] = LRUCache(1024)
        """Of each folder, those that have had an epoch."""
        self._by_folder: dict[str, _Epoch] = {}
        """The epoch that each folder was last found in, which spares most opens the search."""

    def note_open(self, path: str, now: float) -> bool:
        """Whether it is part of an epoch."""
        folder = _folder_of(path)
        epoch = self._by_folder.get(folder)
        if epoch is None or now - epoch.opened_at >= epoch.pause:
            if self._running_in(folder, now) is None:
                self._spend(path, folder, now)
            if (epoch := self._running_in(folder, now)) is None:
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

    def _spend(self, path: str, folder: str, now: float) -> None:
        recent = self._recent
        recent.pop(path, None)
        recent[path] = now
        while len(recent) > _MOST_RECENT or now - next(iter(recent.values())) > STEADY_SECONDS:
            del recent[next(iter(recent))]
        for top, is_deep in _scopes(folder) if len(recent) > BURST else ():
            paths = [each for each in recent if each.startswith(top) and ("/" in each[len(top) :]) == is_deep]
            if len(paths) > STEADY:
                paths = [each for each in paths if self._running_in(_folder_of(each), now) is None]
            if len(paths) > STEADY:
                for each in paths:
                    del recent[each]
                return self._begin(paths, LONG_PAUSE, now)
            times = [recent[each] for each in paths[-BURST - 1 :]]
            is_unbroken = all(later - earlier < PAUSE for earlier, later in pairwise(times))
            if len(times) > BURST and is_unbroken and (not is_deep or times[0] > self._begun_at):
                return self._begin(paths[-BURST - 1 :], PAUSE, now)
        return None

    def _begin(self, paths: list[str], pause: float, now: float) -> None:
        self._epochs = {key: each for key, each in self._epochs.items() if now - each.opened_at < each.pause}
        self._epochs |= {scope: _Epoch(pause, now) for scope in self._cover(paths, len(paths) * _LEAST_SHARE)}
        self._begun_at = now

    def _cover(self, paths: list[str], fewest: float) -> list[_Scope]:
        """Where the epoch that has opened these will go on."""
        top, groups = f"{commonpath([_folder_of(path) for path in paths])}/".lstrip("/"), defaultdict(list)
        for path in paths:
            groups[path[: path.find("/", len(top)) + 1]].append(path)
        own = groups.pop("", [])
        scopes = [(top, False)] if len(own) >= fewest else []
        busy = [group for group in groups.values() if len(group) >= fewest]
        if len(groups) > FEW_SUBFOLDERS and (
            2 * sum(map(len, busy)) < len(paths) or len(busy) > FEW_SUBFOLDERS
        ):
            return [*scopes, (top, True)]
        scopes += [scope for group in busy for scope in self._cover(group, fewest)]
        if not scopes:  # They thin out below this folder, as in a tree of chunks.
            return [(top, False), (top, True)]
        if top:  # An epoch that goes through its classes in turn is recognised by their number.
            parent = _folder_of(top[:-1])
            (siblings := self._subfolders.setdefault(parent, set())).add(top)
            if len(siblings) > FEW_SUBFOLDERS:
                siblings.remove(top)
                return [(parent, True)]
        return scopes


def _folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _scopes(folder: str) -> list[_Scope]:
    """Those that hold a folder's files, the narrowest first."""
    above = [folder[: end + 1] for end in range(len(folder) - 1) if folder[end] == "/"]
    return [(folder, False), *((top, True) for top in reversed(["", *above] if folder else []))]
