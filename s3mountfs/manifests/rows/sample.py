"""The names that are kept, while a manifest is parsed, for the check that its objects exist."""

import math
import random
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from s3mountfs.manifests.paths import Named, PathMapper
from s3mountfs.model import ObjectRef, is_below

MOST_NAMES = 400
_MOST_SUSPECTS = 2000


class Name(NamedTuple):
    sample: int
    number: int
    place: str
    written: str
    path: str
    bucket: str
    key: str
    cure: str
    """What to try if it is missing."""
    is_word: bool
    """It is unlike a file's name, so it may be a header or a total."""

    @property
    def ref(self) -> ObjectRef:
        return ObjectRef(self.bucket, self.key)

    @property
    def is_folder(self) -> bool:
        return self.path.endswith("/")


class Sample:
    """Of the names from one list or key: an even draw, and the suspects, which a draw would miss.

    The draw is seeded, so that every node checks the same names.
    """

    def __init__(
        self, number: int, size: int, mapper: PathMapper, place: Callable[[], str], cure: str
    ) -> None:
        self.drawn: list[Name] = []
        self.suspects: dict[str, Name] = {}
        self._number, self._size, self._mapper, self._place, self._cure = number, size, mapper, place, cure
        self._random = random.Random(number).random
        self._count, self._next, self._last = 0, 1, Named("")

    def see(self, named: Named, written: str) -> None:
        self._count += 1
        self._last = named
        if self._count == self._next:
            self.drawn.append(self._name(named, written))
            other = int(self._random() * len(self.drawn))  # The draw stays shuffled.
            self.drawn[-1], self.drawn[other] = self.drawn[other], self.drawn[-1]
            self._next += 1
            if len(self.drawn) > self._size:
                self.drawn.pop()
                self._next += int(-math.log(1 - self._random()) * self._count / self._size)

    def see_row(self, row: Sequence[Named]) -> Sequence[Named]:
        for named in row:
            self.see(named, named.path)
        return row

    def suspect(self, named: Named, written: str, *, is_word: bool) -> None:
        """Before `see`. A folder that follows its contents is none."""
        path = named.path.removesuffix("/")
        if len(self.suspects) < _MOST_SUSPECTS and not is_below(self._last.path, path):
            self.suspects.setdefault(path, self._name(named, written, is_word))

    def standing_out(self) -> list[Name]:
        """Where most names are words, only the first of those is a suspect, as it may be a header."""
        words = sum(name.is_word for name in self.suspects.values())
        are_common = 2 * words > min(self._count, _MOST_SUSPECTS)
        return [name for name in self.suspects.values() if not (are_common and name.is_word and name.number)]

    def _name(self, named: Named, written: str, is_word: bool = False) -> Name:
        place, ref = self._place(), self._mapper.ref_of(named)
        return Name(self._number, self._count, place, written, named.path, *ref, self._cure, is_word)


def names_to_check(samples: Sequence[Sample]) -> tuple[list[Name], list[Name]]:
    """The drawn names, from each sample in turn, and the suspects."""
    order = random.Random(0).random
    turns = zip_longest(*(sample.drawn for sample in sorted(samples, key=lambda _: order())))
    drawn = list(filter(None, chain.from_iterable(turns)))[:MOST_NAMES]
    return drawn, [name for sample in samples for name in sample.standing_out()]
