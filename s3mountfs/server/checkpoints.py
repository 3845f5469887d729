"""Finds the checkpoints below a path of the mount, for callers that need no credentials of their own."""

from collections.abc import Iterator

from s3mountfs.checkpoints.listing import find, find_in_bucket, not_a_folder
from s3mountfs.checkpoints.survey import Found
from s3mountfs.config import Settings
from s3mountfs.errors import AccessDenied, ConfigError, NotFound
from s3mountfs.escaping import unescape
from s3mountfs.model import File, join
from s3mountfs.namespace.archive.view import ArchiveNamespace
from s3mountfs.namespace.base import Namespace
from s3mountfs.server.assembly import Parts


def find_checkpoints(settings: Settings, parts: Parts, path: str) -> list[Found]:
    """The bucket is asked, since a manifest hides what came after it. A mount of the past shows its own."""
    source, view = settings.source, parts.namespace
    if isinstance(view, ArchiveNamespace):
        if view.is_inside(path):
            raise ConfigError(
                "Checkpoints are not searched for inside an archive. Name a folder of the bucket."
            )
        view = view.inner

    def find_in_view() -> list[Found]:
        view.forget(path)
        return find(parts.store, lambda: dict(_files(view, path, "")))

    if settings.as_of:
        return find_in_view()
    key = "/".join(name if (part := unescape(name)) is None else part for name in path.split("/"))
    try:
        return find_in_bucket(parts.store, source.bucket, source.prefix + key if path else source.prefix[:-1])
    except AccessDenied:
        # Without LIST, the manifest is all that there is to go by. That it names nothing proves nothing.
        if parts.catalog is None or not (found := find_in_view()):
            raise
        return found


def _files(view: Namespace, top: str, name: str) -> Iterator[tuple[str, File]]:
    path = join(top, name) if name else top
    try:
        entry = view.lookup(path, to_read=True)
    except NotFound:
        return
    if not isinstance(entry, File):
        for child in view.list(path).names:
            yield from _files(view, top, join(name, child))
    elif name:
        yield name, entry
    else:
        raise not_a_folder(path)
