"""Keeps a server and its workers running for as long as the filesystem is mounted.

The supervisor holds the connection to the kernel, so while a child is being replaced, readers wait instead of
failing. A worker is replaced alone. A server takes its workers with it, since only it knew what they hold.
If a child keeps dying, the connection is closed: readers then get errors, and never an empty folder.
child_messages.py lists the messages that pass between them.
"""

import logging
import os
import select
import signal
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from s3mountfs import child_messages as messages
from s3mountfs import control
from s3mountfs.config import Settings
from s3mountfs.control import Channel, MountInfo
from s3mountfs.errors import MountError
from s3mountfs.host import mounting
from s3mountfs.host.jobs import jobs_on
from s3mountfs.host.mountpoint import clear_dead_mounts, reveal_folder, unmount
from s3mountfs.ipc.mailbox import Descriptor, WorkerSettings
from s3mountfs.ipc.state import MOST_DEATHS, SharedState, memory_file
from s3mountfs.supervisor.children import CHECK_SECONDS, ChildProcess
from s3mountfs.supervisor.lifetime import Lifetime
from s3mountfs.threads import when_there_is_room

log = logging.getLogger(__name__)

_SHORT_LIFE_SECONDS = 0.5
_MOST_SHORT_LIVES = 2 * MOST_DEATHS + 5
"""If one read is the cause, it fails first, and so does the kernel's repeat of it."""
_LONGEST_CRASH_LOOP = 120.0
_JOB_SIGNALS = signal.SIGUSR1, signal.SIGUSR2
"""Schedulers warn a job of its end with these. The children ignore them too, by inheritance."""


class _Ending(Exception):
    """A signal has come while a child was waiting to be started."""


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        state: SharedState,
        lifetime: Lifetime,
        notify: Callable[[str], None],
        on_serving: Callable[[MountInfo], None],
        on_ending: Callable[[], None],
    ) -> None:
        """`on_serving` is called once, when the first server answers."""
        self.children: list[ChildProcess] = []
        """The server, and then the workers."""
        self.restarts: Counter[str] = Counter(server=0, worker=0)
        self._settings, self._state, self._lifetime = settings, state, lifetime
        self._notify, self._on_serving, self._on_ending = notify, on_serving, on_ending
        self._mount: MountInfo | None = None
        self._device: list[int] = []
        self._prepared: messages.Prepared | None = None
        self._handoff = Descriptor(-1)
        self._worker_settings: WorkerSettings | None = None
        self._retired: list[ChildProcess] = []
        self._short_lives: defaultdict[int, list[float]] = defaultdict(list)
        """By child's number, the times of the latest deaths in a row that came soon after a start."""
        self._is_signalled = self._is_ending = self._has_mounted = self._covers_dead_mount = False

    def run(self) -> None:
        """Mount, and return once unmounted. SIGTERM, SIGINT and SIGHUP unmount after the last job."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        for number in _JOB_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        has_failed = True
        try:
            with suppress(_Ending):
                self._start_all()
                self._watch()
            has_failed = False
        finally:
            self._on_ending()
            # Whoever has been reading here gets errors from a dead mount, and not an empty folder.
            stays = has_failed if self._mount else jobs_on(self._settings.mountpoint)
            if self._has_mounted and not stays:
                self._unmount()
            self._stop_all(at_once=has_failed or not self._mount)

    def is_connected(self) -> bool:
        """Whether the kernel still has the filesystem. For any thread."""
        poll = select.poll()
        for descriptor in (device := self._device.copy()):
            poll.register(descriptor, select.POLLERR)
        return bool(device) and not poll.poll(0)

    def connections_to_servers(self) -> Iterator[Channel]:
        """For a command: to the server, and then to each successor once it serves. For any thread."""
        asked = None
        while not self._is_ending:
            server = self.children[0]
            if server is asked or server.serving_since is None:
                time.sleep(0.02)
                continue
            asked, (ours, theirs) = server, socket.socketpair()
            with theirs:
                server.mailbox.send(messages.Command(Descriptor(theirs.fileno())))
            yield Channel(ours)
        raise MountError(f"{self._settings.mountpoint} is being unmounted.")

    def _on_signal(self, _number: int, _frame: object) -> None:
        self._is_signalled = True

    def _should_end(self) -> bool:
        # Schedulers signal all of a job's processes at once, and the others may still be reading.
        return self._is_ending or (self._is_signalled and self._lifetime.try_to_end())

    def _watch(self) -> None:
        check_at = time.monotonic() + CHECK_SECONDS
        while not self._should_end():
            by_socket = {child.mailbox.socket.fileno(): child for child in self.children}
            poll = select.poll()
            for descriptor in by_socket:
                poll.register(descriptor, select.POLLIN)
            # The server comes first: if it has died, its workers are leaving for that reason.
            ready = [by_socket[descriptor] for descriptor, _ in poll.poll(CHECK_SECONDS * 400)]
            if child := min(ready, key=lambda each: each.number, default=None):
                if (message := child.mailbox.receive()) is None:
                    self._replace(child, "has died")
                else:
                    self._read(message)
            elif time.monotonic() >= check_at:
                check_at = time.monotonic() + CHECK_SECONDS
                self._reap()
                for child in self.children:
                    if trouble := child.trouble():
                        self._replace(child, trouble)
                        break

    def _read(self, message: messages.FromServer) -> None:
        server, *workers = self.children
        if isinstance(message, messages.Notice):
            if not self._has_mounted:
                self._notify(message.text)
        elif isinstance(message, messages.WantWorkers):
            self._worker_settings = message.settings
            for worker in workers:
                self._connect(worker)
        elif isinstance(message, messages.Prepared):
            if not self._has_mounted:
                self._prepared = message
                self._open_device()
            elif message.catalog is not None:
                os.close(message.catalog)
            server.mailbox.send(messages.Mounted(Descriptor(self._device[0]), self._mount is not None))
        elif isinstance(message, messages.Serving):
            server.serving_since = time.monotonic()
            if self._mount is None:
                self._mount = control.mount_table()[str(self._settings.mountpoint)]
                if self._settings.driver == "kernel":
                    mounting.raise_read_ahead(self._mount, self._settings.kernel_read_ahead)
                self._on_serving(self._mount)
        elif isinstance(message, messages.Unmounted):
            self._is_ending, self._has_mounted = True, False
            if self._covers_dead_mount and not jobs_on(self._settings.mountpoint):
                clear_dead_mounts(self._settings.mountpoint)
        elif self._mount is None:
            raise message.error
        else:
            self._replace(server, f"has failed ({message.error})")

    def _open_device(self) -> None:
        settings = self._settings
        self._lifetime.mounting()
        os.chdir("/")  # Don't keep the caller's filesystem busy.
        device, self._covers_dead_mount = mounting.mount(
            settings.mountpoint, str(settings.source), settings.allow_other
        )
        self._device, self._has_mounted = [device], True
        for worker in self.children[1:]:
            worker.mailbox.send(messages.Mounted(Descriptor(device)))

    def _start_all(self) -> None:
        # The old server's workers may still be writing to its handoff file.
        old, self._handoff = self._handoff, Descriptor(memory_file("handoff"))
        if old >= 0:
            os.close(old)
        self._worker_settings = None
        self.children = [self._start(number) for number in range(1 + self._settings.workers)]
        self.children[0].mailbox.send(messages.Prepare(self._settings, self._handoff, self._prepared))

    def _start(self, number: int) -> ChildProcess:
        return when_there_is_room(partial(ChildProcess, number, self._settings, self._state), self._make_room)

    def _make_room(self) -> None:
        """A child that has ended counts against the limit until it is reaped."""
        if self._should_end():
            raise _Ending
        self._reap()

    def _reap(self) -> None:
        self._retired = [child for child in self._retired if not child.has_left()]

    def _connect(self, worker: ChildProcess) -> None:
        assert self._worker_settings is not None
        ours, theirs = socket.socketpair()
        with ours, theirs:
            link, device = Descriptor(theirs.fileno()), Descriptor(self._device[0]) if self._device else None
            worker.mailbox.send(messages.ServeLink(self._worker_settings, link, self._handoff, device))
            self.children[0].mailbox.send(messages.UseWorker(worker.number - 1, Descriptor(ours.fileno())))
        worker.serving_since = time.monotonic()

    def _replace(self, child: ChildProcess, trouble: str) -> None:
        if child.number and self.children[0].is_exiting():  # Its sockets close one by one.
            child, trouble = self.children[0], "has died"
        now, short_lives = time.monotonic(), self._short_lives[child.number]
        short_lives[:] = [*short_lives, now] if child.seconds_served() < _SHORT_LIFE_SECONDS else []
        event = f"The {child} {trouble} ({child.kill()})"
        self._retired.append(child)
        where = f"See {self._settings.log_file}." if self._settings.log_file else "See the log."
        if self._mount is None and not (child.number and child.process.returncode == -signal.SIGKILL):
            raise MountError(f"{event} before the mount was ready. {where}")
        if not child.number and self._settings.driver == "fusepy":
            raise MountError(f"{event}, and the fusepy driver cannot go on without it. Mount again.")
        if len(short_lives) >= _MOST_SHORT_LIVES or now - min(short_lives, default=now) > _LONGEST_CRASH_LOOP:
            raise MountError(f"{event}, as have those before it, so the mount is given up. {where}")
        log.warning("%s. Starting another.", event)
        self.restarts[child.role] += 1
        if child.number:
            self.children[child.number] = worker = self._start(child.number)
            if self._worker_settings is not None:
                self._connect(worker)
        else:
            self._dismiss(self.children[1:])
            self._start_all()

    def _dismiss(self, children: list[ChildProcess]) -> None:
        for child in children:
            child.dismiss()
            self._retired.append(child)

    def _unmount(self) -> None:
        mount = self._mount or control.mount_table().get(str(self._settings.mountpoint))
        if mount and mount.type == control.FILESYSTEM_TYPE:
            with suppress(MountError):
                unmount(mount, lazy=True)

    def _stop_all(self, at_once: bool) -> None:
        """Readers get their errors once the last of us has closed the connection."""
        self._is_ending = True
        if self._device:
            os.close(self._device.pop())
        self._dismiss(self.children)
        reveal_folder(self._settings.mountpoint)
        for child in self._retired:
            if not at_once:
                child.await_exit()
            child.process.kill()
