"""Parquet rows. Needs pyarrow."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain, islice

from s3mountfs.files import scratch_folder
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.keys import columns_of
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import Record, may_name_files, read_records
from s3mountfs.model import MIB


def read(document: Document, context: Context) -> Rows:
    options = context.options
    fields = [*options.fields, *filter(None, [options.label])]
    numbered: dict[str, list[str]] = {}

    def choose(leaves: list[str]) -> list[str] | None:
        """Other columns may be whole images. All are read for a rewritten copy."""
        columns = list(dict.fromkeys(leaf.partition(".")[0] for leaf in leaves))
        steps = (field.partition(".")[0] for field in fields)
        numbered.update({step: columns[span] for step in steps if (span := columns_of(step))})
        wanted = [*fields, *chain.from_iterable(numbered.values())]
        chosen = [leaf for leaf in leaves if any(may_name_files(part, wanted) for part in leaf.split("."))]
        return chosen if chosen and not options.url_keys else None

    def rows() -> Iterator[Record]:
        for record in records(document, choose):
            for step, names in numbered.items():
                record[step] = [record.get(name) for name in names]
            yield record

    return read_records(document, context, rows, examples=islice(records(document, lambda leaves: None), 1))


def records(document: Document, choose: Callable[[list[str]], list[str] | None]) -> Iterator[Record]:
    """`choose` picks among the dotted paths of the columns. None reads them all."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise ParseError("reading Parquet needs pyarrow. Run: pip install 's3mountfs[parquet]'") from None
    document.unit = "row"
    with ExitStack() as stack:
        binary = stack.enter_context(document.open())
        if not binary.seekable():
            unpacked = stack.enter_context(tempfile.TemporaryFile(dir=scratch_folder()))
            shutil.copyfileobj(binary, unpacked)
            binary = unpacked
        try:
            table = pyarrow.parquet.ParquetFile(binary, buffer_size=MIB, pre_buffer=False)
            columns = choose([table.schema.column(number).path for number in range(len(table.schema))])
            for batch in table.iter_batches(batch_size=1024, columns=columns, use_threads=False):
                for record in batch.to_pylist():
                    document.line += 1
                    yield record
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise ParseError(f"this is not a whole, valid Parquet file: {quoted(str(error))}") from None
