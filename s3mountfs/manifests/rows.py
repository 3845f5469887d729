"""The rows of a local manifest, for commands that take a list of files."""

import posixpath
from collections.abc import Iterator
from os import PathLike, fspath

from s3mountfs.manifests.context import Context
from s3mountfs.manifests.formats import BY_NAME, format_of
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.places import Named, Places, is_url, object_path, parse_uri, url_path
from s3mountfs.manifests.shelf import Shelf
from s3mountfs.model import ObjectRef, Source


class _AsWritten(Places):
    """Belongs to no mount, so it keeps the paths that a mount would refuse for leading out of it."""

    def __init__(self) -> None:
        super().__init__(Source("s3", "", ""))

    def of_name(self, name: str, base: ObjectRef) -> Named | None:
        if is_url(name):
            return self.of_url(name)
        if name.startswith("/") or (base == self.root and name.startswith("../")):
            return Named(posixpath.normpath(name))
        return super().of_name(name, base)


def rows_of_local_file(path: str | PathLike[str], options: ManifestOptions) -> Iterator[list[str]]:
    """For each row, in order, the paths, s3:// URIs and URLs that it holds. Raises ManifestError."""
    shelf = Shelf()
    document = shelf.get(fspath(path))
    with document.blamed():
        for row in BY_NAME[format_of(document, options)].read(
            document, Context(options, _AsWritten(), shelf)
        ):
            yield [_as_text(named) for named in row]


def path_in_mount(source: Source, uri: str) -> str | None:
    """Where the mount of `source` shows an object's URI or a URL. None for text that is neither."""
    if is_url(uri):
        return url_path(uri)
    scheme = uri.partition("://")[0]
    return object_path(source, ref) if scheme in ("s3", "gs") and (ref := parse_uri(uri)) else None


def _as_text(named: Named) -> str:
    if named.ref is None:
        return named.path
    return str(named.ref) if named.ref.bucket else named.ref.key
