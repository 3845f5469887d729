"""Uploads several files as one whole, or as one part of it.

S3 replaces one object at a time, so a marker stands for the whole. An upload goes through these steps:

1. It hashes its files, and is refused if it would harm a complete checkpoint.
2. It writes a record that names them, so that they are known as ours whenever it dies.
3. It withdraws the old marker, if it is about to contradict that, and sends the files.
4. A part writes a second record, and then lists. So of parts that end together, one at least sees them all.
5. Whoever sees them all completes the checkpoint, which is the job of completion.py.
"""

import logging
import math
import time
from dataclasses import replace
from datetime import UTC, datetime

import xxhash

from s3mountfs.checkpoints.marker import Files, Marker, Stored
from s3mountfs.checkpoints.records import WHOLE, Attempt, Record, RecordName, current_attempt, latest_names
from s3mountfs.checkpoints.upload.comparison import Comparison
from s3mountfs.checkpoints.upload.completion import SHARING_CURE, complete, refuse_other_node
from s3mountfs.checkpoints.upload.destination import Destination
from s3mountfs.checkpoints.upload.files import LocalFolder
from s3mountfs.checkpoints.upload.origin import Origin
from s3mountfs.checkpoints.upload.transfer import Sent, Uploader
from s3mountfs.errors import AccessDenied, CheckpointError, printable

log = logging.getLogger(__name__)


class FolderUpload:
    def __init__(
        self, uploader: Uploader, local: LocalFolder, folder: str, origin: Origin, overwrite: bool, sent: Sent
    ) -> None:
        self._uploader, self._local, self._origin = uploader, local, origin
        self._overwrite, self._sent = overwrite, sent
        self._destination = Destination(uploader, folder)

    def run(self) -> bool:
        """Whether the checkpoint is complete. For a part, that may be up to the others."""
        uploader, destination = self._uploader, self._destination
        self._local.check_unchanged()
        files = uploader.each(self._describe, self._local.files)
        name = RecordName(self._origin.part, self._id(files), is_done=False)
        before = Comparison(destination, name, files)
        if before.is_repeat(self._overwrite):
            return True
        if not self._overwrite:
            before.refuse_harm()

        earlier = self._earlier_records()
        record = self._record(name, files, before.marker, earlier)
        self._refuse_mixing(record, [other for other in earlier if other.name.id != name.id])
        destination.write(record)
        if before.contradicts_marker():
            destination.withdraw_marker()
        self._sent(sum(stored.size for stored in before.arrived.values()))
        sent = uploader.each(lambda name: self._send(name, files[name]), before.to_send)
        self._local.check_unchanged()
        return self._finish(self._done(replace(record, files=before.arrived | sent), earlier), before.marker)

    def _describe(self, name: str) -> Stored:
        file = self._local.files[name]
        return Stored(file.size, "", file.digest(self._uploader.requests.check_not_stopped))

    def _id(self, files: Files) -> str:
        """Files that have been saved anew are another upload, even if their bytes are the same."""
        rows = [(name, files[name].content, file.written) for name, file in self._local.files.items()]
        return xxhash.xxh3_64_hexdigest(ascii((self._origin.part, self._origin.attempt, rows)).encode())

    def _send(self, name: str, wanted: Stored) -> Stored:
        key = self._destination.key(name)
        return self._uploader.send(self._local.files[name], key, self._sent, wanted.content)

    def _earlier_records(self) -> list[Record]:
        """Only those of this part, or a thousand parts would make a million requests."""
        names = self._destination.record_names(self._origin.part)
        if names is None and self._origin.part != WHOLE:
            raise self._needs("s3:ListBucket")
        return self._destination.records(names or [])

    def _record(self, name: RecordName, files: Files, marker: Marker | None, earlier: list[Record]) -> Record:
        origin, offset, local = self._origin, self._uploader.requests.clock_offset, self._local.files.values()
        after = max((other.until for other in earlier if other.name.id != name.id), default=0.0)
        # The call comes into it because the clock of a file server may be ahead.
        since = min(max(file.written for file in local) / 1e9, origin.called, self._rank_start(after))
        saved = datetime.fromtimestamp(max(file.mtime_ns for file in local) / 1e9, UTC)
        replaces = dict(marker.files) if marker and self._overwrite else {}
        called = origin.called + offset
        record = Record(name, files, saved, called, since + offset, called, after, origin.attempt, replaces)
        if same := _repeated(name, earlier):  # A repeat does not make an old part a new one.
            return replace(record, since=same.since, until=same.until, replaces=same.replaces | replaces)
        return record

    def _rank_start(self, after: float) -> float:
        """Infinite if the life of this process proves nothing: it is no rank, or brought this part before."""
        started = self._origin.rank_started
        is_proof = started is not None and after < started + self._uploader.requests.clock_offset
        return started if started is not None and is_proof else math.inf

    def _refuse_mixing(self, record: Record, others: list[Record]) -> None:
        for other in others:
            if other.attempt == record.attempt is not None and _contents(other) != _contents(record):
                raise CheckpointError(
                    f"{self._destination.uri} already has other files as part {record.name.part.number} of "
                    f"the attempt {record.attempt!r}. Give all parts a new --attempt, or they could mix."
                )
        if not self._overwrite:
            refuse_other_node(self._destination, record, others)

    def _done(self, record: Record, earlier: list[Record]) -> Record:
        record = replace(record, name=record.name._replace(is_done=True))
        # The upload of a rank may go on while new ranks are starting.
        if _repeated(record.name, earlier) or self._rank_start(record.after) < math.inf:
            return record
        return replace(record, until=time.time() + self._uploader.requests.clock_offset)

    def _finish(self, own: Record, old: Marker | None) -> bool:
        destination, part = self._destination, own.name.part
        if part != WHOLE:
            destination.write(own)
        names = [name for name in destination.record_names() or () if name.id != own.name.id]
        done = {part} | {name.part for name in names if name.is_done and name.part.total == part.total}
        if len(done) < part.total:
            return False
        others = destination.records(names)
        if part != WHOLE and (unread := set(latest_names(names)) - {other.name for other in others}):
            if destination.is_unreadable(str(min(unread))):
                raise self._needs("s3:GetObject")
            if destination.marker() not in (None, old):  # Another part has completed it, and is clearing up.
                return False
        attempt = current_attempt([own, *others])
        if attempt.missing and (attempt.total, attempt.name) == (part.total, own.attempt) and part != WHOLE:
            self._explain_doubt(attempt)
            return False
        if own not in attempt.done:
            raise CheckpointError(f"A later upload to {destination.uri} has taken over. {SHARING_CURE}")
        earlier = [other for other in others if other not in attempt.done]
        if not self._overwrite:
            refuse_other_node(destination, own, earlier)
        complete(destination, attempt.done, earlier, old, self._overwrite)
        return True

    def _explain_doubt(self, attempt: Attempt) -> None:
        if attempt.is_in_doubt:
            log.warning(
                "%s is not complete: part %d may be left from an earlier attempt, as it came before another "
                "was saved. After a restart, a new one will take its place. Otherwise, upload all parts with "
                "the same --attempt NAME (attempt= in Python).",
                printable(self._destination.uri),
                attempt.unproven[0].name.part.number,
            )

    def _needs(self, permission: str) -> AccessDenied:
        return AccessDenied(
            f"The parts of {self._destination.uri} cannot find each other. Allow {permission}."
        )


def _repeated(name: RecordName, earlier: list[Record]) -> Record | None:
    return next((record for record in earlier if record.name.id == name.id), None)


def _contents(record: Record) -> dict[str, str]:
    return {name: stored.content for name, stored in record.files.items()}
