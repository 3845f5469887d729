"""What is known about a dataset's files, and its check against the files that were opened."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .given_paths import Finder
from .learning.rules import FEWEST_FILES, MOST_RULES, Rule, is_in_order, learn, paths_by
from .mounts import Mounts
from .notices import say_once

_MOST_DATASETS = 32
_FREE_SECONDS = 1.0
_SHARE_OF_TIME = 0.02
"""What learning may take of the job's time, beyond those seconds."""
_known: dict[int, SamplePaths] = {}
_lock = threading.Lock()


def paths_of(dataset: Any) -> SamplePaths:
    """Kept by dataset, since frameworks build new loaders around it, and apart from it, as it gets pickled.

    A list cannot tell us of its end, so another may inherit its rules. Those then fail their first check.
    """
    with _lock:
        known = _known.pop(id(dataset), None)
        if known is None:
            known = SamplePaths()
            with suppress(TypeError):
                weakref.finalize(dataset, _known.pop, id(dataset), None)
        _known[id(dataset)] = known
        for oldest in list(_known)[:-_MOST_DATASETS]:
            _known.pop(oldest, None)
        return known


class SamplePaths:
    def __init__(self) -> None:
        self.given: Finder | None = None
        self._rules: list[Rule] = []
        self._is_complete = False
        """Whether the rules come from samples that had been read to their end."""
        self._began, self._seconds = time.monotonic(), 0.0

    def __bool__(self) -> bool:
        return bool(self.given or self._rules)

    def find(self, dataset: Any, index: Any) -> list[str]:
        if self.given:
            return self.given(index)
        return list(dict.fromkeys(filter(None, (rule.path(dataset, index) for rule in self._rules))))

    def forget(self) -> None:
        self.given, self._rules, self._is_complete = None, [], False

    def learn_early(
        self, dataset: Any, indices: list[Any], opened: Mapping[str, int], mounts: Mounts
    ) -> bool:
        """From samples that may not all have been read. Returns whether it knows more than before."""
        rules = self._learn(dataset, indices, opened, mounts)
        rules = [rule for rule in rules if is_in_order(paths_by(rule, dataset, indices, mounts), opened)]
        if is_more := len(rules) > len(self._rules):
            self._rules = rules
        return is_more

    def check(self, dataset: Any, indices: list[Any], opened: Mapping[str, int], mounts: Mounts) -> bool:
        """Keep what agrees with these samples, and learn what is missing. Returns whether paths change."""
        before = self._located(dataset, indices, mounts)
        if self.given:
            named = [path for paths in before for path in paths]
            if 2 * sum(path in opened for path in named) >= len(named):
                return False
            self.given = None
            _report("ignores `paths`", dataset, named, opened)
        unread: list[str] = []
        for rule in list(self._rules):
            named = list(filter(None, paths_by(rule, dataset, indices, mounts)))
            if len(named) >= FEWEST_FILES and 2 * sum(path in opened for path in named) < len(named):
                self._rules = [other for other in self._rules if other is not rule]
                unread += named
        found = self._located(dataset, indices, mounts)
        explained = sum(any(path in opened for path in paths) for paths in found)
        if unread or not self._is_complete or explained <= len(indices) - FEWEST_FILES:
            self._adopt(self._learn(dataset, indices, opened, mounts), dataset, indices, mounts)
        if unread and not self._rules:
            _report("has stopped announcing", dataset, unread, opened)
        return self._located(dataset, indices, mounts) != before

    def _adopt(self, rules: list[Rule], dataset: Any, indices: list[Any], mounts: Mounts) -> None:
        """Earlier rules stay only if they speak of other samples, as for another part of the dataset."""
        if rules:
            named = {path for rule in rules for path in paths_by(rule, dataset, indices, mounts)}
            for earlier in self._rules if self._is_complete else ():
                paths = list(filter(None, paths_by(earlier, dataset, indices, mounts)))
                if not paths or 2 * sum(path in named for path in paths) < len(paths):
                    rules.append(earlier)
            self._rules, self._is_complete = rules[:MOST_RULES], True

    def _located(self, dataset: Any, indices: list[Any], mounts: Mounts) -> list[set[str]]:
        return [set(filter(None, map(mounts.resolve, self.find(dataset, index)))) for index in indices]

    def _learn(
        self, dataset: Any, indices: list[Any], opened: Mapping[str, int], mounts: Mounts
    ) -> list[Rule]:
        allowed = _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._began)
        if len(opened) < FEWEST_FILES or self._seconds > allowed:
            return []
        began = time.thread_time()
        rules = learn(dataset, indices, opened, mounts)
        self._seconds += time.thread_time() - began
        return rules


def _report(action: str, dataset: Any, named: list[str], opened: Mapping[str, int]) -> None:
    unread = [path for path in named if path not in opened]
    say_once(
        f"{action} for {type(dataset).__name__}",
        f"the announced files are not the ones read. Its samples did not open {len(unread)} of {len(named)}, "
        f"such as {unread[0]!r}.",
    )
