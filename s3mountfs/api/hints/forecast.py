"""Learns a sampler's order from a copy of it.

Drawing ahead from the sampler itself would change what a job computes. RandomSampler, for one, advances its
generator once more when it runs out, so after an epoch that was cut short the next order would differ. The
copy runs with its own states of the generators that it shares with the job, and those are put back each time.
"""

import contextlib
import copy
import random
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

_Generator = tuple[Callable[[], Any], Callable[[Any], Any]]
"""How to get and to set its state."""


class Forecast:
    """Make it just before `iter(sampler)`, and draw first just before the first `next`.

    A DataLoader takes its workers' seed between the two, and samplers take theirs at either.
    """

    def __init__(self, sampler: Any, dataset: Any, generator: Any) -> None:
        self._generators = list(_shared_generators(generator))
        self._states: list[Any] = []
        not_copied = {id(part): part for part in (generator, *_datasets(dataset))}
        with self._own_states():
            self._items = iter(copy.deepcopy(sampler, not_copied))
        self._states = []

    def draw(self, count: int) -> list[Any]:
        with self._own_states():
            return list(islice(self._items, count))

    @contextlib.contextmanager
    def _own_states(self) -> Iterator[None]:
        theirs = self._swap(self._states)
        try:
            yield
        finally:
            self._states = self._swap(theirs)

    def _swap(self, states: list[Any]) -> list[Any]:
        before = [get_state() for get_state, _ in self._generators]
        for (_, set_state), state in zip(self._generators, states, strict=False):
            set_state(state)
        return before


def _shared_generators(loaders_own: Any) -> Iterator[_Generator]:
    yield random.getstate, random.setstate
    if numpy := sys.modules.get("numpy"):
        yield numpy.random.get_state, numpy.random.set_state
    if torch := sys.modules.get("torch"):
        yield torch.get_rng_state, torch.set_rng_state
        if torch.cuda.is_initialized():
            yield torch.cuda.get_rng_state, torch.cuda.set_rng_state
    if loaders_own is not None:
        yield loaders_own.get_state, loaders_own.set_state


def _datasets(dataset: Any) -> Iterator[Any]:
    yield dataset
    attributes = getattr(dataset, "__dict__", {})
    if "dataset" in attributes:
        yield from _datasets(attributes["dataset"])
    if isinstance(parts := attributes.get("datasets"), list):
        for part in parts:
            yield from _datasets(part)
