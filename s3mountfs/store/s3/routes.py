"""The loop's view of the routes: at hand while they are fresh, and renewed on a thread.

boto3 may wait minutes for a token service, and for ever for a credential_process. Readers do not:
the last route serves meanwhile, as its keys are renewed well before they expire.
"""

import time
from collections.abc import Callable
from functools import partial

from s3mountfs.eventloop import Done, Loop
from s3mountfs.store.failures import Transient
from s3mountfs.store.s3.client import S3Route
from s3mountfs.store.s3.router import Router
from s3mountfs.threads import ThreadPool

_PATIENCE_SECONDS = 10.0
_RENEW_AFTER = 10.0
_USE_FOR = 30.0
"""boto3 renews keys at least 45 s before they expire."""


class Routes:
    def __init__(self, loop: Loop, router: Router, threads: ThreadPool) -> None:
        self._loop, self._router, self._threads = loop, router, threads
        self._known: dict[str, tuple[S3Route, float]] = {}
        self._waiting: dict[tuple[str, object], list[Done[S3Route]]] = {}
        self._is_overdue = False

    def latest(self, bucket: str) -> S3Route | None:
        return self._known[bucket][0] if bucket in self._known else None

    def fresh(self, bucket: str, now: float) -> S3Route | None:
        route, since = self._known.get(bucket) or (None, now)
        if now - since > _RENEW_AFTER and (bucket, None) not in self._waiting:
            self.prepare(bucket, lambda _: None)
        return route if now - since < _USE_FOR or self._is_overdue else None

    def prepare(self, bucket: str, done: Done[S3Route]) -> None:
        self._ask(bucket, None, lambda: None, done)

    def relocate(self, bucket: str, region: str, done: Done[S3Route]) -> None:
        self._ask(bucket, region, partial(self._router.relocate, bucket, region), done)

    def reload_credentials(self, bucket: str, keys_are_bad: bool, done: Done[S3Route]) -> None:
        self._ask(bucket, keys_are_bad, partial(self._router.reload_credentials, keys_are_bad), done)

    def _ask(self, bucket: str, reason: object, first: Callable[[], None], done: Done[S3Route]) -> None:
        """Those who ask for the same reason at the same time share one thread."""

        def work() -> S3Route:
            first()
            return self._router.route(bucket)

        def finish(outcome: S3Route | Exception) -> None:
            if isinstance(outcome, S3Route):
                old = self.latest(bucket)
                outcome = old if old and old == outcome else outcome  # Workers are sent only what is new.
                self._known[bucket] = outcome, time.monotonic()
            self._is_overdue = False
            for waiter in self._waiting.pop((bucket, reason)):
                waiter(outcome)

        def stop_waiting(waiters: list[Done[S3Route]]) -> None:
            if self._waiting.get((bucket, reason)) is waiters:
                self._is_overdue = True
                self._loop.call_later(_PATIENCE_SECONDS, stop_waiting, waiters)
                late, waiters[:] = waiters.copy(), []
                for waiter in late:
                    waiter(
                        self.latest(bucket) or Transient("the credentials or the address are slow to come")
                    )

        if (bucket, reason) in self._waiting:
            self._waiting[bucket, reason].append(done)
        else:
            waiters = self._waiting[bucket, reason] = [done]
            self._loop.call_later(_PATIENCE_SECONDS, stop_waiting, waiters)
            self._threads.run(work, self._loop, finish)
