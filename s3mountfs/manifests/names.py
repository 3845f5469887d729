"""Names as people write them, where only the store can tell what they mean."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import TypeVar

from s3mountfs.manifests.context import Context
from s3mountfs.manifests.document import Document, Flaw, quoted
from s3mountfs.manifests.places import Named, is_url
from s3mountfs.model import ObjectRef

T = TypeVar("T")

SAMPLED_ROWS = 200
_PROBED_NAMES = 5
_MOST_PROBED_WORDS = 20


class Names:
    """Those of one list or one field. Relative ones start from `folder`, or else from where they are found.

    In a file that is `typed`, as lists and spreadsheets may be, a header or a total can stand among them.
    """

    def __init__(
        self,
        document: Document,
        context: Context,
        first: Iterable[str],
        folder: ObjectRef | None = None,
        *,
        typed: bool = False,
    ) -> None:
        self._document, self._context = document, context
        sample = [name for name in islice(first, SAMPLED_ROWS) if not name.endswith("/")]
        paths = [name for name in sample if not _is_word(name)]
        self._doubts_words = typed and 2 * len(paths) >= len(sample)
        self._sample = [
            name for name in (paths if self._doubts_words else sample) if not is_url(name.lstrip())
        ]
        self._is_stray: dict[str, bool] = {}
        self._base = self._find_base([folder] if folder else self._likely_bases())

    def place(self, name: str) -> Named | None:
        if self._doubts_words and _is_word(name) and self._names_nothing(name):
            self._context.tally(
                "Words left out that name no object, like a header or a total", self._document
            )
            return None
        return self._context.places.of_name(name, self._base)

    def _likely_bases(self) -> list[ObjectRef]:
        root = self._context.places.root
        bases = [self._context.folder_of(self._document), root]
        if any(name.replace("\\", "/").removeprefix("./").startswith(root.key) for name in self._sample):
            bases.append(ObjectRef(root.bucket, ""))
        return list(dict.fromkeys(bases))

    def _find_base(self, bases: list[ObjectRef]) -> ObjectRef:
        """Even a single candidate is probed, since a wrong one would show files that don't exist."""
        relative = spread([name for name in self._sample if "://" not in name], _PROBED_NAMES)
        missing = []
        for base in bases:
            refs = self._refs(relative, base)
            if self._context.shelf.existing(refs):
                return base
            missing += refs
        if missing:
            self._context.missing += missing
            self._context.notes.append(
                f"Warning: the first files that {self._document.location} names, "
                f"such as {quoted(relative[0])}, were not found under {' or '.join(map(str, bases))}."
            )
        return bases[0]

    def _names_nothing(self, word: str) -> bool:
        if word not in self._is_stray and len(self._is_stray) < _MOST_PROBED_WORDS:
            refs = self._refs([word], self._base)
            self._is_stray[word] = (
                bool(refs) and self._others_exist and not self._context.shelf.existing(refs)
            )
            if self._is_stray[word]:
                self._context.missing += refs
        return self._is_stray.get(word, False)

    @cached_property
    def _others_exist(self) -> bool:
        """If not, the absence of one more proves nothing."""
        return bool(self._context.shelf.existing(self._refs(spread(self._sample, _PROBED_NAMES), self._base)))

    def _refs(self, names: Iterable[str], base: ObjectRef) -> list[ObjectRef]:
        places, refs = self._context.places, []
        for name in names:
            with suppress(Flaw):  # It is reported, with its line, once the rows are read.
                if named := places.of_name(name, base):
                    refs.append(named.ref or ObjectRef(places.root.bucket, places.root.key + named.path))
        return refs


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """Up to `count` of the items, from all over."""
    return items[:: max(1, len(items) // count)][:count]


def _is_word(name: str) -> bool:
    """Whether it has neither a folder nor an extension, or looks like a comment."""
    return name[0] == "#" or not ("." in name or "/" in name or "\\" in name)
