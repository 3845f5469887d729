"""Decides when each request to the store makes an attempt. A mount has one, on the server's loop.

A request waits in the queue of its priority until there is a place, and makes one attempt there, in this
process or in a worker. A failed attempt gives up its place, and the request queues again after a pause. So
priorities, the connection limit, throttling and the only retry loop hold for the mount as a whole.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from functools import partial
from typing import Any, Protocol

from cachetools import LRUCache

from s3mountfs.errors import AccessDenied, Unavailable
from s3mountfs.eventloop import Loop
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, Priority, RequestContext
from s3mountfs.store import retry
from s3mountfs.store.access.routes import Routes
from s3mountfs.store.concurrency.limiter import BLIND, ConcurrencyLimiter
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import (
    BadCredentials,
    Cancelled,
    HeadUnclear,
    IfMatchRefused,
    Interrupted,
    Throttled,
    TimedOut,
    Transient,
    WrongEncoding,
    WrongRegion,
)
from s3mountfs.store.http.route import Route
from s3mountfs.store.http.s3 import Terms

log = logging.getLogger(__name__)

_STARTUP_SECONDS = 3.0
REMEMBERED_SECONDS = 1.0
"""The kernel repeats a failed read or lookup at once, and that must not wait out a second deadline."""
_TICK_SECONDS, _SUSPENDED_SECONDS = 0.5, 2.0
_DEMAND, _BULK = Priority.DEMAND, Priority.BULK


class Observer(Protocol):
    """Hears how requests fare. lookahead/controller.py says what for."""

    def note_reader(self, size: int, began: float, now: float, is_disturbed: bool, floor: float) -> None: ...

    def note_replies(self, count: int, size: int, seconds: float, in_flight: int) -> None: ...

    def note_throttling(self) -> None: ...


class Request(ABC):
    """One question to the store, across its attempts."""

    kind = "get"
    route: Route | None = None
    """That of the latest attempt. A URL has none."""
    terms: Terms
    size = 0
    """The bytes of data that it asks for."""
    width = 1
    """How many connections it can use at a time."""
    places = 0
    """How many it has been given."""
    is_metered = True
    """Whether an attempt counts as one request."""
    is_shared = False
    """The shared cache may answer it, so its outcome tells nothing about the store."""
    attempts = 0
    pauses = 0
    attempted_at = 0.0
    has_new_keys = False

    def __init__(self, ref: ObjectRef, context: RequestContext) -> None:
        self.ref, self.context = ref, context
        self.priority = context.priority
        self.began = time.monotonic()

    @property
    def queue(self) -> int:
        return BLIND if self.context.is_blind and self.priority is _BULK else self.priority

    @property
    def is_cancelled(self) -> bool:
        is_promoted = self.priority < self.context.priority
        return not is_promoted and self.context.is_cancelled

    def raise_priority(self, priority: Priority) -> None:
        """A reader's deadline starts when the reader begins to wait."""
        if priority < self.priority:
            self.priority = priority
            self.began = time.monotonic() if priority is _DEMAND else self.began

    @abstractmethod
    def attempt(self) -> None:
        """Start one. Its end has to be reported to `Scheduler.attempt_ended`."""

    @abstractmethod
    def abort(self) -> None:
        """Have the attempt under way end early."""

    @abstractmethod
    def finish(self, outcome: Any) -> None:
        """Take the result of the last attempt, or the failure."""


class Scheduler:
    def __init__(self, loop: Loop, routes: Routes, metrics: Metrics, connection: Connection) -> None:
        self.limiter = ConcurrencyLimiter(connection.usable_connections)
        self.scheme = connection.scheme
        self.answered_at = 0.0
        """When a request last succeeded, on the monotonic clock."""
        self.metadata_seconds = 0.0
        """How long a HEAD or LIST may take, going by the latest ones."""
        self.deadline = connection.retry_deadline
        self.starting = False
        """Somebody waits at a terminal, so give up within seconds."""
        self.terms = Terms(retry.stall_seconds(connection.retry_deadline), gzip=connection.scheme == "gs")
        """For first attempts."""
        self.observer: Observer | None = None
        self._loop, self._routes, self._metrics = loop, routes, metrics
        self._queues: list[OrderedDict[Request, None]] = [OrderedDict() for _ in range(BLIND + 1)]
        self._held: dict[Request, None] = {}
        """Those whose context has no allowance left."""
        self._blind_until = float("-inf")
        self._running: dict[Request, int] = {}
        """With the queue that each came from."""
        self._unfinished = 0
        self._is_dispatching = False
        self._latest_failure: tuple[float, Exception] | None = None
        self._exhausted: LRUCache[tuple[str, ObjectRef], tuple[float, str]] = LRUCache(4096)
        self._exhausted_at = float("-inf")
        self._gzipped: LRUCache[ObjectRef, bool] = LRUCache(4096)
        self._awake_at, self._resumed_at = time.monotonic(), float("-inf")
        loop.call_soon_threadsafe(self._tick)

    @property
    def is_idle(self) -> bool:
        return self._unfinished == len(self._held)

    @property
    def held(self) -> int:
        return len(self._held)

    @property
    def is_failing(self) -> bool:
        """Whether the latest news of the store is a failure."""
        return self._latest_failure is not None and self._latest_failure[0] > self.answered_at

    @property
    def readers_wait(self) -> bool:
        return self.limiter.active > self.limiter.speculative

    def limit_blind(self, places: int) -> None:
        self.limiter.blind_limit = places
        self._dispatch()

    def release_held(self) -> None:
        """Call this after a context's allowance has risen."""
        held, self._held = self._held, {}
        for request in held:
            self._admit(request)

    def backlog(self, priority: Priority, is_blind: bool = False) -> int:
        """How many places the waiting requests would take."""
        return sum([request.width for request in self._queues[BLIND if is_blind else priority]])

    def submit(self, request: Request) -> None:
        self._unfinished += 1
        request.terms = self.terms
        if self._gzipped and request.ref in self._gzipped:
            request.terms = self.terms._replace(gzip=True)
        if request.began - self._exhausted_at < REMEMBERED_SECONDS and (message := self._repeats(request)):
            self._loop.call_soon(self._finish, request, Unavailable(message))
        else:
            self._admit(request)

    def _repeats(self, request: Request) -> str | None:
        """The failure that it follows at once. It may have waited for memory since."""
        failed_at, message = self._exhausted.get((request.kind, request.ref), (float("-inf"), None))
        asked_at = request.began if self.answered_at < failed_at <= request.began else time.monotonic()
        return message if asked_at - failed_at < REMEMBERED_SECONDS else None

    def _admit(self, request: Request) -> None:
        root = request.context.root
        if (
            root.allowance is not None
            and request.context.priority is not _DEMAND
            and not request.is_cancelled
        ):
            if root.allowance <= 0:
                self._held[request] = None
                return
            root.allowance -= 1
        self._enqueue(request)

    def promote(self, request: Request) -> None:
        """Somebody has begun to wait for this request: it goes first, with all its retries."""
        if request.priority is not _DEMAND:
            queue = self._queues[request.queue]
            request.raise_priority(_DEMAND)
            if request in queue:
                del queue[request]
                self._enqueue(request)

    def reconsider(self) -> None:
        """Call this after a context has been promoted or cancelled."""
        self.release_held()
        for request in [request for queue in self._queues for request in queue]:
            if request.context.priority is _DEMAND:
                self.promote(request)
            elif request.is_cancelled and request in self._queues[request.queue]:
                del self._queues[request.queue][request]
                self._finish(request, self._cancelled(request))
        for request in list(self._running):
            if request.is_cancelled:
                request.abort()
            elif request.context.priority is _DEMAND:
                self.promote(request)

    def note_etag(self) -> None:
        """The store has sent an ETag."""
        if not self.terms.needs_etag:
            self.terms = self.terms._replace(needs_etag=True)

    def is_running(self, request: Request) -> bool:
        return request in self._running

    def attempt_ended(self, request: Request, outcome: Any) -> None:
        now = time.monotonic()
        self._leave(request, now)
        if isinstance(outcome, Exception):
            self._note_failure(outcome, now)
            self._after_failure(request, outcome)
        else:
            if not request.is_shared:
                self.answered_at = now
                self._metrics.note_latency(request.kind, now - request.attempted_at)
                if request.kind != "get":
                    self.metadata_seconds = max(now - request.attempted_at, 0.75 * self.metadata_seconds)
            self.limiter.note_replies(1)
            if (observer := self.observer) is not None:
                observer.note_replies(1, request.size, now - request.attempted_at, self.limiter.active + 1)
                if request.size and request.context.priority is _DEMAND:
                    is_disturbed = self.limiter.blind > 0 or self._blind_until > request.began
                    # A shared cache that is busy does no harm while it is still quicker than the origin.
                    floor = self.metadata_seconds if request.is_shared else 0
                    observer.note_reader(request.size, request.began, now, is_disturbed, floor)
            if request.attempts > 1:
                self._learn_from(request)
            self._finish(request, outcome)
        self._dispatch()

    def batch_ended(self, request: Request, seconds: list[float], failure: Exception | None) -> None:
        """For a request that has made many GETs, and retries none. `seconds` is of the good ones."""
        now = time.monotonic()
        self._leave(request, now)
        self.limiter.note_replies(len(seconds))
        if seconds:
            self.answered_at = self.answered_at if request.is_shared else now
            if self.observer is not None:
                self.observer.note_replies(len(seconds), 0, seconds[-1], self.limiter.active)
        if failure:
            self._note_failure(failure, now)
        self._finish(request, None)
        self._dispatch()

    def hand_over(self, batch: Request, request: Request) -> None:
        """One of the GETs of a batch goes on as a request of its own, and takes a place with it."""
        batch.places -= 1
        request.terms, request.route, request.attempted_at = batch.terms, batch.route, batch.attempted_at
        request.attempts = request.places = 1
        self._running[request] = self._running[batch]
        self._unfinished += 1

    def _leave(self, request: Request, now: float) -> None:
        self.limiter.enter(-request.places, queue := self._running.pop(request))
        if queue == BLIND:
            self._blind_until = now

    def _note_failure(self, failure: Exception, now: float) -> None:
        if isinstance(failure, Throttled):
            self._metrics.throttled += 1
            self.limiter.note_throttling(now)
            if self.observer is not None:
                self.observer.note_throttling()
        else:
            self.limiter.note_replies(1)

    def _finish(self, request: Request, outcome: Any) -> None:
        self._unfinished -= 1
        request.finish(outcome)

    def _enqueue(self, request: Request) -> None:
        request.raise_priority(request.context.priority)
        self._queues[request.queue][request] = None
        self._dispatch()

    def _dispatch(self) -> None:
        if self._is_dispatching:  # A request that ends at once has come back here.
            return
        self._is_dispatching = True
        try:
            while queue := self._queues[0] or self._queues[1] or self._queues[2] or self._queues[BLIND]:
                request = next(iter(queue))
                request.places = self.limiter.places_for(
                    request.priority, request.width, request.queue == BLIND
                )
                if not request.places:
                    return
                del queue[request]
                self._start(request)
        finally:
            self._is_dispatching = False

    def _start(self, request: Request) -> None:
        now = time.monotonic()
        if request.is_cancelled:
            return self._finish(request, self._cancelled(request))
        if self._waited(request, now) > self.deadline and (failure := self._outage_since(request)):
            return self._give_up(request, failure)
        if bucket := request.ref.bucket:
            request.route = self._routes.fresh(bucket, now)
            if request.route is None:
                return self._routes.prepare(bucket, partial(self._resume, request))
        queue = self._running[request] = request.queue
        self.limiter.enter(request.places, queue)
        self._metrics.note_request(request.kind, request.is_metered and not request.is_shared)
        request.attempts += 1
        request.attempted_at = now
        try:
            return request.attempt()
        except Exception as error:
            return self.attempt_ended(request, error)

    def _tick(self) -> None:
        self._note_awake(time.monotonic())
        self._loop.call_later(_TICK_SECONDS, self._tick)

    def _note_awake(self, now: float) -> None:
        if now - self._awake_at > _SUSPENDED_SECONDS:
            self._resumed_at = now
        self._awake_at = now

    def _waited(self, request: Request, now: float) -> float:
        """A job may be suspended for hours, which breaks its connections. Its deadlines then start afresh."""
        self._note_awake(now)
        return now - max(request.began, self._resumed_at)

    def _outage_since(self, request: Request) -> Exception | None:
        """The failure of others, if a request has queued behind them and none has been answered."""
        if self._latest_failure and request.ref.bucket and not request.attempts:
            failed_at, failure = self._latest_failure
            if self.answered_at < request.began < failed_at:
                return failure
        return None

    def _resume(self, request: Request, route: Route | Exception) -> None:
        if isinstance(route, Exception):
            request.attempts += 1
            self._after_failure(request, route)
        else:
            self._enqueue(request)

    def _after_failure(self, request: Request, failure: Exception) -> None:
        bucket = request.ref.bucket
        if request.is_cancelled:
            self._finish(request, self._cancelled(request))
        elif isinstance(failure, Cancelled):  # Somebody began to wait for it just as it was aborted.
            self._enqueue(request)
        elif isinstance(failure, HeadUnclear):
            self._finish(request, failure)
        elif isinstance(failure, IfMatchRefused):
            request.terms = request.terms._replace(if_match=False)
            self._enqueue(request)
        elif isinstance(failure, WrongEncoding) and not request.terms.tried_gzip:
            request.terms = request.terms._replace(gzip=not request.terms.gzip, tried_gzip=True)
            self._enqueue(request)
        elif isinstance(failure, Transient):
            self._retry(request, failure)
        elif isinstance(failure, WrongRegion) and bucket:
            self._routes.relocate(bucket, failure.region, partial(self._after_relocation, request, failure))
        elif isinstance(failure, AccessDenied) and bucket:
            keys_are_bad = isinstance(failure, BadCredentials)
            self._routes.reload_credentials(
                bucket, keys_are_bad, partial(self._after_reload, request, failure)
            )
        else:
            self._finish(request, failure)

    def _after_relocation(self, request: Request, failure: Exception, route: Route | Exception) -> None:
        old = request.route
        if isinstance(route, Route) and old and route.region != old.region and request.attempts < 5:
            self._enqueue(request)
        else:
            self._finish(request, failure)

    def _after_reload(self, request: Request, failure: Exception, route: Route | Exception) -> None:
        has_new_keys = isinstance(route, Route) and route.keys != (request.route and request.route.keys)
        verdict = retry.after_denial(failure, has_new_keys, request.has_new_keys, bool(self.answered_at))
        if verdict == "repeat":
            request.has_new_keys = True
            self._enqueue(request)
        elif verdict == "pause":
            self._retry(request, failure)
        else:
            self._finish(request, failure)

    def _retry(self, request: Request, failure: Exception) -> None:
        now = time.monotonic()
        if request.ref.bucket:
            self._latest_failure = now, failure
        request.raise_priority(request.context.priority)
        deadline = self.deadline
        if self.starting and not isinstance(failure, TimedOut):
            deadline = min(deadline, _STARTUP_SECONDS)
        left = deadline - self._waited(request, now)
        is_spent = request.priority is not _DEMAND and request.attempts >= retry.SPECULATIVE_ATTEMPTS
        if is_spent or (left <= 0 and not isinstance(failure, Interrupted)):
            return self._give_up(request, failure)
        self._metrics.retries += 1
        level = logging.WARNING if request.attempts == 5 and not self.starting else logging.DEBUG
        what = f"{request.kind.upper()} {request.ref.uri(self.scheme)}"
        log.log(level, "retrying %s after %d attempts: %s", what, request.attempts, failure)
        if isinstance(failure, Interrupted):
            return self._enqueue(request)
        if isinstance(failure, WrongEncoding):
            request.terms = request.terms._replace(gzip=not request.terms.gzip)
        request.pauses += 1
        pause, timeout = retry.next_attempt(failure, request.pauses, request.terms.timeout, left)
        request.terms = request.terms._replace(timeout=timeout)
        self._loop.call_later(pause, self._enqueue, request)
        return None

    def _give_up(self, request: Request, failure: Exception) -> None:
        what = f"{request.kind.upper()} {request.ref.uri(self.scheme)}"
        when = f"after {request.attempts} attempts" if request.attempts else "behind other requests"
        message = f"{what} still failed {when}: {failure}"
        if request.priority is _DEMAND:
            self._exhausted_at = time.monotonic()
            self._exhausted[request.kind, request.ref] = self._exhausted_at, message
        self._finish(
            request, (BadCredentials if isinstance(failure, BadCredentials) else Unavailable)(message)
        )

    def _learn_from(self, request: Request) -> None:
        """Spare later requests the attempts that this one needed."""
        if not request.terms.if_match:
            self.terms = self.terms._replace(if_match=False)
        if request.terms.gzip and request.terms.tried_gzip:
            self._gzipped[request.ref] = True

    def _cancelled(self, request: Request) -> Cancelled:
        return Cancelled(f"{request.ref.uri(self.scheme)} is no longer wanted")
