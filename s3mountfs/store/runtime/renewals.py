"""Asks again about what is known. While the store is down the old answer serves, so cached files open.

A store has one of these, so that an outage costs one wait in all.
"""

import logging
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from s3mountfs.errors import Unavailable
from s3mountfs.model import DEMAND, Priority, RequestContext
from s3mountfs.store.runtime.scheduler import Scheduler
from s3mountfs.store.runtime.tasks import Task
from s3mountfs.threads import ThreadPool

log = logging.getLogger(__name__)
T = TypeVar("T")
_SHORTEST_WAIT, _LONGEST_WAIT = 5.0, 20.0
_HEDGE_AFTER = 1.0
_SECONDS_BETWEEN_PROBES = 1.0
_PROBE_WAIT = 0.25


class Overdue:
    """The latest request that a caller has stopped waiting for. It goes on in the background."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self.since = scheduler, float("-inf")
        self._request: Future[Any] | None = None

    def note(self, request: Future[Any]) -> None:
        self._request, self.since = request, time.monotonic()

    @property
    def is_unanswered(self) -> bool:
        """Whether the store has answered nothing since, so that another request would only wait too."""
        return bool(self._request and not self._request.done() and self._scheduler.answered_at < self.since)


class Renewals:
    def __init__(self, threads: ThreadPool, scheduler: Scheduler) -> None:
        self._threads, self._scheduler, self._overdue = threads, scheduler, Overdue(scheduler)
        self._probed_at = float("-inf")

    def renew(
        self, ask: Callable[[], T], old: T, context: RequestContext = DEMAND, *, hedged: bool = False
    ) -> T:
        """`hedged` asks a second time after a moment, in case one dead connection is all that is wrong."""
        if context.priority is not Priority.DEMAND:  # Nobody waits, so there is no call for an old answer.
            return ask()
        if self._overdue.is_unanswered:
            return _result(self._probe(ask), old)
        renewals, since = [self.start(ask)], time.monotonic()
        patience = min(max(2 * self._scheduler.metadata_seconds, _SHORTEST_WAIT), _LONGEST_WAIT)
        if hedged and not _first_done(renewals, _HEDGE_AFTER):
            renewals.append(self.start(ask))
        while not (renewal := _first_done(renewals, since + patience - time.monotonic())):
            if self._scheduler.answered_at < since:
                if not self._overdue.is_unanswered:
                    log.warning(
                        "The store does not answer, so files open in the versions at hand until it does."
                    )
                self._overdue.note(renewals[0])
                return old
            since = self._scheduler.answered_at + 1e-6  # It answers others, so it is only slow.
        return _result(renewal, old)

    def start(self, ask: Callable[[], T]) -> Future[T]:
        self._threads.start((task := Task(ask)).run)
        return task

    def _probe(self, ask: Callable[[], T]) -> Future[T] | None:
        """The overdue request may be in a long timeout when the store comes back.

        After a pause, the store may have been back for a while, so this then waits a moment for the answer.
        """
        now = time.monotonic()
        idle = now - max(self._probed_at, self._overdue.since)
        if idle < _SECONDS_BETWEEN_PROBES or self._threads.is_full:
            return None
        self._probed_at, probe = now, self.start(ask)
        is_after_pause = idle >= 2 * _SECONDS_BETWEEN_PROBES
        return _first_done([probe], is_after_pause * max(_PROBE_WAIT, 2 * self._scheduler.metadata_seconds))


def _result(renewal: Future[T] | None, old: T) -> T:
    with suppress(Unavailable):
        return renewal.result() if renewal else old
    return old


def _first_done(renewals: list[Future[T]], seconds: float) -> Future[T] | None:
    return next(iter(futures.wait(renewals, max(seconds, 0), futures.FIRST_COMPLETED).done), None)
