"""Which version each key of a versioned bucket had at one time.

A version that has expired leaves no trace, so a view of the past can lack files and look complete. A history
that begins with a deletion is refused, and a lifecycle rule that reaches that far back gets a warning.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

from s3mountfs.errors import ConfigError, NotFound, printable
from s3mountfs.manifests.listing.parallel import Batch, list_all
from s3mountfs.model import DEMAND, ObjectRef, RequestContext, Source
from s3mountfs.store.backend import Page
from s3mountfs.store.s3.history import NULL_ID, Event
from s3mountfs.store.s3.refusals import EXPIRY_CURE
from s3mountfs.store.store import Store

_CLOCK_SKEW = 60
_DAY = 86_400


class History:
    def __init__(
        self, store: Store, source: Source, moment: datetime | None, allow_missing: bool = False
    ) -> None:
        """Without a moment, this gives the current versions."""
        if source.scheme == "gs":
            raise ConfigError(
                "Google's generations are not S3's versions. Leave out --versions and --as-of: "
                "a plain index notices what changes."
            )
        if moment and moment.timestamp() > time.time() + _CLOCK_SKEW:
            raise ConfigError(
                f"--as-of {moment.isoformat()} is in the future. A time without a zone is UTC; "
                "add yours, as in 14:30+02:00."
            )
        self._store, self.source, self._moment = store, source, moment
        self._allow_missing = allow_missing
        self._has_met_id = False
        self._has_met_later_key = False
        self.lost: set[str] = set()
        """Keys that were deleted after that time, and of which no version is left."""

    def __str__(self) -> str:
        return f"{self.source} as of {self._moment.isoformat() if self._moment else 'now'}"

    def list_all(self, warn: Callable[[str], None], start_over: Callable[[], None]) -> Iterator[Batch]:
        """Every object once, with its version id, in no particular order."""
        status = self._store.s3.history.status(self.source.bucket)
        if status == "":
            raise self._unversioned("has no versioning")
        is_empty = True
        for batch in list_all(
            self._store, self.source, start_over, partial(_pages, self._store, self._choose)
        ):
            is_empty = is_empty and not batch
            yield batch
        if self.lost:
            finding = (
                f"{self} lacks files that were deleted after that time, and whose versions have expired: "
                f"{len(self.lost):,} (one is {printable(min(self.lost))}). {EXPIRY_CURE}"
            )
            if not self._allow_missing:
                raise NotFound(f"{finding} To go on without them, give --allow-missing.")
            warn(f"Warning: {finding}")
        if is_empty and self._moment:
            raise NotFound(
                f"There was nothing below {self.source} at {self._moment.isoformat()}, or those versions "
                "have expired. Check the prefix, and choose a later --as-of."
            )
        if status is None and not (is_empty or self._has_met_id):
            raise self._unversioned("shows no version ids, and s3:GetBucketVersioning is not allowed")
        if status == "Suspended":
            warn("Warning: the bucket's versioning is suspended, so new writes can be lost. Enable it.")
        if self._moment and self._has_met_later_key:
            days = self._store.s3.history.days_until_expiry(ObjectRef(self.source.bucket, self.source.prefix))
            if days is not None and time.time() - self._moment.timestamp() > days * _DAY:
                warn(
                    "Warning: files may be missing, since the bucket keeps replaced versions for only "
                    f"{days} day{'s' * (days != 1)}. {EXPIRY_CURE}"
                )

    def of_key(self, key: str) -> Batch:
        """That one object, if it existed."""
        for page in _pages(self._store, self._choose, self.source.bucket, key):
            if page.objects:  # No other key with this prefix sorts before it.
                return [each for each in page.objects if each[0] == key]
        return []

    def _choose(self, events: list[Event]) -> Batch:
        by_key: defaultdict[str, list[Event]] = defaultdict(list)
        for event in events:
            by_key[event.key].append(event)
        if not self._has_met_id and any(event.id != NULL_ID for event in events):
            self._has_met_id = True
        limit = self._moment.timestamp() if self._moment else float("inf")
        chosen = []
        for key, history in by_key.items():
            # Stores list the newest first, and `max` keeps the first of those that share a second.
            past = (event for event in history if event.time <= limit)
            last = max(past, key=lambda event: (event.is_latest, event.time), default=None)
            if last is None:
                self._has_met_later_key = True
                if min(reversed(history), key=lambda event: event.time).version is None:
                    self.lost.add(key)
            elif last.version:
                chosen.append((key, last.version))
        return chosen

    def _unversioned(self, finding: str) -> ConfigError:
        bucket = self.source.bucket
        return ConfigError(
            f"The bucket {bucket} {finding}, so it keeps no old versions. To keep them from now on, run "
            f"`aws s3api put-bucket-versioning --bucket {bucket} --versioning-configuration Status=Enabled`. "
            "Until then, leave out --versions and --as-of."
        )


def every_version(store: Store, source: Source, start_over: Callable[[], None]) -> Iterator[Batch]:
    def written(events: list[Event]) -> Batch:
        return [(event.key, event.version) for event in events if event.version]

    return list_all(store, source, start_over, partial(_pages, store, written))


def _pages(
    store: Store,
    choose: Callable[[list[Event]], Batch],
    bucket: str,
    prefix: str,
    *,
    recursive: bool = False,
    start_after: str = "",
    context: RequestContext = DEMAND,
) -> Iterator[Page]:
    """Like `Store.pages`."""
    pages = store.s3.history.pages(ObjectRef(bucket, prefix), recursive, start_after, context)
    chosen = (Page(choose(page.events), page.prefixes, page.following is None) for page in pages)
    return store.order(bucket).watch(chosen, start_after)
