"""The server's life, as messages to and from the supervisor."""

import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from s3mountfs import child_messages as messages
from s3mountfs.control import Channel
from s3mountfs.errors import MountError, S3MountError
from s3mountfs.ipc.child import Child, without_collection
from s3mountfs.ipc.mailbox import Descriptor, Mailbox, WorkerSettings
from s3mountfs.server.source import open_source
from s3mountfs.threads import ThreadPool

if TYPE_CHECKING:
    from s3mountfs.cache.chunks import ChunkCache
    from s3mountfs.server.filesystem import Filesystem

log = logging.getLogger(__name__)
_MOST_COMMANDS = 64


class Server:
    _cache: "ChunkCache"
    _filesystem: "Filesystem"
    _mailbox: Mailbox[messages.FromServer, messages.ToServer]

    def __init__(self, child: Child) -> None:
        self._loop, self._mailbox, self._state = child
        self._metrics = child.state.open_metrics()
        self._threads = ThreadPool("server", _MOST_COMMANDS)

    def run(self) -> None:
        self._threads.keep_one()
        self._loop.add_reader(self._mailbox.socket.fileno(), self._receive)
        # uvloop has made it non-blocking, but the later packets of a long message have to be waited for.
        self._mailbox.socket.setblocking(True)
        self._loop.run_forever()

    def _receive(self) -> None:
        message = self._mailbox.receive()
        if message is None:
            self._loop.stop()
        elif isinstance(message, messages.Prepare):
            self._on_thread(partial(self._assemble, message))
        elif isinstance(message, messages.UseWorker):
            self._cache.connect(message.worker, socket.socket(fileno=message.link))
        elif isinstance(message, messages.Mounted):
            self._filesystem.serve(message, self._on_thread)
        else:
            channel = Channel(socket.socket(fileno=message.connection))
            self._on_thread(partial(self._filesystem.attend, channel))

    def _on_thread(self, work: Callable[[], None]) -> None:
        def run() -> None:
            try:
                work()
            except S3MountError as error:
                self._mailbox.send(messages.Failed(error))
            except Exception as error:
                log.exception("The server failed")
                failure = MountError(f"The server failed with {type(error).__name__}.")
                self._mailbox.send(messages.Failed(failure))

        self._threads.start(run)

    def _assemble(self, message: messages.Prepare) -> None:
        def on_cache(cache: "ChunkCache", workers: WorkerSettings) -> None:
            self._cache = cache
            self._mailbox.send(messages.WantWorkers(workers))

        def notify(text: str) -> None:
            self._mailbox.send(messages.Notice(text))

        settings, loop, state, metrics = message.settings, self._loop, self._state, self._metrics
        earlier, catalog = message.earlier or (None, None)
        with without_collection():
            source = open_source(settings, loop, metrics, notify, earlier)
            # These take about as long as the store does to answer.
            from s3mountfs.server.assembly import Assembly
            from s3mountfs.server.filesystem import Filesystem

        assembly = Assembly(settings, loop, state, metrics, notify, earlier, catalog)
        parts = assembly.build(source, message.handoff, on_cache)
        self._filesystem = Filesystem(settings, parts, state, metrics, self._mailbox.send)
        with suppress(OSError):
            os.chdir("/")  # Don't keep the caller's filesystem busy.
        kept = None if parts.catalog is None else Descriptor(parts.catalog.descriptor)
        self._mailbox.send(messages.Prepared(parts.restart_state, kept))
