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
        raise ConfigError(f"There is no metadata.* in {source} to take fields from. Give --manifest.")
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
    # Where LIST shows the objects, a manifest could only hide some. None lies outside a bucket's root.
    is_wanted = not can_list or bool(options.layout or options.format)
    found = present(imaginaire.NAMES) if is_wanted or source.prefix else []
    if found and present(imaginaire.EXTENSIONS):
        document, context = locator.get(found[0]), Context(options, PathMapper(source), locator)
        with suppress(*[] if is_wanted else [ManifestError]), document.locating_errors():
            is_list = document.head.startswith("[")  # Other projects use the name for one.
            if not is_list and (is_wanted or imaginaire.lies_elsewhere(document, context)):
                return document
    return None if can_list else next(map(locator.get, present(index.DEFAULT_NAME, *_HUGGING_FACE)), None)
