"""The rows of a local manifest, for commands that take a list of files."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from os import PathLike, fspath

from s3mountfs.manifests.checking import check
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.formats import READERS, format_of
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import Named, PathMapper, is_url, object_path, parse_uri, url_path
from s3mountfs.manifests.rows.context import Context
from s3mountfs.manifests.rows.sample import names_to_check
from s3mountfs.model import ObjectRef, Source, Version, is_hadoop_marker


class _AsWritten(PathMapper):
    """Makes each `Named.path` a URI or a path on this machine, which may be absolute or lead upwards."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.root = ObjectRef("", "")

    def of_folder(self, folder: str, base: ObjectRef) -> ObjectRef:
        return (
            super().of_folder(folder, base) if "://" in folder else ObjectRef("", posixpath.join(folder, ""))
        )

    def of_name(self, name: str, base: ObjectRef) -> Named | None:
        if "\0" in name:
            raise ParseError(f"{quoted(name)} holds a NUL.")
        if is_url(name):
            return self.of_url(name)
        if ref := parse_uri(name):
            return self.of_key(*ref)
        return self.of_key(base.bucket, posixpath.normpath(posixpath.join(base.key, name.replace("\\", "/"))))

    def of_listed_key(self, bucket: str, key: str, version: Version | None, size: int | None) -> Named | None:
        return None if is_hadoop_marker(key, size or 0) else self.of_key(bucket, key)

    def of_key(self, bucket: str, key: str, *, checked: bool = False) -> Named | None:
        if key == "." or key.endswith("/"):
            return None
        return Named(f"s3://{bucket}/{key}" if bucket else key)

    def of_url(self, url: str) -> Named:
        return Named(url)


class _LocalLocator(FileLocator):
    def __init__(self, exists: Callable[[str], bool]) -> None:
        super().__init__()
        self._exists = exists

    def existing(self, refs: Sequence[ObjectRef]) -> list[ObjectRef]:
        return [ref for ref in refs if not is_url(ref.key) and self._exists(ref.key)]


def rows_of_local_file(
    path: str | PathLike[str],
    options: ManifestOptions,
    source: Source | None = None,
    exists: Callable[[str], bool] = lambda name: False,
) -> Iterator[list[str]]:
    """For each row, in order, the paths, s3:// URIs and URLs that it holds. Raises ManifestError.

    `source` gives a bucket to the keys of `aws s3 ls`, and drops the keys of listings that lie outside it.
    `exists` is asked about a few paths and URIs, to tell names from headers and columns.
    """
    locator = _LocalLocator(exists)
    # There is no store to probe, and whoever fetches the files reports each that is missing.
    options = replace(options, layout=options.layout or "folder", allow_missing=True)
    context = Context(options, _AsWritten(source or Source("s3", "", "")), locator)
    document = locator.get(fspath(path))
    with document.locating_errors():
        for row in READERS[kind := format_of(document, options)](document, context):
            yield [named.path for named in row]
    check(context, [kind], *names_to_check(context.samples), is_folder=lambda path: False)


def path_in_mount(source: Source, uri: str) -> str | None:
    """Where the mount of `source` shows an object's URI or a URL. None for text that is neither."""
    if is_url(uri):
        return url_path(uri)
    return object_path(source, ref) if uri.startswith("s3://") and (ref := parse_uri(uri)) else None
