"""SageMaker's ManifestFile: a JSON array of a prefix, and then what to append to it."""

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import array_items
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.paths import parse_uri
from s3mountfs.manifests.rows.context import Context, Rows


def read(document: Document, context: Context) -> Rows:
    cure = "Check the prefix, and its last slash: names are appended to it as text."
    sample = context.new_sample(document, cure)
    prefix = None
    for item in array_items(document):
        if isinstance(item, dict) and [name.lower() for name in item] == ["prefix"]:
            (text,) = item.values()
            if not isinstance(text, str) or not (prefix := parse_uri(text)):
                raise ParseError(f"the prefix {quoted(text)} is not an s3:// URI.")
        elif prefix is None:
            raise ParseError('the array must begin with {"prefix": "s3://BUCKET/PREFIX"}.')
        elif isinstance(item, str):
            # SageMaker adds no slash, so the prefix may end in the middle of a name.
            folder, slash, stem = prefix.key.rpartition("/")
            name = stem + item
            named = context.mapper.of_name(name, prefix._replace(key=folder + slash))
            yield sample.see_row((named,) if named else ())
        else:
            raise ParseError(f"expected a name, and found {quoted(item)}.")
