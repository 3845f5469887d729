"""Turns the names of one list or one key into files.

A relative name may start from the manifest's folder, from the source, or from the bucket's root. Unless the
user has given the folder, a few of the first names are tried under each, and the best holds for all.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from s3mountfs.manifests.documents.cells import extension
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError
from s3mountfs.manifests.paths import Named, PathMapper
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.model import ObjectRef

T = TypeVar("T")

FIRST_NAMES = 200
_PROBED_NAMES = 5
_MOST_EXTENSIONS = 20
_is_like_an_id = re.compile(r"[^\d\s#]*+\d\S*+").fullmatch


class Names:
    def __init__(
        self,
        document: Document,
        context: Context,
        first: Iterable[str],
        cure: str,
        folder: str | None = None,
        may_have_header: bool = False,
    ) -> None:
        """`first` reads the names again from the start. `cure` is as in `Sample`."""
        self._document, self._context = document, context
        self._ignored = frozenset(context.options.ignored)
        self._sample = context.new_sample(document, cure)
        self._extensions: tuple[str, ...] = ()
        line = document.line
        names = list(islice(first, FIRST_NAMES))
        document.line = line
        self._may_be_header = may_have_header
        self._later_extensions = set(map(extension, names[1:])) - {""}
        home = context.folder_of(document)
        self._base = self._best(names, home) if folder is None else context.mapper.of_folder(folder, home)

    def resolve(self, name: str, value: str | None = None) -> Named | None:
        """`value` is what the row holds, if a template made the name from that."""
        written = value or name
        if written in self._ignored:
            self._may_be_header = False
            self._context.tally("Words left out by --manifest-ignore", self._document)
            return None
        if named := self._context.mapper.of_name(name, self._base):
            if value or not name.endswith(self._extensions):
                self._look_closer(named, written, bool(value))
            self._sample.see(named, written)
        return named

    def _look_closer(self, named: Named, written: str, is_id: bool) -> None:
        may_be_header, self._may_be_header = self._may_be_header, False
        ending = extension(written)
        if may_be_header:
            is_word = not ending or bool(self._later_extensions and ending not in self._later_extensions)
        else:
            is_word = not ending and not (is_id and _is_like_an_id(written))
        if is_word or named.path[-1] == "/":
            self._sample.suspect(named, written, is_word=named.path[-1] != "/")
        elif ending and ending not in self._extensions and len(self._extensions) < _MOST_EXTENSIONS:
            self._extensions += (ending,)
            self._sample.suspect(named, written, is_word=False)  # It may be a folder, such as `set.v2`.

    def _best(self, names: list[str], home: ObjectRef) -> ObjectRef:
        mapper = self._context.mapper
        bases = list(dict.fromkeys([home, mapper.root]))
        if any(name.replace("\\", "/").removeprefix("./").startswith(mapper.root.key) for name in names):
            bases = list(dict.fromkeys([*bases, ObjectRef(mapper.root.bucket, "")]))
        probed = spread([name for name in names if "://" not in name and name[-1] != "/"], _PROBED_NAMES)
        best, most = home, 0
        for base in bases if len(bases) > 1 else ():
            found = self._context.found(refs_of(probed, base, mapper)) if most < len(probed) else []
            if len(found) > most:
                best, most = base, len(found)
        return best


def read_names(
    document: Document, context: Context, names: Callable[[], Iterable[str]], cure: str, is_text: bool = False
) -> Rows:
    """Rows of one name each, which is empty for none. `names` starts over at each call."""
    resolve = Names(document, context, filter(None, names()), cure, may_have_header=is_text).resolve
    for name in names():
        if not name:
            context.tally("Rows that name no file", document)
            yield ()
        elif named := resolve(name):
            yield (named,)


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """Up to `count` of the items, from all over."""
    return items[:: max(1, len(items) // count)][:count]


def refs_of(names: Iterable[str], base: ObjectRef, mapper: PathMapper) -> list[ObjectRef]:
    refs = []
    for name in names:
        with suppress(ParseError):
            if named := mapper.of_name(name, base):
                refs.append(mapper.ref_of(named))
    return refs
