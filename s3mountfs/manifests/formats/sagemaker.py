"""SageMaker's ManifestFile: a JSON array of a prefix, and then what to append to it."""

import re

from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.documents.json_stream import array_items
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.paths import Named, parse_uri
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.names import NameResolver, NameRule


def recognise(document: Document, options: ManifestOptions) -> bool:
    return bool(re.match(r'\[\s*\{\s*"prefix"\s*:\s*"(\\.|[^"\\])*+"\s*\}', document.head, re.IGNORECASE))


def read(document: Document, context: Context) -> Rows:
    def uri(named: Named) -> str:
        return context.uri(context.mapper.ref_of(named))

    first = (uri(named) for row in _rows(document, context) for named in row)
    names = NameResolver(document, context, first, NameRule())
    for row in _rows(document, context):
        for named in row if names.lead_nowhere else ():
            names.resolve(uri(named))
        yield row
    names.refuse_if_none_exists("Check the prefix, and its last slash: names are appended to it as text.")


def _rows(document: Document, context: Context) -> Rows:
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
            yield (named,) if named else ()
        else:
            raise ParseError(f"expected a name, and found {quoted(item)}.")
