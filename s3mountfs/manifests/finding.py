"""Which manifests a mount uses."""

from contextlib import suppress

from s3mountfs.errors import ConfigError, ManifestError
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.formats import braces, imaginaire, index
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.parsing import Manifest
from s3mountfs.manifests.paths import PathMapper
from s3mountfs.manifests.rows.context import Context
from s3mountfs.model import ObjectRef, Source

_HUGGING_FACE = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def find_manifests(
    options: ManifestOptions, source: Source, locator: FileLocator, *, can_list: bool
) -> list[Manifest]:
    if options.off:
        return []
    if options.explicit:
        return _named(options, locator)
    if document := _found_at_root(options, source, locator, can_list):
        return [document]
    if options.fields or options.label:
        raise ConfigError(
            f"There is no metadata.* in {source} to take fields from. Name one with --manifest."
        )
    return []


def _named(options: ManifestOptions, locator: FileLocator) -> list[Manifest]:
    locations = dict.fromkeys(options.locations)
    manifests: list[Manifest] = [each if braces.is_pattern(each) else locator.get(each) for each in locations]
    # People name both of imaginaire's files, though the one is found beside the other.
    documents = [each for each in manifests if isinstance(each, Document)]
    implied = {each.beside(imaginaire.EXTENSIONS) for each in documents if each.name == imaginaire.NAMES}
    return [each for each in manifests if isinstance(each, str) or each.location not in implied]


def _found_at_root(
    options: ManifestOptions, source: Source, locator: FileLocator, can_list: bool
) -> Document | None:
    def present(*names: str) -> list[str]:
        refs = [ObjectRef(source.bucket, source.prefix + name) for name in names]
        return [f"{source.scheme}://{bucket}/{key}" for bucket, key in locator.existing(refs)]

    if options.fields or options.label:
        return next(map(locator.get, present(*_HUGGING_FACE)), None)
    is_wanted = not can_list or bool(options.layout or options.format)
    # Nothing in a bucket lies outside its root.
    if (
        (is_wanted or source.prefix)
        and (found := present(imaginaire.NAMES))
        and present(imaginaire.EXTENSIONS)
    ):
        document = locator.get(found[0])
        if is_wanted:
            with document.locating_errors():
                if not document.head.startswith("["):  # Other projects use the name for a plain list.
                    return document
        else:
            with suppress(ManifestError), document.locating_errors():
                if imaginaire.lies_elsewhere(document, Context(options, PathMapper(source), locator)):
                    return document
    return None if can_list else next(map(locator.get, present(index.DEFAULT_NAME, *_HUGGING_FACE)), None)
