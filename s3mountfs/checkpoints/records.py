"""The records of uploads that have no marker yet, and which of them make one attempt. There is no I/O here.

An upload writes a record before its first file, and a part writes another after its last. Each has a key
of its own, so no write needs a condition. They are a stored format, which docs/formats.md describes.

Parts with an attempt's name belong together if the name is the same. Without one, nothing that a part knows
is sure to change with a restart: launchers repeat their ids, and torchrun's restart count differs between
nodes. So time has to prove it. Each part gives a span during which its attempt was alive, and as one attempt
ends before the next begins, only spans of the same attempt share an instant.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from s3mountfs.checkpoints.marker import (
    MARKER_NAME,
    Files,
    decode_files,
    decode_time,
    decoding,
    encode,
    encode_files,
)

RECORDS = ".s3mountfs-uploads"
REMOVAL = "removal"
"""The id of the record that names the files of a checkpoint while `keep` deletes them."""
MOST_PARTS = 100_000
_NAME = re.compile(rf"{re.escape(RECORDS)}/([0-9]{{1,6}})-of-([0-9]{{1,6}})\.(\w+)\.(begun|done)\.json")


class Part(NamedTuple):
    number: int
    total: int


WHOLE = Part(0, 1)


class RecordName(NamedTuple):
    part: Part
    id: str
    """The same for a repeated upload of the same local files."""
    is_done: bool

    def __str__(self) -> str:
        state = "done" if self.is_done else "begun"
        return f"{RECORDS}/{self.part.number}-of-{self.part.total}.{self.id}.{state}.json"


@dataclass(frozen=True)
class Record:
    """The numbers are seconds since 1970, by the store's clock."""

    name: RecordName
    files: Files
    saved: datetime
    called: float
    """When the program asked for the upload."""
    since: float
    until: float
    """From `since` to `until`, the attempt was alive."""
    after: float = 0.0
    """The `until` of the last other upload of this part. What was called before that belongs with it."""
    attempt: str | None = None
    replaces: Files = field(default_factory=dict)
    """The files of the complete checkpoint that has to give way."""

    def encode(self) -> bytes:
        return encode(
            attempt=self.attempt,
            saved=self.saved.isoformat(),
            called=self.called,
            since=self.since,
            until=self.until,
            after=self.after,
            files=encode_files(self.files),
            replaces=encode_files(self.replaces),
        )


def decode_record(name: RecordName, content: bytes, where: str) -> Record:
    """ValueError for a damaged one."""
    with decoding(content, where) as document:
        called, since, until, after = (float(document[key]) for key in ("called", "since", "until", "after"))
        attempt = None if document["attempt"] is None else str(document["attempt"])
        files, replaces = decode_files(document["files"]), decode_files(document["replaces"])
        saved = decode_time(document["saved"])
        return Record(name, files, saved, called, since, until, after, attempt, replaces)


def record_names(names: Iterable[str]) -> list[RecordName]:
    """Those among the paths below a folder."""
    matches = filter(None, map(_NAME.fullmatch, names))
    found = (RecordName(Part(int(m[1]), int(m[2])), m[3], m[4] == "done") for m in matches)
    return [name for name in found if name.part.number < name.part.total <= MOST_PARTS]


def latest_names(names: Iterable[RecordName]) -> list[RecordName]:
    """One for each upload."""
    return list({(name.part, name.id): name for name in sorted(names)}.values())


def is_bookkeeping(path: str) -> bool:
    *folders, name = path.split("/")
    return name == MARKER_NAME or RECORDS in folders


class Attempt(NamedTuple):
    name: str | None
    total: int
    done: list[Record]
    """In the order of the parts."""
    unproven: list[Record]
    """Parts that are done, but may be left from an earlier attempt."""

    @property
    def missing(self) -> list[int]:
        return sorted(set(range(self.total)) - {record.name.part.number for record in self.done})

    @property
    def is_in_doubt(self) -> bool:
        """Every part is there, and only the proof is lacking."""
        return len(self.done) < len(self.done) + len(self.unproven) == self.total


def current_attempt(records: Iterable[Record]) -> Attempt:
    """That of the upload which was called last."""
    in_order = sorted(records, key=lambda record: (record.called, record.name))
    total, attempt = in_order[-1].name.part.total, in_order[-1].attempt
    newest = {r.name.part: r for r in in_order if r.name.part.total == total and r.attempt == attempt}
    done = [record for part, record in sorted(newest.items()) if record.name.is_done]
    if attempt is not None:
        return Attempt(attempt, total, done, [])
    since, after = max(r.since for r in newest.values()), max(r.after for r in newest.values())
    proven: list[Record] = []
    unproven: list[Record] = []
    for record in done:
        (proven if record.until >= since and record.called >= after else unproven).append(record)
    return Attempt(attempt, total, proven, unproven)
