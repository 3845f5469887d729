"""Asks again about what is known. While the store is down the old answer serves, so cached files open.

A store has one of these, so that an outage costs one wait in all.
"""

import logging
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from s3mountfs.errors import Unavailable
from s3mountfs.model import DEMAND, Priority, RequestContext
from s3mountfs.store.concurrency.tasks import Task
from s3mountfs.threads import ThreadPool

log = logging.getLogger(__name__)
T = TypeVar("T")
_SHORTEST_WAIT, _LONGEST_WAIT = 5.0, 20.0
_HEDGE_AFTER = 1.0
_SECONDS_BETWEEN_PROBES = 1.0
_PROBE_WAIT = 0.25


class Responsiveness(Protocol):
    answered_at: float
    metadata_seconds: float


class Renewals:
    def __init__(self, threads: ThreadPool, store: Responsiveness) -> None:
        self._threads, self._store = threads, store
        self._overdue: tuple[Future[Any], float] | None = None
        """A renewal that goes on in the background, and when we stopped waiting for it."""
        self._probed_at = float("-inf")

    @property
    def is_store_down(self) -> bool:
        """Whether a renewal is overdue, and the store has answered nothing since. Another would only wait."""
        overdue = self._overdue
        return overdue is not None and not overdue[0].done() and self._store.answered_at < overdue[1]

    def renew(
        self, ask: Callable[[], T], old: T, context: RequestContext = DEMAND, *, hedged: bool = False
    ) -> T:
        """`hedged` asks a second time after a moment, in case one dead connection is all that is wrong."""
        if context.priority is not Priority.DEMAND:  # Nobody waits, so there is no call for an old answer.
            return ask()
        if self.is_store_down:
            return _result(self._probe(ask), old)
        renewals, since = [self.start(ask)], time.monotonic()
        patience = min(max(2 * self._store.metadata_seconds, _SHORTEST_WAIT), _LONGEST_WAIT)
        if hedged and not _first_done(renewals, _HEDGE_AFTER):
            renewals.append(self.start(ask))
        while not (renewal := _first_done(renewals, since + patience - time.monotonic())):
            if self._store.answered_at < since:
                if not self.is_store_down:
                    log.warning(
                        "The store does not answer, so files open in the versions at hand until it does."
                    )
                self._overdue = renewals[0], time.monotonic()
                return old
            since = self._store.answered_at + 1e-6  # It answers others, so it is only slow.
        return _result(renewal, old)

    def start(self, ask: Callable[[], T]) -> Future[T]:
        self._threads.start((task := Task(ask)).run)
        return task

    def _probe(self, ask: Callable[[], T]) -> Future[T] | None:
        """The overdue request may be in a long timeout when the store comes back.

        After a pause, the store may have been back for a while, so this then waits a moment for the answer.
        """
        now = time.monotonic()
        idle = now - max(self._probed_at, self._overdue[1] if self._overdue else now)
        if idle < _SECONDS_BETWEEN_PROBES or self._threads.is_full:
            return None
        self._probed_at, probe = now, self.start(ask)
        is_after_pause = idle >= 2 * _SECONDS_BETWEEN_PROBES
        return _first_done([probe], is_after_pause * max(_PROBE_WAIT, 2 * self._store.metadata_seconds))


def _result(renewal: Future[T] | None, old: T) -> T:
    with suppress(Unavailable):
        return renewal.result() if renewal else old
    return old


def _first_done(renewals: list[Future[T]], seconds: float) -> Future[T] | None:
    return next(iter(futures.wait(renewals, max(seconds, 0), futures.FIRST_COMPLETED).done), None)
