"""Write manifests and their objects, and parse them against a bucket that is a dict."""

import io
import json

import pyarrow
import pyarrow.parquet

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.locator import FileLocator
from s3mountfs.manifests.finding import find_manifests
from s3mountfs.manifests.loading import load_catalog
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.parsing import ParseJob
from s3mountfs.model import File, Source, Version, join

SOURCE = Source("s3", "bucket", "d/")


class MemoryLocator(FileLocator):
    """The bucket, as a dict."""

    def __init__(self, objects):
        self.objects = {
            key: data.encode() if isinstance(data, str) else data for key, data in objects.items()
        }

    def existing(self, refs):
        return [ref for ref in refs if ref.key in self.objects]

    def _stored(self, location, ref):
        if (data := self.objects.get(ref.key)) is None:
            return None
        return Document(
            location, str(hash(data)), 0, lambda: io.BytesIO(data), File(ref, Version(len(data), "e", 0))
        )


class Parsed:
    """The first of `objects` is the manifest, unless `locations` says otherwise."""

    def __init__(self, objects, state_dir=None, source=SOURCE, has_store=False, **given):
        options = ManifestOptions(**{"locations": (f"s3://bucket/{next(iter(objects), '')}",), **given})
        locator = MemoryLocator(objects)
        locator.has_store = has_store
        job = ParseJob(
            find_manifests(options, source, locator, can_list=True), options, source, locator, "/mnt"
        )
        self.catalog, self.summary = load_catalog(job, "endpoint", state_dir)
        self.remarks = " ".join(self.summary.remarks)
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
    return Parsed({"d/m": content} | {f"d/{name}": "" for name in names}, has_store=True, **given)


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def put_named(s3, prefix, names):
    """Objects whose content is their name, as the tree that a mount should show."""
    return {name: s3.put(prefix + name, name) for name in names}
