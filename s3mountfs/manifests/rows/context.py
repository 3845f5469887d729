"""What a format's reader has at hand, and what it reports besides the names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.errors import ParseError
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import Named, PathMapper, is_inside
from s3mountfs.manifests.rows.sample import MOST_NAMES, Sample
from s3mountfs.model import ObjectRef, Version

Rows = Iterator[Sequence[Named]]
"""What every format yields: for each row, in order, the files that it names."""


@dataclass
class Context:
    options: ManifestOptions
    mapper: PathMapper
    locator: FileLocator
    mountpoint: str = ""
    write_copy: Callable[[str, Document, bytes], None] = lambda path, document, line: None
    """Appends a line to the rewritten copy of a manifest, which shows at `path`."""

    consulted: list[Document] = field(default_factory=list)
    """Files other than the manifests themselves whose content shaped the result."""
    used_keys: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    answers: dict[ObjectRef, bool] = field(default_factory=dict)
    """Whether each object exists that `found` was asked about."""
    samples: list[Sample] = field(default_factory=list)
    label_width: int = 0
    """The digits that numeric labels are padded to, if that is known before the rows are read."""
    pinned_manifests: int = 0
    """How many of the manifests are indexes with version ids."""
    _tallies: dict[str, tuple[int, str]] = field(default_factory=dict)

    def found(self, refs: Sequence[ObjectRef]) -> list[ObjectRef]:
        """Those that exist. A catalog is reused only while its readers would get the same answers."""
        asked = [ref for ref in dict.fromkeys(refs) if ref not in self.answers]
        self.answers |= dict.fromkeys(asked, False) | dict.fromkeys(self.locator.existing(asked), True)
        return [ref for ref in refs if self.answers[ref]]

    def new_sample(self, origin: Document | str, cure: str) -> Sample:
        size = max(10, MOST_NAMES // len(self.options.locations))
        self.samples.append(Sample(len(self.samples), size, self.mapper, partial(_place, origin), cure))
        return self.samples[-1]

    def note_folder(self, path: str) -> None:
        """A folder with something in it is no suspect."""
        if self.samples and not self.options.label:
            self.samples[-1].suspects.pop(path, None)

    def tally(self, what: str, origin: Document | str, rows: int = 1) -> None:
        """Count rows that give no file, so that none is dropped silently."""
        count, first = self._tallies.get(what) or (0, _place(origin))
        self._tallies[what] = (count + rows, first)

    def remarks(self) -> list[str]:
        tallies = self._tallies.items()
        return self.notes + [f"{what}: {count:,} (the first is {first})." for what, (count, first) in tallies]

    def uri(self, ref: ObjectRef) -> str:
        return ref.uri(self.mapper.source.scheme)

    def folder_of(self, document: Document) -> ObjectRef:
        """The folder that a manifest lies in. A local file counts as lying at the source's root."""
        if document.stored is None:
            return self.mapper.root
        bucket, key = document.stored.ref
        return ObjectRef(bucket, key[: key.rfind("/") + 1])

    def listed(
        self,
        document: Document | str,
        bucket: str,
        key: str,
        version: Version | None = None,
        size: int | None = None,
    ) -> Sequence[Named]:
        """The row for a key from a listing of a bucket, which is treated as a live listing would be."""
        source = self.mapper.source
        if bucket == source.bucket and not key.startswith(source.prefix):
            self.tally("Keys left out because they lie outside the source", document)
            return ()
        try:
            named = self.mapper.of_listed_key(bucket, key, version, version.size if version else size)
        except ParseError:
            self.tally("Keys left out because they are not UTF-8, or too long for S3", document)
            return ()
        return (named,) if named else ()

    def shows(self, document: Document) -> bool:
        return document.stored is not None and is_inside(self.mapper.source, document.stored.ref)


def _place(origin: Document | str) -> str:
    return origin if isinstance(origin, str) else origin.place
