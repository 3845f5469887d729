"""Reads a mount's manifests, and writes their catalog."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from s3mountfs.errors import ManifestError
from s3mountfs.manifests.catalog.builder import Builder
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.formats import READERS, WITH_FIELDS, braces, format_of, imaginaire, index
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import Named, PathMapper
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import NoFileField
from s3mountfs.manifests.rows.labels import LabelledFiles
from s3mountfs.manifests.rows.sample import names_to_check
from s3mountfs.model import Source

Manifest = Document | str
"""A file, or a brace pattern."""

_BY_FILE_NAME = {imaginaire.NAMES: ["imaginaire"], index.DEFAULT_NAME.removesuffix(".gz"): ["index"]}
_MOST_NAMED = 3


class NotAManifest(Exception):
    """A file that was found by its name alone, and that names no files."""


@dataclass(frozen=True)
class ParseJob:
    manifests: Sequence[Manifest]
    options: ManifestOptions
    source: Source
    locator: FileLocator
    mountpoint: str
    beside: Sequence[tuple[str, int]] = ()
    """The key and size of each other object that is to show."""

    def new_context(self) -> Context:
        return Context(self.options, PathMapper(self.source), self.locator, self.mountpoint)

    def write_catalog(self, path: Path) -> None:
        context = self.new_context()
        with closing(Builder(path, self.source, context.note_folder)) as builder:
            context.write_copy = builder.write_copy
            formats = [self._format(manifest) for manifest in self.manifests]
            rows = self._labelled(formats, context) if self.options.label else self._rows(formats, context)
            for row in rows:
                builder.add_row(row)
            documents = [each for each in self.manifests if isinstance(each, Document)] + context.consulted
            for named in self._extras(documents, set(formats) == {"index"}, context):
                builder.add_extra(named)
            contents = builder.sort(partial(context.tally, "Names that show as folders, not files"))
            remarks = context.remarks()
            if not contents.files:
                raise ManifestError(" ".join([f"{self.names()}: no file is named.", *remarks]))
            if unused := [key.text for key in self.options.selection if key.text not in context.used_keys]:
                raise ManifestError(f"{self.names()}: no row has a field {quoted(unused[0])}.")
            builder.finish(
                formats=formats,
                remarks=remarks,
                answers=list(context.answers.items()),
                names=names_to_check(context.samples),
                inputs=[(document.location, document.identity) for document in documents],
                is_pinned=context.pinned_manifests == len(self.manifests),
            )

    def names(self, formats: Sequence[str] = ()) -> str:
        names = [each if isinstance(each, str) else each.location for each in self.manifests]
        names = [f"{name} ({kind})" for name, kind in zip(names, formats, strict=False)] or names
        if len(names) > _MOST_NAMED + 1:
            names[_MOST_NAMED:] = [f"and {len(names) - _MOST_NAMED} more"]
        return ", ".join(names)

    def _format(self, manifest: Manifest) -> str:
        options = self.options
        if isinstance(manifest, str):
            name = "brace pattern"
        else:
            with manifest.locating_errors():
                name = format_of(manifest, options)
            if not options.explicit and name not in _BY_FILE_NAME.get(manifest.name, [*WITH_FIELDS, "list"]):
                raise NotAManifest
        if options.label and name not in WITH_FIELDS:
            raise ManifestError(
                f"{self.names()}: --manifest-label needs fields or columns, and a manifest is read as "
                f"{quoted(name)}. If it has columns, give --manifest-key too."
            )
        return name

    def _rows(self, formats: list[str], context: Context) -> Rows:
        for manifest, name in zip(self.manifests, formats, strict=True):
            if isinstance(manifest, str):
                yield from braces.read(manifest, context)
                continue
            with manifest.locating_errors():
                try:
                    rows = READERS[name](manifest, context)
                    is_trusted = self.options.explicit or name == "imaginaire"
                    yield from rows if is_trusted else self._confined(rows, context)
                except NoFileField:
                    if self.options.explicit or self.options.fields or self.options.label:
                        raise
                    raise NotAManifest from None

    def _confined(self, rows: Rows, context: Context) -> Rows:
        """Whoever can write below the source must not choose what else the mount's credentials read."""
        folders = ["", *(key.folder or "" for key in self.options.selection)]
        allowed = [context.mapper.of_folder(folder, context.mapper.root) for folder in folders]
        for row in rows:
            for ref in (named.ref for named in row if named.ref and named.ref.bucket):
                if not any(ref.bucket == bucket and ref.key.startswith(key) for bucket, key in allowed):
                    raise ParseError(
                        f"{quoted(context.uri(ref))} lies outside the source. "
                        "If you trust this manifest, name it with --manifest."
                    )
            yield row

    def _labelled(self, formats: list[str], context: Context) -> Rows:
        if self.options.url_keys:  # The rewritten copy needs the final paths as the rows go by.
            trial = self.new_context()
            with closing(LabelledFiles(trial, self._rows(formats, trial))) as labelled:
                context.label_width = labelled.width()
        with closing(LabelledFiles(context, self._rows(formats, context))) as labelled:
            yield from ((named,) for named in labelled.files())

    def _extras(self, documents: list[Document], is_pinned: bool, context: Context) -> Iterator[Named]:
        # Among labels, the manifest's own folder would pass for a class.
        for document in () if self.options.label else filter(context.shows, documents):
            if stored := document.stored:
                version = stored.version if is_pinned else None
                yield from context.listed(document, *stored.ref, version)
        for key, size in self.beside:
            yield from context.listed(documents[0], self.source.bucket, key, size=size)
