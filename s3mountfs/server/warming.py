"""The server's side of `s3mountfs warm`: find the files, check that they fit, and fetch what is missing."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple, TypeVar

from s3mountfs.cache.blocking import BlockingCache
from s3mountfs.cache.chunk import REQUEST_SIZE, chunk_keys
from s3mountfs.cache.shared.filling import SharedCacheFiller
from s3mountfs.cache.shared.read import NotShared
from s3mountfs.control import Message
from s3mountfs.errors import ConfigError, ObjectChanged, S3MountError
from s3mountfs.model import DEMAND, MIB, File, ObjectRef, Priority, RequestContext, Version, join, shard_of
from s3mountfs.namespace.base import Namespace
from s3mountfs.store.runtime.runtime import Runtime

T = TypeVar("T")
_REQUESTS_AHEAD = 192
_BYTES_AHEAD = 192 * MIB
_REPORT_SECONDS = 0.1
_PAUSE_CHECK_SECONDS = 0.25
_FAILURES_NAMED = 10


class _Range(NamedTuple):
    ref: ObjectRef
    version: Version
    start: int
    stop: int


class Warming:
    def __init__(
        self, namespace: Namespace, cache: BlockingCache, runtime: Runtime, shared: SharedCacheFiller | None
    ) -> None:
        self._namespace, self._cache, self._runtime, self._shared = namespace, cache, runtime, shared
        self._context = RequestContext(Priority.BULK)
        self._files: dict[str, File] = {}
        self._failures: dict[str, str] = {}
        self._reported_at = 0.0

    def run(self, paths: list[str], shard: int, shards: int) -> Iterator[Message]:
        """Yields progress, as messages with a `stage` of finding, fetching, sharing and done."""
        disk = self._cache.disk
        if disk is None and self._shared is None:
            raise ConfigError(
                "This mount has no disk cache to warm. Mount it without --cache-size 0 and --sse-c-key-file."
            )
        try:
            yield from self._find(paths)
            if shards > 1:
                names = sorted(self._files)
                chosen = (names[index] for index in shard_of(range(len(names)), shard, shards))
                self._files = {name: self._files[name] for name in chosen}
            total = sum(stop - start for _, _, start, stop in self._spans())
            fits = disk is not None and total <= disk.limit
            if disk and not (fits or self._shared):
                yield {"stage": "too large", "files": len(self._files), "bytes": total, "limit": disk.limit}
                return
            missing = self._missing_bytes() if fits else 0
            # Making room can displace data that was cached at first, so a second pass brings that back.
            for _ in range(2 if fits else 0):
                yield from self._fetch(total)
                self._cache.flush()
            shared = self._shared and (yield from self._share(self._shared, total))
            yield {
                "stage": "done",
                "files": len(self._files),
                "bytes": total,
                "missing_before": missing,
                "missing_after": self._missing_bytes() if fits else 0,
                "on_disk": fits,
                "shared": shared,
                "failed": len(self._failures),
                "failures": list(self._failures.items())[:_FAILURES_NAMED],
            }
        finally:
            self._context.cancelled = True
            self._runtime.reconsider()

    def _find(self, paths: list[str]) -> Iterator[Message]:
        seen: set[str] = set()
        while paths := [path for path in dict.fromkeys(paths) if path not in seen]:
            seen.update(paths)
            folders, unknown = [], []
            for path in paths:
                if file := self._namespace.peek(path):
                    self._files[path] = file
                else:
                    unknown.append(path)
            for path, entry in self._each(self._namespace.lookup, unknown):
                if isinstance(entry, File):
                    self._files[path] = entry
                else:
                    folders.append(path)
                yield from self._report(stage="finding", files=len(self._files))
            paths = []
            for folder, listing in self._each(self._namespace.list, folders):
                paths += (join(folder, name) for name in listing.names)
                yield from self._report(stage="finding", files=len(self._files) + len(paths))

    def _each(self, ask: Callable[[str, RequestContext], T], paths: Iterable[str]) -> Iterator[tuple[str, T]]:
        """Ask in parallel. What fails as speculation is asked again with every retry, and then noted."""
        pending: deque[tuple[str, Future[T]]] = deque()
        remaining, width = iter(paths), 1
        while True:
            while len(pending) < width and (path := next(remaining, None)) is not None:
                context = self._context.child()
                pending.append((path, self._runtime.tasks.submit(partial(ask, path, context), context)))
            if not pending:
                return
            # Starting narrow lets a listing answer for the neighbours.
            width = min(width + 1, _REQUESTS_AHEAD)
            path, answer = pending.popleft()
            try:
                yield path, answer.result() if self._succeeds(answer) else ask(path, DEMAND)
            except S3MountError as error:
                self._fail(path, error)

    def _succeeds(self, answer: Future[T]) -> bool:
        """A fill's paused listing may be the one that this has joined, or have the thread that it needs.

        Only a request in demand gets past that.
        """
        while not answer.done():
            is_any_paused = self._runtime.scheduler.held > 0
            if is_any_paused and answer.cancel():
                return False
            if wait([answer], _PAUSE_CHECK_SECONDS).not_done and is_any_paused:
                return False
        return answer.exception() is None

    def _fail(self, path: str, error: S3MountError) -> None:
        if isinstance(error, ObjectChanged):  # Or every further run would ask for the old version too.
            self._namespace.changed(path)
        self._files.pop(path, None)
        self._failures[path] = str(error)

    def _spans(self) -> Iterator[tuple[str, File, int, int]]:
        """Each byte once: an archive holds its members, and several names may lead to one object."""
        by_object: dict[ObjectRef, list[tuple[str, File]]] = {}
        for path, file in self._files.items():
            by_object.setdefault(file.ref, []).append((path, file))
        for files in by_object.values():
            covered = 0
            for path, file in sorted(files, key=lambda item: (item[1].span[0], -item[1].span[1])):
                start, stop = file.span
                if stop > covered:
                    yield path, file, max(start, covered), stop
                    covered = stop

    def _ranges(self) -> Iterator[tuple[str, _Range]]:
        step = max(REQUEST_SIZE, self._cache.chunk_size)
        for path, file, start, stop in self._spans():
            for offset in range(start, stop, step):
                if path not in self._failures:
                    yield path, _Range(file.ref, file.version, offset, min(offset + step, stop))

    def _missing_bytes(self) -> int:
        return sum(part.stop - part.start for _, part in self._ranges() if not self._cache.on_disk(*part))

    def _fetch(self, total: int) -> Iterator[Message]:
        left = self._missing_bytes()
        behind: deque[tuple[str, _Range]] = deque()
        ahead = 0
        parts = ((path, part) for path, part in self._ranges() if not self._cache.on_disk(*part))
        while True:
            while len(behind) < _REQUESTS_AHEAD and ahead < _BYTES_AHEAD and (item := next(parts, None)):
                self._cache.prefetch(*item[1], self._context, force_admit=True)
                behind.append(item)
                ahead += item[1].stop - item[1].start
            if not behind:
                return
            path, part = behind.popleft()
            try:
                self._cache.ensure_on_disk(*part)
            except S3MountError as error:
                self._fail(path, error)
            ahead -= part.stop - part.start
            left -= part.stop - part.start
            yield from self._report(stage="fetching", files=len(self._files), bytes=total, missing=left)

    def _share(self, shared: SharedCacheFiller, total: int) -> Generator[Message, None, Message]:
        """What was fetched just now is there already, but what was on the disk may not be."""
        chunks = (
            (path, key, file.version)
            for path, file, start, stop in self._spans()
            if file.ref.bucket
            for key in chunk_keys(file.ref, file.version, start, stop, self._cache.chunk_size)
        )
        left, missing = total, 0
        for (path, key, _), failure in shared.fill(chunks, self._context):
            left = max(0, left - (key.stop - key.start))
            if isinstance(failure, NotShared):
                missing += key.stop - key.start
            elif isinstance(failure, S3MountError):
                self._fail(path, failure)
            yield from self._report(stage="sharing", files=len(self._files), bytes=total, missing=left)
        problem = shared.tier.problem or shared.tier.latest_failure
        return {"location": str(shared.tier.location), "missing": missing, "problem": problem}

    def _report(self, **message: object) -> Iterator[Message]:
        if time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._reported_at = time.monotonic()
            yield message
