"""What a format's reader has at hand, and what it reports besides the names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.errors import ParseError
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import Named, PathMapper, is_inside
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
    missing: list[ObjectRef] = field(default_factory=list)
    """Objects whose absence shaped the result."""
    prefers_live: bool = False
    """The rows only stand in for a listing of the bucket, which is better where it is allowed."""
    pinned_manifests: int = 0
    """How many of the manifests are indexes with version ids."""
    _tallies: dict[str, tuple[int, str]] = field(default_factory=dict)

    def tally(self, what: str, document: Document) -> None:
        """Count a row that gives no file, so that none is dropped silently."""
        count, first = self._tallies.get(what) or (0, document.place)
        self._tallies[what] = (count + 1, first)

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
        document: Document,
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
            named = self.mapper.of_listed_key(bucket, key, version, version.size if version else size or 0)
        except ParseError:
            self.tally("Keys left out because they are not UTF-8, or too long for S3", document)
            return ()
        return (named,) if named else ()

    def shows(self, document: Document) -> bool:
        return document.stored is not None and is_inside(self.mapper.source, document.stored.ref)
