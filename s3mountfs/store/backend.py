"""What a protocol has to bring. Each lies in a folder of its own, and `Store` chooses among them.

A `Backend` lives in the server. For each attempt it gives a `Route`, which a worker or the server's own loop
turns into a `Client`. A client makes single attempts and checks their replies. The scheduler repeats them, as
the backend's verdict on each failure says. Failures are the types of errors.py and failures.py.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from s3mountfs.eventloop import Done
from s3mountfs.model import ObjectRef, Priority, RequestContext, Version
from s3mountfs.store import retry
from s3mountfs.store.failures import Unsupported
from s3mountfs.store.http.download import Sink
from s3mountfs.store.http.transport import Transport


class AttemptOptions(NamedTuple):
    """How to make an attempt, from what the earlier ones have taught."""

    timeout: float
    if_match: bool = True
    """The ETag of every reply is compared in any case."""
    needs_etag: bool = False
    """The store has sent ETags, so a reply without one comes from somebody else."""
    gzip: bool = False
    """Google and R2 inflate a gzip-encoded object unless the request accepts gzip."""
    tried_gzip: bool = False


class Page(NamedTuple):
    """A part of a listing, with full keys."""

    objects: list[tuple[str, Version]]
    prefixes: list[str]
    last: bool
    token: str | None = None
    marker: str | None = None
    """This and `token` are the backend's own ways to go on."""

    @property
    def highest(self) -> str:
        """The furthest key or prefix on a sorted page, or "" on an empty one."""
        return max(self.objects[-1][0] if self.objects else "", self.prefixes[-1] if self.prefixes else "")


class Attempt(Protocol):
    on_stall: Callable[[float], None] | None
    """Hears now and then for how long there has been no progress."""

    @property
    def received(self) -> int:
        """Bytes of the object so far."""

    def cancel(self) -> None:
        """End it early with Cancelled, if that is possible."""


class Client(ABC):
    """Only a loop calls it. `done` is called once, and never before the call has returned."""

    @abstractmethod
    def get(
        self,
        ref: ObjectRef,
        version: Version | None,
        start: int,
        stop: int,
        sink: Sink,
        options: AttemptOptions,
        done: Done[Version],
    ) -> Attempt:
        """A range of that version, or ObjectChanged. Without a version, the reply sets it."""

    def get_whole(
        self,
        ref: ObjectRef,
        etag: str,
        size: int,
        version_id: str,
        options: AttemptOptions,
        done: Done[bytes],
    ) -> Attempt:
        """The cheapest attempt at a small object, for a backend that `serves_ranges`."""
        raise NotImplementedError


class Route(Protocol):
    """All that it takes to reach one bucket. Workers get a pickled copy whenever it is a new object."""

    @property
    def bucket(self) -> str: ...

    def connect(self, transport: Transport) -> Client: ...


class Backend(ABC):
    """The layers above ask these attributes what a store can do, and never what kind it is."""

    can_list = False
    has_head = False
    """Asking for a version is cheap. Otherwise a worker learns it by a GET, which may bring all the bytes."""
    serves_ranges = False
    """Any worker can fetch any range. Otherwise an object stays with one, which may hold a copy of it."""
    uses_login = False
    """The mount's credentials decide what may be read. Otherwise the key carries its own, if any."""
    is_one_service = False
    """The failure of one request says something about the others."""

    def __init__(self, options: AttemptOptions) -> None:
        self.options = options

    # The scheduler calls these, on the loop

    def options_for(self, ref: ObjectRef) -> AttemptOptions:
        """For a first attempt."""
        return self.options

    @abstractmethod
    def route(self, bucket: str, now: float) -> Route | None:
        """None if `prepare` has to come first."""

    def prepare(self, bucket: str, done: Done[Any]) -> None:
        raise NotImplementedError

    def judge(self, request: "Request", failure: Exception, decide: Callable[[retry.Verdict], None]) -> None:
        """Say what follows a failed attempt. It may first renew a route, or change the request's options."""
        decide(retry.verdict_on(failure))

    def note_recovery(self, request: "Request") -> None:  # noqa: B027
        """A later attempt has worked, so other requests may start with its options."""

    def note_version(self, version: Version) -> None:  # noqa: B027
        """A reply has named one. Any thread may call this."""

    # These wait, on a thread

    def head(self, ref: ObjectRef, context: RequestContext) -> Version | None:
        """None if only a GET can tell."""
        return None

    def pages(
        self, ref: ObjectRef, recursive: bool, start_after: str, page_size: int, context: RequestContext
    ) -> Iterator[Page]:
        """The listing of a prefix up to its very end, or an error. An empty page need not be the last."""
        raise Unsupported(f"{ref} cannot be listed")

    def lists_only_folders(self, bucket: str) -> bool:
        """Whether a prefix has to end in a slash. Such a listing comes in no order."""
        return False

    def version_id(self, ref: ObjectRef, version: Version) -> str:
        """Of the current version, which has to be this one. Empty if the store does not tell."""
        return ""

    def kept_version(self, ref: ObjectRef, version: Version) -> Version | None:
        """A replaced or deleted version with its id, if the store has kept it and lets us read it."""
        return None


class Request(ABC):
    """One question to a backend, across its attempts."""

    kind = "get"
    route: Route | None = None
    """That of the latest attempt."""
    options: AttemptOptions
    size = 0
    """The bytes of data that it asks for."""
    width = 1
    """How many connections it can use at a time."""
    slots = 0
    """How many it has been given."""
    is_metered = True
    """Whether an attempt counts as one request."""
    is_shared = False
    """The shared cache may answer it, so its outcome tells nothing about the store."""
    attempts = 0
    pauses = 0
    attempted_at = 0.0
    has_new_keys = False

    def __init__(self, backend: Backend, ref: ObjectRef, context: RequestContext) -> None:
        self.backend, self.ref, self.context = backend, ref, context
        self.priority = context.priority
        self.began = time.monotonic()

    @property
    def is_cancelled(self) -> bool:
        is_promoted = self.priority < self.context.priority
        return not is_promoted and self.context.is_cancelled

    def raise_priority(self, priority: Priority) -> None:
        """A reader's deadline starts when the reader begins to wait."""
        if priority < self.priority:
            self.priority = priority
            self.began = time.monotonic() if priority is Priority.DEMAND else self.began

    @abstractmethod
    def attempt(self) -> None:
        """Start one. Its end has to be reported to `Scheduler.attempt_ended`."""

    @abstractmethod
    def abort(self) -> None:
        """Have the attempt under way end early."""

    @abstractmethod
    def finish(self, outcome: Any) -> None:
        """Take the result of the last attempt, or the failure."""
