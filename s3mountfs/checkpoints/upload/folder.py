"""Uploads several files as one whole.

S3 replaces one object at a time, so a marker stands for the whole. An old marker is withdrawn before the
first file is replaced, and the new one goes after the last. Whenever the upload dies, the folder is the
old one with its marker, the new one with its marker, or has no marker.
"""

import logging
import threading
from concurrent.futures import as_completed
from datetime import UTC, datetime

import xxhash

from s3mountfs.checkpoints.marker import MARKER_NAME, WITHDRAWN, Marker, Stored
from s3mountfs.checkpoints.upload.executor import ExitSafeExecutor
from s3mountfs.checkpoints.upload.files import LocalFolder
from s3mountfs.checkpoints.upload.transfer import Sent, Uploader
from s3mountfs.errors import StoreError, printable

log = logging.getLogger(__name__)


class FolderUpload:
    def __init__(self, uploader: Uploader, folder: LocalFolder, prefix: str, sent: Sent) -> None:
        self._uploader = uploader
        self._folder = folder
        self._prefix = prefix
        self._sent = sent
        self._labels: dict[str, str] = {}
        self._before = uploader.list(prefix, len(folder.files) + 1)
        self._has_old_marker = self._may_exist(MARKER_NAME)
        self._marker_lock = threading.Lock()

    def run(self) -> None:
        self._folder.check_unchanged()
        files = self._store_all()
        alone = self._check_destination(files)
        self._folder.check_unchanged()
        saved = datetime.fromtimestamp(max(file.mtime_ns for file in self._folder.files.values()) / 1e9, UTC)
        marker = Marker(files, saved, datetime.now(UTC), alone)
        self._uploader.put(self._prefix + MARKER_NAME, marker.encode())

    def _store_all(self) -> dict[str, Stored]:
        with ExitSafeExecutor(self._uploader.parallel) as threads:
            try:
                names = {threads.submit(self._store, name): name for name in self._folder.files}
                return {names[future]: future.result() for future in as_completed(names)}
            except BaseException:
                self._uploader.stop.set()
                raise

    def _store(self, name: str) -> Stored:
        self._uploader.check_not_stopped()
        file, key, digest = self._folder.files[name], self._prefix + name, xxhash.xxh3_128()
        for block in file.blocks():
            self._uploader.check_not_stopped()
            digest.update(block)
        label = self._labels[name] = f"xxh3-128:{digest.hexdigest()}"
        if self._may_exist(name) and (stored := self._uploader.find(key, file.size, label)):
            self._sent(file.size)
            return stored
        self._withdraw_marker()
        return self._uploader.send(file, key, self._sent, label)

    def _may_exist(self, name: str) -> bool:
        return name in self._before.etags or not self._before.whole

    def _withdraw_marker(self) -> None:
        with self._marker_lock:
            if self._has_old_marker and not self._uploader.delete(self._prefix + MARKER_NAME):
                self._uploader.put(self._prefix + MARKER_NAME, WITHDRAWN)
            self._has_old_marker = False

    def _check_destination(self, files: dict[str, Stored]) -> bool:
        """Fail if a file is no longer ours, and say whether the folder is known to hold nothing else."""
        listed = self._uploader.list(self._prefix, len(files) + 1)
        for name, stored in files.items():
            key, etag = self._prefix + name, listed.etags.get(name)
            differs = listed.whole if etag is None else bool(etag and stored.etag and etag != stored.etag)
            # A listing can lag behind, so it only raises the suspicion.
            if differs and not self._uploader.find(key, stored.size, self._labels[name]):
                raise StoreError(
                    f"{self._uploader.uri(key)} was replaced or deleted during the upload. "
                    "Let only one process upload to a folder."
                )
        if others := listed.etags.keys() - files.keys() - {MARKER_NAME}:
            log.warning(
                "%s also holds files that are not of this upload, such as %r. "
                "latest_checkpoint() passes over it until they are deleted.",
                printable(self._uploader.uri(self._prefix)),
                min(others),
            )
        return listed.whole and not others
