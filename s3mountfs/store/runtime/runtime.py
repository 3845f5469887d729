"""The loop, the scheduler and the threads of one store.

The loop's thread owns the scheduler, the transport and every Request. Other threads reach them only through
`ask`, `reconsider` or `eventloop`. Any thread may use `tasks` and `renewals`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import uvloop

from s3mountfs import eventloop
from s3mountfs.eventloop import Done, Loop
from s3mountfs.metrics import Metrics
from s3mountfs.model import ObjectRef, RequestContext
from s3mountfs.store.backend import Attempt, AttemptOptions, Backend, Client, Request
from s3mountfs.store.connection import Connection
from s3mountfs.store.http.transport import Transport
from s3mountfs.store.runtime.renewals import Renewals
from s3mountfs.store.runtime.scheduler import Observer, Scheduler
from s3mountfs.store.runtime.tasks import TaskPool
from s3mountfs.threads import start_thread

Start = Callable[[Any, AttemptOptions, Done[Any]], Attempt]
"""Makes an attempt with the backend's own kind of client."""


class Runtime:
    def __init__(
        self,
        connection: Connection,
        metrics: Metrics,
        loop: Loop | None = None,
        observer: Observer | None = None,
    ) -> None:
        """Call this on a thread. Without a running `loop`, it runs one of its own."""
        self._owns_loop, self.loop = loop is None, loop or uvloop.new_event_loop()
        if self._owns_loop:
            start_thread("store", self.loop.run_forever)
        self.scheduler = Scheduler(self.loop, metrics, connection, observer)
        self.tasks = TaskPool(connection.usable_connections, self.reconsider)
        self.renewals = Renewals(self.tasks.renewals, self.scheduler)
        self.transport = eventloop.call(
            self.loop, partial(Transport, self.loop, connection.usable_connections)
        )
        self._clients: dict[str, tuple[object, Client]] = {}

    def reconsider(self) -> None:
        """Call this after a context has been promoted or cancelled."""
        self.loop.call_soon_threadsafe(self.scheduler.reconsider)

    def ask(self, backend: Backend, kind: str, ref: ObjectRef, context: RequestContext, start: Start) -> Any:
        """Wait for a request whose attempts run in this process."""
        request = partial(_LocalRequest, self, backend, kind, ref, context, start)
        return eventloop.wait_for(self.loop, lambda done: self.scheduler.submit(request(done)))

    def client_for(self, request: Request) -> Client:
        route = request.route
        assert route is not None
        if (known := self._clients.get(route.bucket)) is None or known[0] is not route:
            known = self._clients[route.bucket] = route, route.connect(self.transport)
        return known[1]

    def close(self) -> None:
        eventloop.call(self.loop, self.transport.close)
        if self._owns_loop:
            self.loop.call_soon_threadsafe(self.loop.stop)


class _LocalRequest(Request):
    _attempt: Attempt | None = None

    def __init__(
        self,
        runtime: Runtime,
        backend: Backend,
        kind: str,
        ref: ObjectRef,
        context: RequestContext,
        start: Start,
        done: Done[Any],
    ) -> None:
        super().__init__(backend, ref, context)
        self.kind, self._runtime, self._start, self._done = kind, runtime, start, done

    def attempt(self) -> None:
        ended = partial(self._runtime.scheduler.attempt_ended, self)
        self._attempt = self._start(self._runtime.client_for(self), self.options, ended)

    def abort(self) -> None:
        if self._attempt:
            self._attempt.cancel()

    def finish(self, outcome: Any) -> None:
        self._attempt = None  # Breaks the cycle, so that the body goes at once.
        self._done(outcome)
