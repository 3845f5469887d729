"""Every message between the server and a worker: jobs go to the worker, and reports come back.

Chunks, requests and reads are known by numbers that the server gives out. What is sent for each file consists
of built-in types, since a NamedTuple or an enum takes ten times as long to pickle.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from s3mountfs.store.backend import Route
from s3mountfs.store.s3.client import S3Route

Fields = tuple[Any, ...]
"""A Version or an AttemptOptions, as a plain tuple."""
StoredChunk = tuple[str, str, str, int, int]
"""Bucket, key, ETag, start and stop of a chunk on the disk."""
Part = tuple[int | StoredChunk | None, int, int]
"""Start and stop within the chunk of that number, within one on the disk, or within the handoff file."""
Destination = Literal["reply", "page cache", "handoff"]
"""Where the bytes of a read go. Its target is then the kernel's request, a node, or an offset."""
Delivery = Literal["delivered", "chunk lost", "disk failed"]
Written = list[tuple[int, bool, bool]]
"""For each chunk: its number, whether the disk has it now, and whether it was offered as a prefetch."""

BatchFile = tuple[int, str, str, int, str, int, bool]
"""Number, key, ETag, size, version id, the node to push to or 0, and whether to push from the disk too."""
Outcome = Literal["cached", "unmarked", "stored", "held", "refused", "running", "failed"]
"""How a file leaves its batch.

cached     It was on the disk already.
unmarked   The same, but it may be of an SSE-C object.
stored     It has been fetched and written, and has left memory.
held       It is in memory, and on its way to the disk.
refused    It is in memory, and the disk has turned it away.
running    Its GET goes on as a request of its own, under the file's number.
failed     It has not been fetched.
"""
Purpose = Literal["get", "claim", "write"]
"""What a request to the shared cache is for."""
SharedCounter = Literal["hits", "misses", "waits", "damaged"]


class AttemptResult(NamedTuple):
    received: int = 0
    failure: Exception | None = None
    requests: int = 0
    """GETs that the scheduler has not counted itself."""
    seconds: Sequence[float] = ()
    """What each of those took, if it succeeded."""


class ChunkJobs(Protocol):
    def write(self, chunk: int, force_admit: bool) -> None:
        """Offer a chunk to the disk once more, as one that is wanted."""

    def skip_write(self, chunk: int) -> None: ...

    def drop(self, chunk: int) -> None: ...


class FetchJobs(Protocol):
    def route(self, route: Route, is_shared: bool) -> None:
        """For all further requests to its bucket. With `is_shared`, the shared cache is asked first."""

    def fetch(
        self,
        request: int,
        bucket: str,
        key: str,
        version: Fields | None,
        options: Fields,
        chunks: list[tuple[int, int, int]],
        priority: int,
        force_admit: bool,
    ) -> None:
        """One GET for adjacent chunks (number, start, stop), or without any just to learn the version."""

    def share(self, request: int, bucket: str, key: str, version: Fields, options: Fields, at: int) -> None:
        """See to it that the shared cache has the chunk at this offset."""

    def abort(self, request: int) -> None: ...


class BatchJobs(Protocol):
    def batch(
        self, request: int, bucket: str, files: list[BatchFile], options: Fields, slots: int, priority: int
    ) -> None:
        """Fetch small files over `slots` connections."""

    def take_out(self, batch: int, file: int) -> None: ...


class ReadJobs(Protocol):
    def read(self, job: int, destination: Destination, target: int, parts: list[Part]) -> None:
        """It waits for chunks that are still on their way."""

    def push_from_disk(self, jobs: list[tuple[int, int, list[Part]]]) -> None:
        """Reads (job, node, parts) into the page cache, for one disk thread."""


class SharedCacheJobs(Protocol):
    def use_shared_cache(
        self, worker: int, route: S3Route | None, prefix: str, asks: bool, writes: bool
    ) -> None:
        """Without a route, it is bypassed. Without `asks`, most reads take a miss for granted."""


class Jobs(ChunkJobs, FetchJobs, BatchJobs, ReadJobs, SharedCacheJobs, Protocol): ...


class AttemptReports(Protocol):
    def found(self, request: int, version: Fields) -> None: ...

    def stalled(self, request: int, seconds: float) -> None: ...

    def ended(self, request: int, result: AttemptResult) -> None:
        """The attempt is over, and its connections are free again."""

    def origin_asked(self, result: AttemptResult) -> None:
        """A GET has gone past the shared cache. It may outlast the attempt that began it."""


class ChunkReports(Protocol):
    def arrived(self, chunk: int) -> None: ...

    def written(self, chunks: Written) -> None: ...


class DiskReports(Protocol):
    def disk_has_room(self, size: int) -> None: ...

    def disk_stalled(self) -> None: ...


class BatchReports(Protocol):
    def left(self, batch: int, file: int, outcome: Outcome, is_pushed: bool) -> None: ...

    def finished(self, batch: int, files: list[tuple[int, Outcome, bool]]) -> None:
        """The batch has ended, with these outcomes for the files that were still in it."""


class ReadReports(Protocol):
    def delivered(self, job: int, result: Delivery) -> None: ...


class SharedCacheReports(Protocol):
    def shared_request(self, purpose: Purpose, size: int, seconds: float, problem: str) -> None: ...

    def shared_count(self, counter: SharedCounter) -> None: ...

    def shared_writing(self, worker: int, is_busy: bool) -> None: ...

    def shared_backlog(self, seconds: float) -> None:
        """A fetch has waited this long for earlier entries to be written."""


class Reports(
    AttemptReports, ChunkReports, DiskReports, BatchReports, ReadReports, SharedCacheReports, Protocol
): ...
