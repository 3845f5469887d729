"""Asks again about expired metadata. While the store is down the old answer serves, so cached files open."""

import time
from collections.abc import Callable
from concurrent.futures import Future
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
        if self._overdue and not self._overdue[0].done() and self._store.answered_at < self._overdue[1]:
            return old
        renewal = self._store.tasks.submit(ask, DEMAND)
        try:
            return renewal.result(_TIMEOUT_SECONDS)
        except TimeoutError:
            self._overdue = renewal, time.monotonic()
        except Unavailable:
            pass
        return old
