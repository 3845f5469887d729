"""Decides when each request to the store makes an attempt. A mount has one, on the server's loop.

A request waits in the queue of its priority until there is a slot, and makes one attempt there, in this
process or in a worker. A failed attempt gives up its slot, and the request queues again after a pause. So
priorities, the connection limit, throttling and the only retry loop hold for the mount as a whole.
"""

import logging
import time
from collections import OrderedDict
from functools import partial
from typing import Any, Protocol

from cachetools import LRUCache

from s3mountfs.errors import Unavailable
from s3mountfs.eventloop import Loop
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, Priority
from s3mountfs.store import retry
from s3mountfs.store.backend import Request
from s3mountfs.store.connection import Connection
from s3mountfs.store.failures import BadCredentials, Cancelled, Interrupted, Throttled, TimedOut
from s3mountfs.store.retry import REMEMBERED_SECONDS
from s3mountfs.store.runtime.limiter import BLIND, ConcurrencyLimiter

log = logging.getLogger(__name__)

_STARTUP_SECONDS = 3.0
_TICK_SECONDS, _SUSPENDED_SECONDS = 0.5, 2.0
_DEMAND, _BULK = Priority.DEMAND, Priority.BULK


class Observer(Protocol):
    """Hears how requests fare. lookahead/controller.py says what for."""

    def note_reader(self, size: int, began: float, now: float, is_disturbed: bool, floor: float) -> None: ...

    def note_replies(self, count: int, size: int, seconds: float, in_flight: int) -> None: ...

    def note_throttling(self) -> None: ...


def _queue_of(request: Request) -> int:
    return BLIND if request.context.is_blind and request.priority is _BULK else request.priority


class Scheduler:
    def __init__(
        self, loop: Loop, metrics: Metrics, connection: Connection, observer: Observer | None = None
    ) -> None:
        self.limiter = ConcurrencyLimiter(connection.usable_connections)
        self.scheme = connection.scheme
        self.answered_at = 0.0
        """When a request last succeeded, on the monotonic clock."""
        self.metadata_seconds = 0.0
        """How long a HEAD or LIST may take, going by the latest ones."""
        self.deadline = connection.retry_deadline
        self.starting = False
        """Somebody waits at a terminal, so give up within seconds."""
        self._loop, self._metrics, self._observer = loop, metrics, observer
        self._queues: list[OrderedDict[Request, None]] = [OrderedDict() for _ in range(BLIND + 1)]
        self._held: dict[Request, None] = {}
        """The requests that are held back, because their context has no allowance left."""
        self._blind_until = float("-inf")
        self._running: dict[Request, int] = {}
        """The requests in an attempt, with the queue that each came from."""
        self._unfinished = 0
        self._is_dispatching = False
        self._latest_failure: tuple[float, Exception] | None = None
        self._exhausted: LRUCache[tuple[str, ObjectRef], tuple[float, str]] = LRUCache(4096)
        self._exhausted_at = float("-inf")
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

    def limit_blind(self, slots: int) -> None:
        self.limiter.blind_limit = slots
        self._dispatch()

    def release_held(self) -> None:
        """Call this after a context's allowance has risen."""
        held, self._held = self._held, {}
        for request in held:
            self._admit(request)

    def backlog(self, priority: Priority, is_blind: bool = False) -> int:
        """How many slots the waiting requests would take."""
        return sum([request.width for request in self._queues[BLIND if is_blind else priority]])

    def submit(self, request: Request) -> None:
        self._unfinished += 1
        request.options = request.backend.options_for(request.ref)
        if request.began - self._exhausted_at < REMEMBERED_SECONDS and (message := self._repeats(request)):
            self._loop.call_soon(self._finish, request, Unavailable(message))
        else:
            self._admit(request)

    def _repeats(self, request: Request) -> str | None:
        """The message of the same request, if that has just given up. This one may have waited for memory."""
        failed_at, message = self._exhausted.get((request.kind, request.ref), (float("-inf"), None))
        asked_at = request.began if self.answered_at < failed_at <= request.began else time.monotonic()
        return message if asked_at - failed_at < REMEMBERED_SECONDS else None

    def _admit(self, request: Request) -> None:
        root = request.context.root
        is_speculative = request.context.priority is not _DEMAND
        if root.allowance is not None and is_speculative and not request.is_cancelled:
            if root.allowance <= 0:
                self._held[request] = None
                return
            root.allowance -= 1
        self._enqueue(request)

    def promote(self, request: Request) -> None:
        """Somebody has begun to wait for this request: it goes first, with all its retries."""
        if request.priority is not _DEMAND:
            queue = self._queues[_queue_of(request)]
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
            elif request.is_cancelled and request in self._queues[_queue_of(request)]:
                del self._queues[_queue_of(request)][request]
                self._finish(request, self._cancelled(request))
        for request in list(self._running):
            if request.is_cancelled:
                request.abort()
            elif request.context.priority is _DEMAND:
                self.promote(request)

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
            if (observer := self._observer) is not None:
                observer.note_replies(1, request.size, now - request.attempted_at, self.limiter.active + 1)
                if request.size and request.context.priority is _DEMAND:
                    is_disturbed = self.limiter.blind > 0 or self._blind_until > request.began
                    # A shared cache that is busy does no harm while it is still quicker than the origin.
                    floor = self.metadata_seconds if request.is_shared else 0
                    observer.note_reader(request.size, request.began, now, is_disturbed, floor)
            if request.attempts > 1:
                request.backend.note_recovery(request)
            self._finish(request, outcome)
        self._dispatch()

    def batch_ended(self, request: Request, seconds: list[float], failure: Exception | None) -> None:
        """For a request that has made many GETs, and retries none. `seconds` is of the good ones."""
        now = time.monotonic()
        self._leave(request, now)
        self.limiter.note_replies(len(seconds))
        if seconds:
            self.answered_at = self.answered_at if request.is_shared else now
            if self._observer is not None:
                self._observer.note_replies(len(seconds), 0, seconds[-1], self.limiter.active)
        if failure:
            self._note_failure(failure, now)
        self._finish(request, None)
        self._dispatch()

    def hand_over(self, batch: Request, request: Request) -> None:
        """One of the GETs of a batch goes on as a request of its own, and takes a slot with it."""
        batch.slots -= 1
        request.options, request.route, request.attempted_at = batch.options, batch.route, batch.attempted_at
        request.attempts = request.slots = 1
        self._running[request] = self._running[batch]
        self._unfinished += 1

    def _leave(self, request: Request, now: float) -> None:
        self.limiter.enter(-request.slots, queue := self._running.pop(request))
        if queue == BLIND:
            self._blind_until = now

    def _note_failure(self, failure: Exception, now: float) -> None:
        if isinstance(failure, Throttled):
            self._metrics.throttled += 1
            self.limiter.note_throttling(now)
            if self._observer is not None:
                self._observer.note_throttling()
        else:
            self.limiter.note_replies(1)

    def _finish(self, request: Request, outcome: Any) -> None:
        self._unfinished -= 1
        request.finish(outcome)

    def _enqueue(self, request: Request) -> None:
        request.raise_priority(request.context.priority)
        self._queues[_queue_of(request)][request] = None
        self._dispatch()

    def _dispatch(self) -> None:
        if self._is_dispatching:  # A request that ends at once has come back here.
            return
        self._is_dispatching = True
        try:
            while queue := self._queues[0] or self._queues[1] or self._queues[2] or self._queues[BLIND]:
                request = next(iter(queue))
                request.slots = self.limiter.slots_for(
                    request.priority, request.width, _queue_of(request) == BLIND
                )
                if not request.slots:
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
        request.route = request.backend.route(request.ref.bucket, now)
        if request.route is None:
            return request.backend.prepare(request.ref.bucket, partial(self._resume, request))
        queue = self._running[request] = _queue_of(request)
        self.limiter.enter(request.slots, queue)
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
        if self._latest_failure and request.backend.is_one_service and not request.attempts:
            failed_at, failure = self._latest_failure
            if self.answered_at < request.began < failed_at:
                return failure
        return None

    def _resume(self, request: Request, route: object) -> None:
        if isinstance(route, Exception):
            request.attempts += 1
            self._after_failure(request, route)
        else:
            self._enqueue(request)

    def _after_failure(self, request: Request, failure: Exception) -> None:
        if request.is_cancelled:
            self._finish(request, self._cancelled(request))
        elif isinstance(failure, Cancelled):  # Somebody began to wait for it just as it was aborted.
            self._enqueue(request)
        else:
            request.backend.judge(request, failure, partial(self._follow, request, failure))

    def _follow(self, request: Request, failure: Exception, verdict: retry.Verdict) -> None:
        if verdict == "repeat":
            self._enqueue(request)
        elif verdict == "pause":
            self._retry(request, failure)
        else:
            self._finish(request, failure)

    def _retry(self, request: Request, failure: Exception) -> None:
        now = time.monotonic()
        if request.backend.is_one_service:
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
        request.pauses += 1
        pause, timeout = retry.next_attempt(failure, request.pauses, request.options.timeout, left)
        request.options = request.options._replace(timeout=timeout)
        self._loop.call_later(pause, self._enqueue, request)
        return None

    def _give_up(self, request: Request, failure: Exception) -> None:
        what = f"{request.kind.upper()} {request.ref.uri(self.scheme)}"
        when = f"after {request.attempts} attempts" if request.attempts else "behind other requests"
        message = f"{what} still failed {when}: {failure}"
        if request.priority is _DEMAND:
            self._exhausted_at = time.monotonic()
            self._exhausted[request.kind, request.ref] = self._exhausted_at, message
        error = (BadCredentials if isinstance(failure, BadCredentials) else Unavailable)(message)
        error.__cause__ = failure
        self._finish(request, error)

    def _cancelled(self, request: Request) -> Cancelled:
        return Cancelled(f"{request.ref.uri(self.scheme)} is no longer wanted")
