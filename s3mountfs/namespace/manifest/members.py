"""The objects of a manifest that are no objects, but members of the source's archives."""

from s3mountfs.errors import ArchiveError, NotFound
from s3mountfs.model import DEMAND, Fact, File, ObjectRef, RequestContext, Source
from s3mountfs.namespace.archive.view import ArchiveNamespace
from s3mountfs.store.failures import suppress_denial


class ArchiveMembers:
    def __init__(self, source: Source, archives: ArchiveNamespace) -> None:
        """`archives` is a view of the live bucket."""
        self._source, self._archives = source, archives

    def leads_into_archive(self, ref: ObjectRef) -> bool:
        """Whether the key leads through an archive that is in use. Takes no request."""
        return self._archives.is_inside(self._path(ref))

    def find(self, ref: ObjectRef, context: RequestContext, *, to_read: bool = False) -> File | None:
        path = self._path(ref)
        with suppress_denial(NotFound):
            if "/" in path and isinstance(entry := self._archives.lookup(path, context, to_read), File):
                return entry
        return None

    def has(self, ref: ObjectRef) -> bool:
        try:
            return self.find(ref, DEMAND) is not None
        except ArchiveError:  # One broken archive must not keep the others from mounting.
            return False

    def peek(self, ref: ObjectRef) -> File | None:
        return self._archives.peek(self._path(ref))

    def last_seen(self, ref: ObjectRef) -> tuple[Fact, float] | None:
        return self._archives.last_seen(self._path(ref))

    def forget(self, ref: ObjectRef) -> None:
        self._archives.changed(self._path(ref))

    def _path(self, ref: ObjectRef) -> str:
        _, bucket, prefix = self._source
        return ref.key[len(prefix) :] if ref.bucket == bucket and ref.key.startswith(prefix) else ""
