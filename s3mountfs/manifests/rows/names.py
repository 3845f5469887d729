"""Names as people write them, where only the store can tell what they mean.

A relative name may start from the manifest's folder, from the source, or from the bucket's root. Unless the
user has given the folder, a few names from the first rows are tried under each, and the first under which one
exists holds for all rows. The objects that were found missing are recorded with the catalog, which is parsed
again if one of them appears.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeVar

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.paths import Named, is_url
from s3mountfs.manifests.rows.context import Context
from s3mountfs.model import ObjectRef

T = TypeVar("T")

SAMPLED_ROWS = 200
PROBED_NAMES = 5
_MOST_PROBED_WORDS = 20
_DIGIT = re.compile(r"\d")
_EXTENSION = re.compile(r"\d{0,7}[A-Za-z][A-Za-z0-9]{0,10}")


class NameRule(NamedTuple):
    """What follows the = in FIELD=FOLDER, or in FIELD=FOLDER/{}.jpg."""

    folder: ObjectRef | None = None
    """None is a folder yet to be found."""
    template: str = ""

    def fill(self, name: str) -> str:
        return self.template.replace("{}", name) if self.template else name


def rules_for(key: str, document: Document, context: Context) -> list[NameRule]:
    """A field that is given with several folders names a file in each."""
    rules = []
    for field, equals, text in (each.partition("=") for each in dict.fromkeys(context.options.keys)):
        if field == key:
            cut = text.rfind("/", 0, text.index("{}")) + 1 if "{}" in text else len(text)
            folder = context.mapper.of_folder(text[:cut], context.folder_of(document))
            rules.append(NameRule(folder if equals and (cut or not text) else None, text[cut:]))
    return rules or [NameRule()]


def found(names: Sequence[str], document: Document, context: Context, rule: NameRule) -> list[str]:
    """Those of the names that lead to an object, from any folder that they could start from."""
    bases = _likely_bases(list(map(rule.fill, names)), document, context, rule)
    refs = {
        name: [ref for base in bases for ref in _refs([rule.fill(name)], base, context)] for name in names
    }
    existing = set(context.locator.existing(list({ref for each in refs.values() for ref in each})))
    return [name for name in refs if existing.intersection(refs[name])]


class NameResolver:
    """Turns the names of one list or one field into files.

    In a file that may be `hand_written`, like a list or a spreadsheet, a header or a total can stand among
    the names. If the first ones lead nowhere, ever sparser later ones are tried, and `finish` refuses the
    manifest if none exists.
    """

    def __init__(
        self,
        document: Document,
        context: Context,
        first: Iterable[str],
        rule: NameRule,
        *,
        hand_written: bool = False,
    ) -> None:
        self._document, self._context, self._rule = document, context, rule
        self._is_word = _is_unlike_an_id if rule.template else _is_word
        sample = [name for name in islice(first, SAMPLED_ROWS) if not name.endswith("/")]
        paths = [name for name in sample if not self._is_word(name)]
        self._doubts_words = hand_written and 2 * len(paths) >= len(sample)
        self._refuses_words = (
            hand_written and not self._doubts_words and self._only_paths_exist(sample, paths)
        )
        filled = map(rule.fill, paths if self._doubts_words else sample)
        self._sample = [name for name in filled if not is_url(name.lstrip())]
        self._is_stray: dict[str, bool] = {}
        self._bases = _likely_bases(self._sample, document, context, rule)
        self.lead_nowhere = False
        self._base = self._find_base()
        self._tried = self._next_try = self._first_line = 0
        self._first = self._last = ""

    def resolve(self, name: str) -> Named | None:
        if self._refuses_words and self._is_word(name):
            raise ParseError(
                f"{quoted(name)} is like most of the first names, and none of those that were tried is an "
                "object. Keep only the lines that name files, each with its extension."
            )
        is_doubted = self._doubts_words and self._is_word(name)
        if self._rule.template:
            name = self._rule.fill(name)
        if is_doubted and self._names_nothing(name):
            self._context.tally(
                "Words left out that name no object, like a header or a total", self._document
            )
            return None
        named = self._context.mapper.of_name(name, self._base)
        if self.lead_nowhere:
            self._try_again(name)
        return named

    def finish(self, field: str) -> None:
        """`field` is what --manifest-key calls these names."""
        self.refuse_if_none_exists(
            f"Give their folder with --manifest-key {field}=FOLDER, or {field}=FOLDER/{{}}.jpg if they "
            "lack an extension. If they are members of archives, add --archives."
        )

    def refuse_if_none_exists(self, cure: str) -> None:
        context = self._context
        is_asked_for = context.options.explicit or context.options.keys
        if self.lead_nowhere and context.locator.has_store and is_asked_for and not self._exist([self._last]):
            self._document.line = self._first_line
            raise ParseError(
                f"{quoted(self._first)} was not found{self._where(self._first)}, nor any other name tried. "
                + cure
            )

    def _try_again(self, name: str) -> None:
        if not self._first:
            self._first, self._first_line = name, self._document.line
        self._last = name
        self._tried += 1
        if self._tried > self._next_try:
            self._next_try = self._tried * 5 // 4
            self.lead_nowhere = not self._exist([name])

    def _find_base(self) -> ObjectRef:
        """Even a single candidate is probed, since a wrong one would show files that don't exist."""
        probed = spread([name for name in self._sample if "://" not in name] or self._sample, PROBED_NAMES)
        missing = []
        for base in self._bases:
            refs = _refs(probed, base, self._context)
            if self._context.locator.existing(refs):
                return base
            missing += refs
        if missing:
            self.lead_nowhere = True
            self._context.missing += missing
            self._context.notes.append(
                f"Warning: the first files that {self._document.location} names, "
                f"such as {quoted(probed[0])}, were not found{self._where(probed[0])}."
            )
        return self._bases[0]

    def _where(self, name: str) -> str:
        return "" if "://" in name else f" under {' or '.join(map(self._context.uri, self._bases))}"

    def _only_paths_exist(self, sample: list[str], paths: list[str]) -> bool:
        def some_exist(names: list[str]) -> bool:
            return bool(found(spread(names, PROBED_NAMES), self._document, self._context, self._rule))

        words = list(filter(self._is_word, sample))
        are_folders = not {path.partition("/")[0] for path in paths}.isdisjoint(words)
        return bool(paths) and not are_folders and not some_exist(words) and some_exist(paths)

    def _names_nothing(self, word: str) -> bool:
        if word not in self._is_stray and len(self._is_stray) < _MOST_PROBED_WORDS:
            refs = _refs([word], self._base, self._context)
            self._is_stray[word] = bool(refs) and self._others_exist and not self._exist([word])
            if self._is_stray[word]:
                self._context.missing += refs
        return self._is_stray.get(word, False)

    @cached_property
    def _others_exist(self) -> bool:
        """If not, the absence of one more proves nothing."""
        return self._exist(spread(self._sample, PROBED_NAMES))

    def _exist(self, names: Iterable[str]) -> bool:
        return bool(self._context.locator.existing(_refs(names, self._base, self._context)))


def spread(items: Sequence[T], count: int) -> Sequence[T]:
    """Up to `count` of the items, from all over."""
    return items[:: max(1, len(items) // count)][:count]


def extension(name: str) -> str:
    """With its dot, or empty. A number is none."""
    _, dot, ending = name.rpartition(".")
    return dot + ending if dot and _EXTENSION.fullmatch(ending) else ""


def _likely_bases(
    names: Iterable[str], document: Document, context: Context, rule: NameRule
) -> list[ObjectRef]:
    if rule.folder:
        return [rule.folder]
    root = context.mapper.root
    bases = [context.folder_of(document), root]
    if any(name.replace("\\", "/").removeprefix("./").startswith(root.key) for name in names):
        bases.append(ObjectRef(root.bucket, ""))
    return list(dict.fromkeys(bases))


def _refs(names: Iterable[str], base: ObjectRef, context: Context) -> list[ObjectRef]:
    mapper, refs = context.mapper, []
    for name in names:
        with suppress(ParseError):  # It is reported, with its line, once the rows are read.
            if named := mapper.of_name(name, base):
                refs.append(mapper.ref_of(named))
    return refs


def _is_word(name: str) -> bool:
    """Whether it has neither a folder nor an extension, or looks like a comment."""
    return name[0] == "#" or not ("." in name or "/" in name or "\\" in name)


def _is_unlike_an_id(name: str) -> bool:
    """Where a template adds the extension, only a digit tells an id from a header or a total."""
    return name[0] == "#" or " " in name or not _DIGIT.search(name)
