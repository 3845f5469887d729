"""Deletes the older checkpoints of a series, for `keep`.

A folder's marker goes first, so that no reader takes what is left for whole. Before that, a record takes
over the names of its files, so that the next upload can finish a deletion that was cut off.
"""

import logging
import time
from contextlib import suppress

from s3mountfs.checkpoints import names
from s3mountfs.checkpoints.latest import order
from s3mountfs.checkpoints.marker import MARKER_NAME, Files, decode_marker
from s3mountfs.checkpoints.records import REMOVAL, WHOLE, Record, RecordName, decode_record, record_names
from s3mountfs.checkpoints.survey import Found, Objects, documents_among, folders_above, survey
from s3mountfs.checkpoints.upload.protection import marked_among
from s3mountfs.checkpoints.upload.transfer import Uploader
from s3mountfs.errors import AccessDenied, CheckpointError, ConfigError, S3MountError, printable
from s3mountfs.model import join, split

log = logging.getLogger(__name__)

_REMOVAL = RecordName(WHOLE, REMOVAL, False)


def series_folder(key: str) -> str:
    """The folder that holds the series of the checkpoint at `key`."""
    folder, name = split(key)
    if names.parse(name).numbers:
        return folder
    for above in reversed(folders_above(key)):  # As in step-100/model. A bare number may be a job's id.
        folder, name = split(above)
        if names.parse(name).is_step and not names.is_bare_number(name):
            return folder
    raise ConfigError(f"--keep needs a step number in the name, as in 'step-100', and {key!r} has none.")


class Retention:
    def __init__(self, uploader: Uploader, key: str) -> None:
        """`key` is that of the checkpoint which has just been completed."""
        self._uploader = uploader
        self._folder = series_folder(key)
        self._own = key.removeprefix(join(self._folder, ""))
        self._objects: Objects = {}
        self._documents: dict[str, bytes] = {}

    def keep(self, count: int) -> None:
        try:
            self._keep(count)
        except S3MountError as error:  # The upload itself has succeeded, and training should go on.
            log.warning("older checkpoints could not be deleted: %s", printable(str(error)))

    def _keep(self, count: int) -> None:
        series = sorted(self._series(), key=order)
        complete = [one for one in series if one.state == "complete"]
        if not (own := next((one for one in complete if one.name == self._own), None)):
            raise CheckpointError(
                f"{self._own!r} does not show as complete. `s3mountfs checkpoints` says why."
            )
        for one in series[: series.index(own)]:
            if self._is_being_uploaded(one):
                continue
            if one in complete[:-count]:
                (self._delete_file if one.is_file else self._delete_folder)(one)
            elif one.state == "damaged" and not self._has_marker(one):
                with suppress(KeyError, ValueError):
                    path = join(one.name, str(_REMOVAL))
                    self._delete_contents(one, decode_record(_REMOVAL, self._documents[path], path).replaces)

    def _series(self) -> list[Found]:
        series = names.parse(self._own).series
        start = series.partition("#")[0].partition("*")[0]
        listed = self._uploader.list(self._key(start))
        if not listed.whole:
            raise AccessDenied("--keep needs s3:ListBucket and s3:GetObject.")
        self._objects = {start + name: version for name, version in listed.objects.items()}
        read = self._uploader.each(
            lambda path: self._uploader.get(self._key(path)), documents_among(self._objects)
        )
        self._documents = {path: content for path, content in read.items() if content is not None}
        return [
            one for one in survey(self._objects, self._documents) if names.parse(one.name).series == series
        ]

    def _key(self, path: str) -> str:
        return join(self._folder, path)

    def _has_marker(self, one: Found) -> bool:
        return join(one.name, MARKER_NAME) in self._objects

    def _records(self, one: Found) -> list[RecordName]:
        prefix = f"{one.name}/"
        return record_names(path.removeprefix(prefix) for path in self._objects if path.startswith(prefix))

    def _is_being_uploaded(self, one: Found) -> bool:
        path, finished = join(one.name, MARKER_NAME), {REMOVAL}
        with suppress(KeyError, ValueError):
            marker = decode_marker(self._documents[path], path)
            finished.update(marker.uploads if marker else ())
        return any(name.id not in finished for name in self._records(one))

    def _delete_file(self, one: Found) -> None:
        """The label in its metadata is its marker. The marker of a folder may name it, too."""
        head = self._uploader.head(key := self._key(one.name))
        if head and head.stored.content and not marked_among(self._uploader, [key]):
            self._delete(one.name)

    def _delete_folder(self, one: Found) -> None:
        keys = [self._key(join(one.name, name)) for name in one.files]
        if not self._has_marker(one) or marked_among(self._uploader, keys, but=self._key(one.name)):
            return
        now = time.time() + self._uploader.requests.clock_offset
        record = Record(_REMOVAL, {}, one.saved, now, now, now, replaces=one.files)
        self._uploader.put(self._key(join(one.name, str(_REMOVAL))), record.encode())
        self._delete(join(one.name, MARKER_NAME))
        self._delete_contents(one, one.files)

    def _delete_contents(self, one: Found, files: Files) -> None:
        paths = {join(one.name, name): stored for name, stored in files.items()}
        present = [
            path
            for path, stored in paths.items()
            if path in self._objects and stored.matches(self._objects[path])
        ]
        self._uploader.each(self._delete, present)
        self._uploader.each(
            self._delete, [join(one.name, str(name)) for name in {*self._records(one), _REMOVAL}]
        )

    def _delete(self, path: str) -> None:
        if not self._uploader.delete(self._key(path)):
            raise AccessDenied(f"{self._uploader.uri(self._key(path))} stays. --keep needs s3:DeleteObject.")
