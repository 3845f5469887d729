"""Where manifests are fetched from: this machine, and the store."""

import os
import stat
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from s3mountfs.cache.blocking import ObjectReader
from s3mountfs.cache.object_file import open_object
from s3mountfs.errors import ManifestError, NotFound, printable
from s3mountfs.files import content_digest
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError
from s3mountfs.manifests.paths import parse_uri
from s3mountfs.model import DEMAND, File, ObjectRef
from s3mountfs.store.failures import Unsupported, suppress_denial
from s3mountfs.store.store import Store
from s3mountfs.store.uris import MAX_KEY_BYTES


class FileLocator:
    """Local files only."""

    has_archives = False
    _cure_for_a_missing_file = ""

    def __init__(self) -> None:
        self._found: dict[str, Document | None] = {}

    def find(self, location: str) -> Document | None:
        """None if the file does not exist, as far as we are allowed to know."""
        try:
            ref = parse_uri(location)
        except ParseError as error:
            raise ManifestError(f"The manifest's location is not valid: {error}") from None
        if location not in self._found:
            self._found[location] = _local(location) if ref is None else self._stored(location, ref)
        return self._found[location]

    def get(self, location: str) -> Document:
        if document := self.find(location):
            return document
        if "://" in location:
            reason = ", or these credentials may not read it"
        else:
            reason = " on this machine" + self._cure_for_a_missing_file
        raise ManifestError(f"The manifest {printable(location)} does not exist{reason}.")

    def existing(self, refs: Sequence[ObjectRef]) -> list[ObjectRef]:
        """Those that can be read, in the same order."""
        return []

    def listed(self, folder: ObjectRef, count: int) -> list[tuple[str, int]] | None:
        """The first keys below a folder, with their sizes. None where LIST is denied."""
        return None

    def _stored(self, location: str, ref: ObjectRef) -> Document | None:
        raise ManifestError(
            f"{printable(location)} is in a bucket, and only local files can be used here. "
            "Download it to the manifest's folder."
        )


class StoreLocator(FileLocator):
    _cure_for_a_missing_file = ". For one in a bucket, give its whole URI, as in s3://bucket/set/train.jsonl"

    def __init__(
        self, store: Store, cache: ObjectReader, is_member: Callable[[ObjectRef], bool] | None = None
    ) -> None:
        """`is_member` says whether a key that is no object leads into an archive."""
        super().__init__()
        self._is_member = is_member
        self.has_archives = is_member is not None
        self._store, self._cache = store, cache

    def existing(self, refs: Sequence[ObjectRef]) -> list[ObjectRef]:
        # The store would call the request for any other key invalid.
        refs = [ref for ref in refs if "\0" not in ref.key and len(ref.key.encode()) <= MAX_KEY_BYTES]
        answers = [self._store.runtime.tasks.submit(partial(self._exists, ref), DEMAND) for ref in refs]
        return [
            ref
            for ref, answer in zip(refs, answers, strict=True)
            if answer.result() or (self._is_member and self._is_member(ref))
        ]

    def listed(self, folder: ObjectRef, count: int) -> list[tuple[str, int]] | None:
        pages = self._store.pages(*folder, recursive=True, page_size=count)
        objects = ((key, version.size) for page in pages for key, version in page.objects)
        with suppress_denial():
            return list(islice(objects, count))
        return None

    def _exists(self, ref: ObjectRef) -> bool:
        has_dot_segment = not {".", ".."}.isdisjoint(ref.key.split("/"))  # MinIO calls such a key invalid.
        with suppress_denial(NotFound, *[Unsupported] * has_dot_segment):
            self._store.head(ref)
            return True
        return False

    def _stored(self, location: str, ref: ObjectRef) -> Document | None:
        if not ref.key or ref.key.endswith("/"):
            raise ManifestError(f"{printable(location)} is a folder. Name the manifest file itself.")
        with suppress_denial(NotFound):
            # A GET of one byte, because a mount made from an index promises to send no HEAD.
            version = self._store.get(ref, 0, 1)[0]
            identity, opener = (
                f"{version.size}:{version.etag}",
                partial(open_object, self._cache, ref, version),
            )
            return Document(location, identity, version.mtime, opener, File(ref, version))
        return None


def _local(path: str) -> Document | None:
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise ManifestError(f"{printable(path)} is not a regular file. Name a manifest file.")
        return Document(path, content_digest(path), int(status.st_mtime), lambda: open(path, "rb"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ManifestError(f"Cannot read the manifest {printable(path)}: {error.strerror}.") from None
