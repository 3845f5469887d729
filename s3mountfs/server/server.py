"""The server's life, as messages to and from the supervisor."""

import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from s3mountfs import child_messages as messages
from s3mountfs.cache.chunks import ChunkCache
from s3mountfs.cache.shared.filling import SharedCacheFiller
from s3mountfs.checkpoints.mounts import store_of
from s3mountfs.config import Settings
from s3mountfs.control import Channel, Handler, Message
from s3mountfs.errors import MountError, S3MountError
from s3mountfs.fs.expiry import KernelNames
from s3mountfs.fs.operations import AnswerIoctl, Operations
from s3mountfs.fuse import fusepy_driver
from s3mountfs.fuse.device import Device
from s3mountfs.fuse.kernel_driver import KernelDriver
from s3mountfs.ipc.child import Child
from s3mountfs.ipc.control_server import Conversation
from s3mountfs.ipc.mailbox import Descriptor, Mailbox, WorkerSettings
from s3mountfs.namespace.manifest.opening import changed_manifest
from s3mountfs.server.assembly import Assembly, Parts, build_operations, kernel_ttl, ownership
from s3mountfs.server.channel import MountChannel
from s3mountfs.server.checkpoints import find_checkpoints
from s3mountfs.server.warming import Warming
from s3mountfs.threads import ThreadPool

log = logging.getLogger(__name__)
_GAUGE_SECONDS = 0.25
_MOST_COMMANDS = 64


class Server:
    _settings: Settings
    _cache: ChunkCache
    _parts: Parts
    _operations: Operations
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
            self._settings = message.settings
            self._on_thread(partial(self._assemble, message))
        elif isinstance(message, messages.UseWorker):
            self._cache.connect(message.worker, socket.socket(fileno=message.link))
        elif isinstance(message, messages.Mounted):
            self._serve(message)
        else:
            handlers = {
                **self._reader_commands(),
                "warm": self._warm,
                "idle": self._idle,
                "changed_manifest": self._changed_manifest,
            }
            channel = Channel(socket.socket(fileno=message.connection))
            self._on_thread(partial(Conversation(handlers, {}).hold, channel))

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
        def on_cache(cache: ChunkCache, workers: WorkerSettings) -> None:
            self._cache = cache
            self._mailbox.send(messages.WantWorkers(workers))

        def notify(text: str) -> None:
            self._mailbox.send(messages.Notice(text))

        earlier, catalog = message.earlier or (None, None)
        assembly = Assembly(
            message.settings, self._loop, self._state, self._metrics, notify, earlier, catalog
        )
        self._parts = assembly.build(message.handoff, on_cache)
        with suppress(OSError):
            os.chdir("/")  # Don't keep the caller's filesystem busy.
        self._loop.call_soon_threadsafe(self._update_gauges)
        kept = self._parts.catalog
        self._mailbox.send(
            messages.Prepared(
                self._parts.restart_state, None if kept is None else Descriptor(kept.descriptor)
            )
        )

    def _serve(self, message: messages.Mounted) -> None:
        answer_ioctl = MountChannel(self._loop, self._parts.lookahead, self._reader_commands()).answer
        if self._settings.driver == "fusepy":
            self._serve_through_fusepy(message, answer_ioctl)
        else:
            self._serve_kernel(message, answer_ioctl)

    def _serve_through_fusepy(self, message: messages.Mounted, answer_ioctl: AnswerIoctl) -> None:
        settings = self._settings
        kernel = KernelNames(self._parts.inodes, lambda node, path: None)  # It caches none under this driver.
        self._operations = build_operations(settings, self._parts, self._metrics, kernel)
        driver = fusepy_driver.FusepyDriver(
            self._operations, ownership(settings), settings.kernel_read_ahead, answer_ioctl, self._on_init
        )

        def serve() -> None:
            fusepy_driver.serve(driver, message.device)
            self._mailbox.send(messages.Unmounted())

        self._on_thread(serve)

    def _serve_kernel(self, message: messages.Mounted, answer_ioctl: AnswerIoctl) -> None:
        settings, inodes = self._settings, self._parts.inodes
        on_unmount = partial(self._mailbox.send, messages.Unmounted())
        device = Device(self._loop, message.device, self._state, inodes, on_unmount)
        kernel = KernelNames(inodes, device.expire)
        self._operations = build_operations(settings, self._parts, self._metrics, kernel)
        KernelDriver(
            device,
            self._operations,
            self._state.listings,
            ownership(settings),
            kernel_ttl(settings),
            settings.kernel_read_ahead,
            answer_ioctl,
            self._on_init,
        ).serve()
        if message.is_initialised:
            self._on_init()

    def _on_init(self, failure: MountError | None = None) -> None:
        self._mailbox.send(messages.Failed(failure) if failure else messages.Serving())

    def _update_gauges(self) -> None:
        metrics, disk = self._metrics, self._cache.disk
        waits = (lookahead := self._parts.lookahead).waits.summarise()
        metrics.wait_share = waits.share
        metrics.set_lookahead(lookahead.describe(), lookahead.advice(waits))
        metrics.memory_used = self._cache.table.used
        metrics.disk_used, metrics.disk_limit = (disk.used(), disk.limit) if disk else (0, 0)
        self._loop.call_later(_GAUGE_SECONDS, self._update_gauges)

    # Commands

    def _reader_commands(self) -> dict[str, Handler]:
        """Those that whoever may read the mount can give."""
        return {"refresh": self._refresh, "checkpoints": self._checkpoints}

    def _refresh(self, arguments: Message) -> Iterator[Message]:
        # An upload names its store, since another may have a bucket of the same name.
        if arguments.get("store") in (None, store_of(self._parts.store.endpoint)):
            self._operations.expiry.refresh(arguments["path"])
        return iter(())

    def _checkpoints(self, arguments: Message) -> Iterator[Message]:
        found = find_checkpoints(self._settings, self._parts, arguments["path"])
        self._operations.expiry.refresh(arguments["path"])
        return (one.to_message() for one in found)

    def _warm(self, arguments: Message) -> Iterator[Message]:
        parts = self._parts
        shared = parts.cache.shared
        filler = SharedCacheFiller(shared, parts.cache.workers) if shared else None
        warming = Warming(parts.namespace, parts.reader, parts.store.runtime, filler)
        return warming.run(arguments["paths"], *arguments.get("shard", (0, 1)))

    def _changed_manifest(self, _: Message) -> Iterator[Message]:
        parts = self._parts
        yield {"location": parts.catalog and changed_manifest(parts.catalog, parts.store, parts.reader)}

    def _idle(self, _: Message) -> Iterator[Message]:
        yield {"idle": self._parts.is_idle()}
