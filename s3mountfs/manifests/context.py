"""What a format's reader has at hand, and what it reports besides the names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from s3mountfs.manifests.document import Document, Flaw
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.places import Named, Places, is_inside
from s3mountfs.manifests.shelf import Shelf
from s3mountfs.model import ObjectRef, Source, Version

Rows = Iterator[Sequence[Named]]
"""What every format yields: for each row, in order, the files that it names."""

_PROBED_NAMES = 5


@dataclass
class Context:
    options: ManifestOptions
    places: Places
    shelf: Shelf
    mountpoint: str = ""
    write_copy: Callable[[str, Document, bytes], None] = lambda path, document, line: None
    """Appends a line to the rewritten copy of a manifest, which shows at `path`."""

    consulted: list[Document] = field(default_factory=list)
    """Files other than the manifests themselves whose content shaped the result."""
    used_keys: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    guessed: bool = False
    """A probe found nothing, so the result must not outlive this mount."""
    prefers_live: bool = False
    """The rows only stand in for a listing of the bucket, which is better where it is allowed."""
    _tallies: dict[str, tuple[int, str]] = field(default_factory=dict)

    def tally(self, what: str, document: Document) -> None:
        """Count a row that gives no file, so that none is dropped silently."""
        count, first = self._tallies.get(what) or (0, document.place)
        self._tallies[what] = (count + 1, first)

    def remarks(self) -> list[str]:
        tallies = self._tallies.items()
        return self.notes + [f"{what}: {count:,} (the first is {first})." for what, (count, first) in tallies]

    def folder_of(self, document: Document) -> ObjectRef:
        """The folder that a manifest lies in. A local file counts as lying at the source's root."""
        if document.stored is None:
            return self.places.root
        bucket, key = document.stored.ref
        return ObjectRef(bucket, key[: key.rfind("/") + 1])

    def base_found(self, document: Document, names: Iterable[str]) -> ObjectRef:
        """The folder that relative names start from. Where that is open, the store decides."""
        folder, root = self.folder_of(document), self.places.root
        sample = list(islice((name for name in names if "://" not in name and name[-1] != "/"), 100))
        bases = [folder, root]
        if sample and sample[0].replace("\\", "/").removeprefix("./").startswith(root.key):
            bases.append(ObjectRef(root.bucket, ""))
        bases = list(dict.fromkeys(bases))
        if len(bases) == 1 or not sample:
            return folder
        for base in bases:
            if self.shelf.existing(list(_refs_from(base, spread(sample, _PROBED_NAMES)))):
                return base
        self.guessed = True
        tried = ", ".join(map(str, bases))
        self.notes.append(f"The first files that it names were not found under any of {tried}.")
        return folder

    def listed(
        self, document: Document, bucket: str, key: str, version: Version | None = None
    ) -> Sequence[Named]:
        """The row for a key from a listing of a bucket, which is treated as a live listing would be."""
        source = self.places.source
        if bucket == source.bucket and not key.startswith(source.prefix):
            self.tally("Keys left out because they lie outside the source", document)
            return ()
        try:
            named = self.places.of_key(bucket, key, version)
        except Flaw:
            self.tally("Keys left out because Linux cannot show them as paths", document)
            return ()
        return (named,) if named else ()

    def shows(self, document: Document) -> bool:
        return document.stored is not None and is_inside(self.places.source, document.stored.ref)


def spread(items: Sequence[str], count: int) -> Sequence[str]:
    """About `count` of the items, from all over."""
    return items[:: max(1, len(items) // count)][:count]


def _refs_from(base: ObjectRef, names: Iterable[str]) -> Iterator[ObjectRef]:
    for name in names:
        with suppress(Flaw):  # It is reported, with its line, once the rows are read.
            named = Places(Source("s3", base.bucket, "")).of_name(name, base)
            if named:
                yield ObjectRef(base.bucket, named.path)
