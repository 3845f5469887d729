"""Parquet rows. Needs pyarrow."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from s3mountfs.files import scratch_folder
from s3mountfs.manifests.documents.document import Document
from s3mountfs.manifests.errors import ParseError, quoted
from s3mountfs.manifests.options import ManifestOptions
from s3mountfs.manifests.rows.context import Context, Rows
from s3mountfs.manifests.rows.fields import Record, may_name_files, plain, read_records
from s3mountfs.model import MIB


def recognise(document: Document, options: ManifestOptions) -> bool:
    # A list of names may begin with "PAR1" too, but in Parquet the next byte is not text.
    return document.magic.startswith(b"PAR1") and not document.magic[4:5].decode("latin-1").isprintable()


def read(document: Document, context: Context) -> Rows:
    def choose(leaves: list[str]) -> list[str] | None:
        """Other columns may be whole images. All are read for a rewritten copy, or to say what there is."""
        options = context.options
        chosen = [leaf for leaf in leaves if any(may_name_files(part, options) for part in leaf.split("."))]
        label = plain(options.label or "").split(".")[0]
        labels = [leaf for leaf in leaves if plain(leaf).split(".")[0] == label and leaf not in chosen]
        return chosen + labels if chosen and not options.url_keys else None

    return read_records(document, context, lambda: records(document, choose))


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
