"""The marker and the records of one folder in the bucket."""

from contextlib import suppress

from s3mountfs.checkpoints.marker import MARKER_NAME, WITHDRAWN, Marker
from s3mountfs.checkpoints.records import (
    RECORDS,
    Part,
    Record,
    RecordName,
    decode_record,
    latest_names,
    record_names,
)
from s3mountfs.checkpoints.upload.protection import read_marker
from s3mountfs.checkpoints.upload.transfer import Listed, Uploader
from s3mountfs.model import join

Records = list[Record]
Names = list[RecordName]


class Destination:
    def __init__(self, uploader: Uploader, folder: str) -> None:
        self.uploader, self.folder = uploader, folder
        self.uri = uploader.uri(folder)

    def key(self, name: str) -> str:
        return join(self.folder, name)

    def list(self, most: float) -> Listed:
        return self.uploader.list(self.key(""), most)

    def marker(self) -> Marker | None:
        return read_marker(self.uploader, self.folder)

    def is_unreadable(self, name: str) -> bool:
        """Whether an object is there, and we may not read it."""
        key = self.key(name)
        return self.uploader.get(key) is None and "" in self.uploader.list(key, most=0).objects

    def withdraw_marker(self) -> None:
        if not self.uploader.delete(self.key(MARKER_NAME)):
            self.uploader.put(self.key(MARKER_NAME), WITHDRAWN)

    def write(self, record: Record) -> None:
        self.uploader.put(self.key(str(record.name)), record.encode())

    def record_names(self, part: Part | None = None) -> Names | None:
        """Those of one part, or all. None if we may not list."""
        start = f"{RECORDS}/{part.number}-of-{part.total}." if part else f"{RECORDS}/"
        listed = self.uploader.list(self.key(start))
        return record_names(start + name for name in listed.objects) if listed.whole else None

    def records(self, names: Names) -> Records:
        """The latest of each upload, but for those that have vanished or cannot be read."""
        return list(filter(None, self.uploader.each(self._read, latest_names(names)).values()))

    def _read(self, name: RecordName) -> Record | None:
        key = self.key(str(name))
        with suppress(ValueError):
            return decode_record(name, self.uploader.get(key) or b"", self.uploader.uri(key))
        return None
