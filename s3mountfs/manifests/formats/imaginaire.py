"""NVIDIA imaginaire's all_filenames.json, with the metadata.json that gives each data type its extension.

The files don't say where the objects are. Each layout that imaginaire's tools can lead to is a
`Layout`, and a few probes pick one.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import Event, events, load_object
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import Named, check_length, is_inside, why_unshowable
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import may_name_files
from s3mountfs.manifests.rows.names import spread
from s3mountfs.model import ObjectRef, new_tuple

NAMES = "all_filenames.json"
EXTENSIONS = "metadata.json"
_ALIAS = re.compile(r"___...___\Z")
_PROBED_SAMPLES = 4
_MOST_TYPES = 256


class Sample(NamedTuple):
    types: Sequence[str]
    sequence: str
    stem: str


class Layout(NamedTuple):
    name: str
    root: ObjectRef
    has_base: bool = False
    """A sequence's first part is a base folder, which comes before the type."""
    root_is_base: bool = False
    """The base folder was renamed to the root."""
    literal_dot: bool = False
    """The keys of the sequence "." were uploaded with that dot in them, as imaginaire asks for them."""

    def folder(self, data_type: str, sequence: str, *, literal: bool = False) -> str:
        """From the root to the files of one type and sequence."""
        base, *rest = parts = sequence.split("/")
        if self.has_base:
            parts = [data_type, *rest] if self.root_is_base else [base, data_type, *rest]
        else:
            parts = [data_type, *parts]
        return "".join(f"{part}/" for part in parts if part and (literal or part != "."))

    def ref(self, sample: Sample, data_type: str, extension: str) -> ObjectRef:
        folder = self.folder(data_type, sample.sequence, literal=self.literal_dot)
        return ObjectRef(self.root.bucket, f"{self.root.key}{folder}{sample.stem}.{extension}")

    def pattern(self, context: Context) -> str:
        base = "<base>/" if self.has_base and not self.root_is_base else ""
        return f"{context.uri(self.root)}{base}<type>/<sequence>/<stem>.<ext>"


def recognise(document: Document, options: ManifestOptions) -> bool:
    head = document.head
    shape = re.match(r'\{\s*"((?:\\.|[^"\\])*+)"\s*:\s*(\{\s*"(\\.|[^"\\])*+"\s*:\s*)?\[\s*["\]]', head)
    if document.name == NAMES:
        return True
    is_rows = re.search(r"\}[ \t]*+[\r\n]\s*+\{", head) or document.name.lower().endswith(".jsonl")
    has_keys = bool(options.fields) and len(options.locations) == 1
    is_other = has_keys or re.search(r'"\s*:\s*\[\s*\{', head)
    return shape is not None and not is_rows and not is_other and not may_name_files(shape[1], options.fields)


def read(document: Document, context: Context) -> Rows:
    extensions = _extensions(document, context)
    if databases := _databases(document, context, extensions):
        context.notes.append("It describes the records of LMDB databases, so the real objects are shown.")
        yield [named for ref in databases if (named := context.mapper.of_key(*ref))]
        return
    layout = _choose_layout(document, context, extensions)
    root = context.mapper.root
    cure = "It may be out of date, or need another --manifest-layout. --manifest off shows the live bucket."
    drawn = context.new_sample(document, cure)
    has_tried_dot = False
    group, folders = None, []
    for sample in _samples(document, extensions):
        if not sample.stem:  # imaginaire makes these from the blank lines of an --input_list.
            context.tally("Rows that name no file", document)
            continue
        if sample[:2] != group:
            group = sample[:2]
            if not has_tried_dot and "." in sample.sequence.split("/"):
                has_tried_dot = True
                layout = _first_found([layout], [sample], extensions, context) or layout
            folders = [_place(layout, kind, sample.sequence, root) for kind in sample.types]
        row = []
        for data_type, (path, stored) in zip(sample.types, folders, strict=True):
            name = f"{sample.stem}.{extensions[data_type]}"
            check_length(path + name)
            if reason := why_unshowable(path + name):
                raise ParseError(f"{quoted(path + name)} {reason}.")
            ref = stored and ObjectRef(stored.bucket, stored.key + name)
            row.append(named := new_tuple(Named, (path + name, ref, None, False)))
            drawn.see(named, named.path)
        yield row


def lies_elsewhere(document: Document, context: Context) -> bool:
    """Whether its first objects are found, and not below the source."""
    extensions = _extensions(document, context)
    layout = _choose_layout(document, context, extensions)
    sample = next(_samples(document, extensions), None)
    refs = _probes(layout, [sample] if sample else [], extensions)
    return not all(is_inside(context.mapper.source, ref) for ref in refs)


def _place(layout: Layout, data_type: str, sequence: str, source: ObjectRef) -> tuple[str, ObjectRef | None]:
    """The folder in the mount, and the one in the store unless that follows from it."""
    bucket, root = layout.root
    folder = layout.folder(data_type, sequence)
    is_below = bucket == source.bucket and (root + folder).startswith(source.key)
    path = (root + folder)[len(source.key) :] if is_below else folder
    stored = ObjectRef(bucket, root + layout.folder(data_type, sequence, literal=layout.literal_dot))
    return path, None if stored == (source.bucket, source.key + path) else stored


def _extensions(document: Document, context: Context) -> dict[str, str]:
    location = document.beside(EXTENSIONS)
    metadata = context.locator.find(location) or context.locator.find(f"{location}.gz")
    if metadata is None:
        raise ParseError(f"this looks like imaginaire's {NAMES}, which needs a {EXTENSIONS} beside it.")
    context.consulted.append(metadata)
    with metadata.locating_errors():
        fields = load_object(metadata).items()
        extensions = {kind: value.lstrip(".") for kind, value in fields if isinstance(value, str)}
        if not 0 < len(extensions) <= _MOST_TYPES:
            raise ParseError(f'expected 1 to {_MOST_TYPES} types with extensions, as in {{"images": "jpg"}}.')
        for kind, extension in extensions.items():
            if "/" in extension or why_unshowable(f"{kind}/x.{extension}"):
                raise ParseError(f"{quoted(kind)}: {quoted(extension)} is not a folder's name and extension.")
    return extensions


def _samples(document: Document, extensions: dict[str, str]) -> Iterator[Sample]:
    """Paired data maps sequences to stems. Unpaired data has a level of types above that."""
    stream = events(document)
    if next(stream)[0] != "start_map":
        raise ParseError("expected an object that maps sequences to lists of stems.")
    types = all_types = tuple(extensions)
    name, depth = "", 1
    for kind, value in stream:
        if kind == "map_key":
            name = value
        elif kind == "start_array":
            sequence = _ALIAS.sub("", name.replace("\\", "/"))
            yield from (Sample(types, sequence, stem) for stem in _stems(stream))
        elif kind == "start_map" and depth == 1:
            if name not in extensions:
                raise ParseError(f"{EXTENSIONS} gives no extension for the data type {quoted(name)}.")
            types, depth = (name,), 2
        elif kind == "end_map":
            types, depth = all_types, depth - 1
        else:
            raise ParseError(f"expected a list of stems for the sequence {quoted(name)}.")


def _stems(stream: Iterator[Event]) -> Iterator[str]:
    for kind, value in stream:
        if kind == "end_array":
            return
        if kind != "string":
            raise ParseError("expected a file's stem, in quotes.")
        yield value


def _databases(document: Document, context: Context, extensions: dict[str, str]) -> list[ObjectRef]:
    """The files of the LMDB databases beside the manifest, if that is the layout."""
    if context.options.layout not in (None, "lmdb"):
        return []
    bucket, folder = context.folder_of(document)
    data = [ObjectRef(bucket, f"{folder}{kind}/data.mdb") for kind in extensions]
    found = data if context.options.layout else context.found(data)
    locks = [ObjectRef(bucket, key.removesuffix("data.mdb") + "lock.mdb") for _, key in found]
    return found + context.found(locks)


def _choose_layout(document: Document, context: Context, extensions: dict[str, str]) -> Layout:
    folder, wanted = context.folder_of(document), context.options.layout
    layouts = [layout for layout in _layouts(folder, context.mapper.root) if wanted in (None, layout.name)]
    first = [sample for sample in islice(_samples(document, extensions), 2000) if sample.stem]
    samples = spread(first, _PROBED_SAMPLES)
    document.line = 0
    chosen = _first_found(layouts, samples, extensions, context) if len(layouts) > 1 else None
    if samples and not (chosen or wanted):
        refs = (ref for each in layouts for ref in _probes(each, samples, extensions)[:1])
        keys = dict.fromkeys(quoted(context.uri(ref)) for ref in refs)
        raise ParseError(
            f"its first files are in none of the usual places, such as {', '.join(keys)}. "
            "Choose one with --manifest-layout, or show the live bucket with --manifest off."
        )
    chosen = chosen or layouts[0]
    context.notes.append(f"Layout {chosen.name}: {chosen.pattern(context)}. --manifest-layout overrides it.")
    return chosen._replace(literal_dot=False)


def _layouts(folder: ObjectRef, source: ObjectRef) -> list[Layout]:
    """Nearest to the manifest first, so that a copy of a dataset does not show the original's objects."""
    above = ObjectRef(folder.bucket, folder.key[: folder.key.rfind("/", 0, -1) + 1])
    near = list(dict.fromkeys([folder, source]))
    renamed = [Layout("base-folder", root, has_base=True, root_is_base=True) for root in near]
    return [
        *(Layout("folder", root) for root in near),
        *(Layout("base-folder", root, has_base=True) for root in dict.fromkeys([above, *near]) if root.key),
        *(layout for layout in renamed if layout.root.key),
        Layout("bucket-root", ObjectRef(folder.bucket, ""), has_base=True),
        *(layout for layout in renamed if not layout.root.key),
    ]


def _first_found(
    layouts: list[Layout], samples: Sequence[Sample], extensions: dict[str, str], context: Context
) -> Layout | None:
    tried = (layout._replace(literal_dot=literal) for literal in (False, True) for layout in layouts)
    return next((layout for layout in tried if context.found(_probes(layout, samples, extensions))), None)


def _probes(layout: Layout, samples: Sequence[Sample], extensions: dict[str, str]) -> list[ObjectRef]:
    refs = [layout.ref(sample, kind, extensions[kind]) for sample in samples for kind in sample.types[:4]]
    return [ref for ref in refs if ".." not in ref.key.split("/")]
