"""Asks again about expired metadata. While the store is down the old answer serves, so cached files open."""

import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from s3mountfs.errors import Unavailable
from s3mountfs.model import DEMAND, Priority, RequestContext
from s3mountfs.store.store import Store

T = TypeVar("T")
_TIMEOUT_SECONDS = 3.0


class Renewals:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._overdue: tuple[Future[Any], float] | None = None
        """A renewal that goes on in the background, and when we stopped waiting for it."""

    def renew(self, ask: Callable[[], T], old: T, context: RequestContext = DEMAND) -> T:
        if context.priority is not Priority.DEMAND:  # Nobody waits, so there is no call for an old answer.
            return ask()
        if self.is_store_down:
            return old
        renewal = self._store.tasks.submit(ask, DEMAND)
        if self.wait(renewal, _TIMEOUT_SECONDS):
            with suppress(Unavailable):
                return renewal.result()
        return old

    @property
    def is_store_down(self) -> bool:
        """Whether a renewal is overdue, and the store has answered nothing since. Another would only wait."""
        overdue = self._overdue
        return overdue is not None and not overdue[0].done() and self._store.answered_at < overdue[1]

    def wait(self, renewal: Future[Any], seconds: float) -> bool:
        """Whether it has ended in time. If not, it is overdue."""
        if futures.wait([renewal], seconds).done:
            return True
        self._overdue = renewal, time.monotonic()
        return False
