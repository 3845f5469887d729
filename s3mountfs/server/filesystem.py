"""Serves the kernel through a driver, and answers commands."""

from collections.abc import Callable, Iterator
from functools import partial

from s3mountfs import child_messages as messages
from s3mountfs.cache.shared.filling import SharedCacheFiller
from s3mountfs.checkpoints.mounts import store_of
from s3mountfs.config import Settings
from s3mountfs.control import Channel, Handler, Message
from s3mountfs.errors import MountError
from s3mountfs.fs.expiry import KernelNames
from s3mountfs.fs.operations import AnswerIoctl, Operations
from s3mountfs.fuse import fusepy_driver
from s3mountfs.fuse.device import Device
from s3mountfs.fuse.kernel_driver import KernelDriver
from s3mountfs.ipc.control_server import Conversation
from s3mountfs.ipc.state import SharedState
from s3mountfs.metrics import Metrics
from s3mountfs.namespace.manifest.opening import changed_manifest
from s3mountfs.server.assembly import Parts, build_operations, kernel_ttl, ownership
from s3mountfs.server.channel import MountChannel
from s3mountfs.server.checkpoints import find_checkpoints
from s3mountfs.server.warming import Warming

_GAUGE_SECONDS = 0.25
_OnThread = Callable[[Callable[[], None]], None]


class Filesystem:
    _operations: Operations

    def __init__(
        self,
        settings: Settings,
        parts: Parts,
        state: SharedState,
        metrics: Metrics,
        report: Callable[[messages.FromServer], None],
    ) -> None:
        self._settings, self._parts, self._state, self._metrics = settings, parts, state, metrics
        self._loop, self._report = parts.store.runtime.loop, report

    def serve(self, message: messages.Mounted, on_thread: _OnThread) -> None:
        self._update_gauges()
        answer_ioctl = MountChannel(self._loop, self._parts.lookahead, self._reader_commands()).answer
        if self._settings.driver == "fusepy":
            self._serve_through_fusepy(message, answer_ioctl, on_thread)
        else:
            self._serve_kernel(message, answer_ioctl)

    def attend(self, channel: Channel) -> None:
        """On a thread: answer the command of the mount's owner."""
        handlers = {"warm": self._warm, "idle": self._idle, "changed_manifest": self._changed_manifest}
        Conversation(self._reader_commands() | handlers, {}).hold(channel)

    def _serve_through_fusepy(
        self, message: messages.Mounted, answer_ioctl: AnswerIoctl, on_thread: _OnThread
    ) -> None:
        settings = self._settings
        kernel = KernelNames(self._parts.inodes, lambda node, path: None)  # It caches none under this driver.
        self._operations = build_operations(settings, self._parts, self._metrics, kernel)
        driver = fusepy_driver.FusepyDriver(
            self._operations, ownership(settings), settings.kernel_read_ahead, answer_ioctl, self._on_init
        )

        def serve() -> None:
            fusepy_driver.serve(driver, message.device)
            self._report(messages.Unmounted())

        on_thread(serve)

    def _serve_kernel(self, message: messages.Mounted, answer_ioctl: AnswerIoctl) -> None:
        settings, inodes = self._settings, self._parts.inodes
        on_unmount = partial(self._report, messages.Unmounted())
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
        self._report(messages.Failed(failure) if failure else messages.Serving())

    def _update_gauges(self) -> None:
        metrics, disk = self._metrics, self._parts.cache.disk
        waits = (lookahead := self._parts.lookahead).waits.summarise()
        metrics.wait_share = waits.share
        metrics.set_lookahead(lookahead.describe(), lookahead.advice(waits))
        metrics.memory_used = self._parts.cache.table.used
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
