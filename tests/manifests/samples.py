"""Write manifests and their objects, and parse them against a bucket that is a dict."""

import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.finding import find_manifests
from s3mountfs.manifests.formats import index
from s3mountfs.manifests.loading import load_catalog
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.parsing import ParseJob
from s3mountfs.model import File, Source, Version, join

NAMES = ["a/1.jpg", "a/grey  heron.jpg"]
SOURCE = Source("s3", "bucket", "d/")


class MemoryLocator(FileLocator):
    """The bucket, as a dict."""

    def __init__(self, objects):
        super().__init__()
        self.objects = {
            key: data.encode() if isinstance(data, str) else data for key, data in objects.items()
        }

    def existing(self, refs):
        return [ref for ref in refs if ref.key in self.objects]

    def listed(self, folder, count):
        return [(key, len(data)) for key, data in self.objects.items() if key.startswith(folder.key)][:count]

    def _stored(self, location, ref):
        if (data := self.objects.get(ref.key)) is None:
            return None
        return Document(
            location, str(hash(data)), 0, lambda: io.BytesIO(data), File(ref, Version(len(data), "e", 0))
        )


class Parsed:
    """The first of `objects` is the manifest, unless `locations` says otherwise. Names need not exist."""

    def __init__(self, objects, state_dir=None, source=SOURCE, **given):
        first = f"s3://bucket/{next(iter(objects), '')}"
        options = ManifestOptions(**{"locations": (first,), "allow_missing": True, **given})
        locator = MemoryLocator(objects)
        job = ParseJob(
            find_manifests(options, source, locator, can_list=True), options, source, locator, "/mnt"
        )
        self.catalog, self.formats, remarks = load_catalog(job, "endpoint", state_dir)
        self.remarks = " ".join(remarks)
        self.rows = self.catalog.paths_by_rank(0, 10**6)

    def walk(self, folder=""):
        listing = self.catalog.listing(folder)
        for name in listing.names:
            yield from self.walk(join(folder, name)) if name in listing.folders else [join(folder, name)]

    def keys(self):
        return {path: self.catalog.find(path).ref.key for path in self.rows}


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


def parsed_among(content, names, **given):
    """A manifest, in a bucket where just these names exist."""
    objects = {"d/m": content} | {f"d/{name}": "" for name in names}
    return Parsed(objects, **{"allow_missing": False, **given})


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def put_named(s3, prefix, names):
    """Objects whose content is their name, as the tree that a mount should show."""
    return {name: s3.put(prefix + name, name) for name in names}


def as_csv(names, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("label", "file_name"), *enumerate(names)])
    return text.getvalue()


def as_index(names):
    file = io.BytesIO()
    index.write(file, SOURCE, [(f"d/{name}", Version(1, "etag", 2)) for name in names])
    return gzip.decompress(file.getvalue()).decode()


WRITERS = {
    "list": lambda names: "\n".join(f"./{name}" for name in names),
    "json": lambda names: json.dumps(names, indent=1),
    "jsonl": lambda names: "\n".join(json.dumps({"file_name": name}, ensure_ascii=False) for name in names),
    "csv": as_csv,
    "aws-ls": lambda names: "".join(f"2025-06-01 12:00:00         12 d/{name}\n" for name in names),
    "sagemaker": lambda names: json.dumps([{"prefix": "s3://bucket/d/"}, *names]),
    "index": as_index,
}
