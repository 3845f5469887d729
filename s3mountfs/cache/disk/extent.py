"""The records that one write adds to one segment, and where each of them lies.

Records are packed end to end, so small chunks waste nothing. An extent that is large enough for direct I/O
is padded to whole pages, and so shares no page with a neighbour that another process may be writing.
Within it, a large chunk that starts on a page in memory does so in the file too, which saves a copy.
"""

from typing import NamedTuple

from s3mountfs.cache.disk import direct
from s3mountfs.cache.disk.files import PAGE, OpenFile, whole_pages
from s3mountfs.cache.disk.records import Identity, checksums, table_size
from s3mountfs.cache.disk.segments import Segment
from s3mountfs.model import Bytes


class Record(NamedTuple):
    identity: Identity
    data: Bytes
    position: int
    """From the start of the extent."""


class Extent:
    def __init__(self, segment: Segment, file: OpenFile, file_size: int) -> None:
        """`file` is the segment's, locked for this writer."""
        self.segment = segment
        self.file = file
        self.file_size = file_size
        """The file's size before this extent was added."""
        self.records: list[Record] = []
        self.size = 0

    def add(self, identity: Identity, data: Bytes) -> None:
        table = table_size(len(data))
        if direct.can_write_in_place(data):
            self.size = whole_pages(self.size + table) - table
        self.records.append(Record(identity, data, self.size))
        self.size += table + len(data)

    @property
    def start(self) -> int:
        return whole_pages(self.file_size) if self.size >= direct.SMALLEST_WRITE else self.file_size

    @property
    def stop(self) -> int:
        return self.start + (whole_pages(self.size) if self.size >= direct.SMALLEST_WRITE else self.size)

    def pieces(self) -> list[Bytes]:
        """Every byte from start to stop. This is where checksums are worked out."""
        pieces: list[Bytes] = []
        end = 0
        for identity, data, position in self.records:
            table = checksums(data, identity.seed)
            pieces += bytes(position - end) + table, data
            end = position + len(table) + len(data)
        return [*pieces, bytes(self.stop - self.start - end)]


def most_disk_space(size: int) -> int:
    """What an extent may take of the disk, if its records come to `size` without the last one's padding."""
    return size + (3 * PAGE if size >= direct.SMALLEST_WRITE else PAGE)
