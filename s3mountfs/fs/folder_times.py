"""A folder's mtime, which moves when its names change. Python's importer lists a folder again only then.

S3 has no such time, so we compare listings, for the folders that a reader has listed. Whoever watches a
folder may only stat it. So a stat renews an expired listing of one page, and waits briefly.
A longer listing is not worth that: such a folder's time moves once per TTL, in case it has changed.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from xxhash import xxh3_64_intdigest

from s3mountfs.errors import S3MountError
from s3mountfs.fs.inodes import encode, inode_number
from s3mountfs.model import Listing, is_below
from s3mountfs.namespace.base import Namespace
from s3mountfs.store.runtime.renewals import Overdue
from s3mountfs.store.runtime.runtime import Runtime

_PAGE = 1000
_TIMEOUT_SECONDS = 1.0
_SECONDS_BETWEEN_CHECKS = 0.5
_SECONDS_PER_NAME = 5e-6
"""More time between the checks of a huge folder, since comparing its names is work."""
_MOST_FOLDERS = 200_000
_NEVER = float("-inf")


@dataclass(slots=True)
class _Watched:
    path: str
    mtime: int
    digest: int
    count: int
    due_at: float = _NEVER
    guessed_at: float = _NEVER
    """When the time was moved without a listing, if none has come since."""
    renewal: tuple[Future[None], float] | None = None
    """The listing that is under way, and the time at which stats stop waiting for it."""


class FolderTimes:
    """Thread-safe. Folders go by their inode numbers."""

    def __init__(
        self, namespace: Namespace, runtime: Runtime, ttl: float, start: int, on_move: Callable[[str], None]
    ) -> None:
        """`start` is the time of every folder that has not been seen to change."""
        self._namespace, self._runtime, self._ttl, self._start = namespace, runtime, ttl, start
        self._lock = threading.Lock()
        self._watched: dict[int, _Watched] = {}
        self._overdue, self._on_move = Overdue(runtime.scheduler), on_move

    def mtime(self, number: int) -> int:
        folder = self._watched.get(number)
        return folder.mtime if folder else self._start

    def is_due(self, number: int) -> bool:
        """Whether `check` has to come before `mtime` can be trusted."""
        folder = self._watched.get(number)
        return folder is not None and time.monotonic() >= folder.due_at

    def note(self, path: str, listing: Listing) -> None:
        """On a thread: a reader gets this listing."""
        if not isinstance(listing.names, list):  # A manifest's large folders never change.
            return
        number, count = inode_number(encode(path)), len(listing.names)
        digest = xxh3_64_intdigest(encode("/".join([*listing.names, "", *sorted(listing.folders)])))
        with self._lock:
            folder = self._watched.setdefault(number, _Watched(path, self._start, digest, count))
            if len(self._watched) > _MOST_FOLDERS:
                del self._watched[next(iter(self._watched))]
            has_changed = digest != folder.digest
            folder.digest, folder.count, folder.guessed_at = digest, count, _NEVER
            folder.due_at = time.monotonic() + _SECONDS_BETWEEN_CHECKS + count * _SECONDS_PER_NAME
        if has_changed:
            self._move(folder)

    def check(self, path: str) -> None:
        """On a thread: bring the folder's time up to date, as far as that is quick."""
        folder, now = self._watched.get(inode_number(encode(path))), time.monotonic()
        if folder is None or now < folder.due_at:
            return
        if (listing := self._namespace.peek_list(path)) is not None:
            self.note(path, listing)
        elif folder.count <= _PAGE:
            self._await_renewal(folder, now)
        elif now - folder.guessed_at >= self._ttl:
            folder.guessed_at, folder.due_at = now, now + _SECONDS_BETWEEN_CHECKS
            self._move(folder)

    def forget(self, path: str) -> list[str]:
        """Make the folders at, below and above a path due. Gives those above it."""
        with self._lock:
            folders = list(self._watched.values())
        above = []
        for folder in folders:
            if (is_above := is_below(path, folder.path)) or is_below(folder.path, path):
                folder.due_at, folder.guessed_at, folder.renewal = _NEVER, _NEVER, None
                if is_above and folder.path != path:
                    above.append(folder.path)
        return above

    def _await_renewal(self, folder: _Watched, now: float) -> None:
        if self._overdue.is_unanswered:
            return
        if (renewal := folder.renewal) is None or renewal[0].done():
            future = self._runtime.renewals.start(partial(self._renew, folder))
            renewal = folder.renewal = future, now + _TIMEOUT_SECONDS
        future, until = renewal
        if until <= now:
            return
        if wait([future], until - now).done:
            folder.renewal = None
        else:
            self._overdue.note(future)

    def _renew(self, folder: _Watched) -> None:
        with suppress(S3MountError):  # The old time serves, and a reader who lists meets the failure.
            self.note(folder.path, self._namespace.list(folder.path))
        folder.due_at = max(folder.due_at, time.monotonic() + _SECONDS_BETWEEN_CHECKS)

    def _move(self, folder: _Watched) -> None:
        with self._lock:
            folder.mtime = max(int(time.time()), folder.mtime + 1)
        self._on_move(folder.path)
