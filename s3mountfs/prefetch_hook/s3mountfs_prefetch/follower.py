"""Follows what a DataLoader's iterator draws from its sampler, and announces the files of those samples.

A loader with workers draws several batches before they are read, so announcing each as it is drawn is
early enough. Where few samples are under way, a forecast of the order goes further ahead.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterator
from itertools import islice
from typing import Any

from .announcer import Announcer
from .learning import containers
from .mounts import Mounts
from .notices import say_once
from .sample_paths import paths_of
from .trial import EARLY_SAMPLES, SAMPLES, Trial

_ENOUGH_UNDER_WAY = 256
"""With so many samples queued for workers, a forecast is not worth a second copy of the epoch's order."""
_LEAST_AHEAD, _MOST_AHEAD = 32, 512
_SHORTEST_REST, _LONGEST_REST = 32, 4096
"""Samples between two trials. It doubles while they change nothing."""
_FAILURES_BEFORE_NOTICE = 3
_MOST_REFUSALS = 3


class Follower:
    """For one pass over the sampler."""

    def __init__(
        self,
        dataset: Any,
        announcer: Announcer,
        forecast: Iterator[Any] | None,
        is_batched: bool,
        workers: int,
        batches_per_worker: int,
    ) -> None:
        self.paths = paths_of(dataset)
        self._dataset, self._announcer, self._forecast = dataset, announcer, forecast
        self._is_batched, self._workers = is_batched, workers
        self._mounts = Mounts()
        self._batches_under_way = workers * batches_per_worker or 1
        self._under_way: deque[list[Any]] = deque(maxlen=self._batches_under_way)
        self._foreseen: deque[list[Any]] = deque()
        """Announced, and not yet drawn."""
        self._forecast_lag = 0
        self._samples = self._next_trial = self._failures = self._refusals = 0
        self._rest = _SHORTEST_REST
        self._trial: Trial | None = None
        self._has_just_learned = False

    @property
    def wants_to_learn(self) -> bool:
        """Once more after a success, since a sample's last file may not have been opened by then."""
        is_missing_paths = not self.paths or self._has_just_learned
        return bool(self._trial and self._mounts) and is_missing_paths and not self._failures

    def note_draw(self, item: Any) -> None:
        batch = indices_of(item, self._is_batched)
        if self._workers and len(batch) * self._batches_under_way >= _ENOUGH_UNDER_WAY:
            self._forecast = None
        if self._trial is None and batch and self._samples >= self._next_trial:
            self._mounts = Mounts()
            self._trial = Trial(self._mounts, self._batches_under_way, bool(self._workers))
        self._samples += len(batch)
        self._under_way.append(batch)
        if not self._foreseen:
            self._forecast_lag += 1
            self._announce([batch])
        elif self._foreseen.popleft() != batch:
            self._forecast = None
            self._foreseen.clear()
            self._announce_anew(())
        self._advance_trial(batch)
        self._look_ahead(len(batch))

    def note_end(self) -> None:
        """The loader goes on asking, once for each batch that comes back."""
        self._under_way.append([])
        self._advance_trial([])

    def learn_while_waiting(self) -> None:
        if self._trial:
            self._trial.recording.update()
            self._learn_early(self._trial)
            self._look_ahead(len(self._under_way[-1]))

    def _advance_trial(self, batch: list[Any]) -> None:
        if trial := self._trial:
            if trial.note_draw(batch):
                self._conclude(trial)
            else:
                self._learn_early(trial)

    def _learn_early(self, trial: Trial) -> None:
        if self.wants_to_learn and trial.is_worth_a_try():
            opened = trial.opened
            indices = trial.indices[:EARLY_SAMPLES]
            self._has_just_learned = self.paths.learn_early(self._dataset, indices, opened, self._mounts)
            if self._has_just_learned:
                self._announce_anew(opened)

    def _conclude(self, trial: Trial) -> None:
        self._trial, self._has_just_learned, opened = None, False, trial.opened
        if trial.recording.has_gaps and self.paths:  # A file that is missing may have been read.
            return
        if self.paths.check(self._dataset, trial.indices, opened, self._mounts):
            self._rest = _SHORTEST_REST
            self._announce_anew(opened)
        else:
            self._rest = min(2 * self._rest, _LONGEST_REST)
        self._next_trial = self._samples + self._rest
        opens = len(opened if self._workers else trial.recording.own_paths)
        self._failures += not self.paths and opens >= SAMPLES // 2
        if self._failures == _FAILURES_BEFORE_NOTICE and not self.paths:
            say_once(
                f"cannot tell which files {type(self._dataset).__name__} reads",
                f"nothing that it holds gives paths such as {next(iter(opened), '')!r}. "
                "If those are its files, s3mountfs.prefetching(loader, paths=...) gets them fetched ahead.",
            )

    def _look_ahead(self, batch_size: int) -> None:
        """It starts short, as an epoch may be cut and the paths may be wrong."""
        if self._forecast is None or not (batch_size and self.paths and self._mounts):
            return
        wanted = max(2, min(max(_LEAST_AHEAD, self._samples), _MOST_AHEAD) // batch_size)
        if 4 * len(self._foreseen) <= 3 * wanted:
            start, self._forecast_lag = self._forecast_lag, 0
            items = islice(self._forecast, start, start + wanted - len(self._foreseen))
            batches = [indices_of(item, self._is_batched) for item in items]
            self._foreseen += batches
            self._announce(batches)

    def _announce_anew(self, opened: Container[str]) -> None:
        self._announcer.withdraw()
        self._announce([*self._under_way, *self._foreseen], opened)

    def _announce(self, batches: list[list[Any]], opened: Container[str] = ()) -> None:
        if not (batches and self.paths and self._mounts) or self._refusals >= _MOST_REFUSALS:
            return
        paths = [
            path for batch in batches for index in batch for path in self.paths.find(self._dataset, index)
        ]
        if opened:
            paths = [path for path in paths if self._mounts.resolve(path) not in opened]
        if reason := self._announcer.extend(self._mounts, paths, self._batches_under_way / len(batches)):
            say_once(f"has stopped announcing for {type(self._dataset).__name__}", reason)
            self._refusals += 1
            self._announcer.withdraw()
            self.paths.forget()
            self._next_trial = self._samples


def indices_of(item: Any, is_batched: bool) -> list[Any]:
    """What a sampler yielded, as a list of our own. A tuple is one index, unless batches are known to come.

    A batch that is an iterator gives nothing, since looking would use it up.
    """
    if type(item).__module__ in ("numpy", "torch") and hasattr(item, "tolist"):
        item = item.tolist()
    if issubclass(type(item), list) or is_batched:
        items = (containers.item(item, position) for position in range(containers.length(item) or 0))
        return list(map(_plain, list(item) if type(item) is list else items))
    return [item]


def _plain(index: Any) -> Any:
    scalar = containers.scalar(index)
    return index if scalar is None else scalar
