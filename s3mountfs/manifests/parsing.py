"""Reads a mount's manifests, and writes their catalog."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from s3mountfs.errors import ManifestError
from s3mountfs.manifests.catalog.blocks import BlockWriter
from s3mountfs.manifests.catalog.builder import Builder
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.formats import BY_NAME, WITH_FIELDS, braces, format_of
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import Named, PathMapper
from s3mountfs.manifests.rows.context import Context
from s3mountfs.manifests.rows.fields import NoFileField, given_keys
from s3mountfs.manifests.rows.labels import DistinctNames
from s3mountfs.model import Source

REVISION = 2
"""Of the readers. Raise it whenever a manifest would be read differently."""

Manifest = Document | str
"""A file, or a brace pattern."""


class NotAManifest(Exception):
    """A file that was found by its name alone, and that names no files."""


@dataclass
class Summary:
    """What a catalog was made from, and what the user should hear about it."""

    formats: list[str]
    remarks: list[str]
    consulted: list[tuple[str, str]]
    """The location and identity of each further file that shaped the catalog."""
    missing: Sequence[tuple[str, str]]
    """The bucket and key of each object whose absence shaped it."""
    prefers_live: bool


@dataclass(frozen=True)
class ParseJob:
    manifests: Sequence[Manifest]
    options: ManifestOptions
    source: Source
    locator: FileLocator
    mountpoint: str

    def write_catalog(self, path: Path) -> None:
        with closing(BlockWriter(path)) as blocks, closing(Builder(blocks, self.source)) as builder:
            context = Context(
                self.options, PathMapper(self.source), self.locator, self.mountpoint, builder.write_copy
            )
            if self.options.label:
                formats = self._add_labelled(context, builder)
            else:
                formats = [
                    self._add(manifest, context, builder, builder.add_row) for manifest in self.manifests
                ]
            for document in context.consulted:
                _show(document, context, builder)
            contents = builder.finish()
            remarks = context.remarks()
            if builder.hidden:
                example = quoted(builder.last_hidden)
                remarks.append(
                    f"Names that show as folders, not files: {builder.hidden:,} (one is {example})."
                )
            if not contents.files:
                raise ManifestError(" ".join([f"{self.names()}: no file is named.", *remarks]))
            if unused := [key for key in given_keys(self.options) if key not in context.used_keys]:
                raise ManifestError(
                    f"{self.names()}: no row has a field {quoted(unused[0])}. Check its spelling."
                )
            consulted = [(document.location, document.identity) for document in context.consulted]
            summary = Summary(formats, remarks, consulted, context.missing, context.prefers_live)
            blocks.finish(
                {
                    "contents": vars(contents),
                    "summary": dataclasses.asdict(summary),
                    "revision": REVISION,
                    "escapes_names": True,
                    "names_members": self.locator.has_found_members,
                    "is_pinned": context.pinned_manifests == len(self.manifests),
                }
            )

    def names(self) -> str:
        return ", ".join(map(location_of, self.manifests))

    def _add_labelled(self, context: Context, builder: Builder) -> list[str]:
        with closing(DistinctNames(context.mapper)) as distinct:
            formats = [self._add(manifest, context, builder, distinct.add_row) for manifest in self.manifests]
            renamed, example = 0, ""
            for named, is_renamed in distinct.files():
                builder.add_row((named,))
                if is_renamed:
                    renamed, example = renamed + 1, named.path
        if renamed:
            context.notes.append(
                f"Files renamed, as they share a label and a name: {renamed:,} (one is {quoted(example)})."
            )
        return formats

    def _add(
        self,
        manifest: Manifest,
        context: Context,
        builder: Builder,
        add_row: Callable[[Sequence[Named]], None],
    ) -> str:
        if isinstance(manifest, str):
            if self.options.label:
                raise ManifestError(
                    f"The pattern {quoted(manifest)} has no labels. Leave out --manifest-label."
                )
            for row in braces.read(manifest, context):
                add_row(row)
            return "brace pattern"
        with manifest.locating_errors():
            name = format_of(manifest, self.options)
            if self.options.label and name not in WITH_FIELDS:
                raise ParseError(
                    f"--manifest-label needs fields or columns, and this is read as {quoted(name)}. "
                    "Give --manifest-key too."
                )
            _show(manifest, context, builder, pinned=name == "index")
            try:
                for row in BY_NAME[name].read(manifest, context):
                    add_row(row)
            except NoFileField:
                if self.options.explicit or given_keys(self.options) or self.options.label:
                    raise
                raise NotAManifest from None
        return name


def location_of(manifest: Manifest) -> str:
    return manifest if isinstance(manifest, str) else manifest.location


def _show(document: Document, context: Context, builder: Builder, *, pinned: bool = False) -> None:
    # Among labels, the manifest's own folder would pass for a class.
    if document.stored and context.shows(document) and not context.options.label:
        ref, version, _ = document.stored
        for named in context.listed(document, ref.bucket, ref.key, version if pinned else None):
            builder.add_extra(named)
