"""Where a shared cache is."""

import posixpath
from typing import NamedTuple

from s3mountfs.errors import ConfigError
from s3mountfs.model import ObjectRef, Source
from s3mountfs.store.connection import Connection


class Location(NamedTuple):
    folder: Source
    connection: Connection

    def __str__(self) -> str:
        return str(self.folder)

    def ref(self, name: str) -> ObjectRef:
        return ObjectRef(self.folder.bucket, self.folder.prefix + name)

    def refuse_overlap(self, source: Source) -> None:
        """Whatever the endpoints are, since two addresses can lead to one store."""
        prefixes = self.folder.prefix, source.prefix
        if self.folder.bucket == source.bucket and (_nest(*prefixes) or _nest(*map(_resolved, prefixes))):
            raise ConfigError(
                f"The shared cache {self} overlaps the source {source}, which is never written to. "
                "Give it a bucket of another name, or a prefix outside the source."
            )


def _nest(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def _resolved(prefix: str) -> str:
    """Stores on a filesystem, MinIO among them, read `/a//b/` as `a/b/`, and some follow `..` too."""
    return posixpath.join(posixpath.normpath(f"/{prefix.lstrip('/')}"), "")
