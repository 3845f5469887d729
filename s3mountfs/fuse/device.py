"""Reads the kernel's requests so that none is lost if this process is killed.

The kernel hands each request out once, and its caller waits until somebody answers. So a request lands in
shared memory, and stays there until the next one does. One that has to wait is first copied to a journal.
A new server starts with what the old one left in both. The kernel ignores a second answer.

A caller that waits for us cannot even be killed. The kernel sends INTERRUPT, but does so for any signal, and
only for the first. So from then on we watch which signals the caller has pending.
"""

import errno
import io
import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from s3mountfs.eventloop import Loop
from s3mountfs.fuse import wire
from s3mountfs.ipc.heap import SPARE_A, RecordHeap, words_of
from s3mountfs.ipc.state import SharedState, map_file

Handler = Callable[[int, int, int], None]
"""Takes the request, its node, and its length in `Device.inbox`."""
_TURN = 32
"""Requests that are read before the loop gets to its other work."""
_MOST_REPLAYS = 30
"""A request that has seen this many servers die may be what kills them."""
_NOT_REPLAYED = frozenset((wire.FORGET, wire.BATCH_FORGET))
"""Counting one twice would free an inode that is in use. Missing one costs a few bytes."""
_SIGNAL_POLL_SECONDS = 0.1
_ENDING_SIGNALS = 1 << signal.SIGKILL - 1 | 1 << signal.SIGINT - 1
"""The kernel turns every fatal signal into SIGKILL."""


class Device:
    def __init__(
        self, loop: Loop, descriptor: int, state: SharedState, on_unmount: Callable[[], None]
    ) -> None:
        self.inbox = map_file(state.inbox, wire.MIN_READ_BUFFER)
        self.is_replaying = False
        self._loop, self._descriptor, self._on_unmount = loop, descriptor, on_unmount
        self._journal = RecordHeap(state.requests)
        self._deferred: dict[int, int] = {}
        """The journal's record of each request."""
        self._read_into = io.FileIO(descriptor, closefd=False).readinto

    def serve(self, handlers: dict[int, Handler]) -> None:
        self._handlers = {wire.INTERRUPT: self._interrupt, **handlers}
        self._replay()
        os.set_blocking(self._descriptor, False)
        self._loop.add_reader(self._descriptor, self._take_requests)

    def send(self, message: bytes) -> bool:
        """Any thread may call this. False if the kernel has withdrawn the request, or forgotten the node."""
        try:
            os.write(self._descriptor, message)
        except OSError:
            return False
        return True

    def defer(self, request: int, length: int) -> None:
        """For the request in the inbox, if its answer comes later. `settle` follows that answer."""
        if request not in self._deferred:
            self._deferred[request] = self._journal.add(self.inbox[:length])

    def is_waiting(self, request: int) -> bool:
        return request in self._deferred

    def settle(self, request: int) -> None:
        if (record := self._deferred.pop(request, None)) is not None:
            self._journal.remove(record)

    def _take_requests(self) -> None:
        inbox, handlers, read_into, header = (
            self.inbox,
            self._handlers,
            self._read_into,
            wire.IN_HEADER.unpack_from,
        )
        for _ in range(_TURN):
            try:
                if not read_into(inbox):
                    return None
            except OSError as error:
                if error.errno not in (errno.ENODEV, errno.ECONNABORTED):
                    raise
                self._loop.remove_reader(self._descriptor)
                return self._on_unmount()
            length, opcode, request, node, _ = header(inbox)
            if opcode == wire.IOCTL:  # Python sends one for each open().
                self.send(wire.error(request, errno.ENOTTY))
            elif handler := handlers.get(opcode):
                handler(request, node, length)
            else:
                self._refuse(opcode, request)
        return None

    def _refuse(self, opcode: int, request: int) -> None:
        refusal = errno.EROFS if opcode in wire.WRITING else errno.ENOSYS
        self.send(wire.error(request, errno.ENOTTY if opcode == wire.IOCTL else refusal))

    def _replay(self) -> None:
        journal = self._journal
        self._deferred = {wire.IN_HEADER.unpack_from(journal[record])[2]: record for record in journal}
        length, opcode, request, _, _ = wire.IN_HEADER.unpack_from(self.inbox)
        if request and opcode not in _NOT_REPLAYED:
            self.defer(request, length)
        self.is_replaying = True
        for request, record in sorted(self._deferred.items()):
            message, replays = journal[record], words_of(record) + SPARE_A
            self.inbox[: len(message)] = message
            journal.words[replays] += 1
            length, opcode, _, node, _ = wire.IN_HEADER.unpack_from(message)
            del self._deferred[request]
            if journal.words[replays] > _MOST_REPLAYS:
                self.send(wire.error(request, errno.EIO))
            elif handler := self._handlers.get(opcode):
                handler(request, node, length)
            else:
                self._refuse(opcode, request)
            if (again := self._deferred.get(request)) is not None:
                journal.words[words_of(again) + SPARE_A] = journal.words[replays]
            journal.remove(record)
        self.is_replaying = False
        for request in self._deferred:  # The old server may have been told of an interrupt.
            self._loop.call_later(_SIGNAL_POLL_SECONDS, self._watch_signals, request)

    def _interrupt(self, _request: int, _node: int, _length: int) -> None:
        (interrupted,) = wire.NUMBER_IN.unpack_from(self.inbox, wire.IN_HEADER.size)
        if interrupted in self._deferred:
            self._loop.call_later(_SIGNAL_POLL_SECONDS, self._watch_signals, interrupted)

    def _watch_signals(self, request: int) -> None:
        if (record := self._deferred.get(request)) is None:
            return
        _, opcode, _, _, thread = wire.IN_HEADER.unpack_from(self._journal[record])
        # A READ is mostly the kernel's own read-ahead, whose pages other readers may be waiting for.
        # They ask again if it fails.
        if opcode != wire.OPEN and _is_being_ended(thread):
            self.send(wire.error(request, errno.EINTR))
            self.settle(request)
        else:
            self._loop.call_later(_SIGNAL_POLL_SECONDS, self._watch_signals, request)


def _is_being_ended(thread: int) -> bool:
    with suppress(OSError):  # It may be in another PID namespace.
        status = Path(f"/proc/{thread}/status").read_bytes()
        own, shared, blocked = (
            int(mask, 16) for mask in re.findall(rb"\n(?:SigPnd|ShdPnd|SigBlk):\s*(\w+)", status)
        )
        return bool((own | shared) & ~blocked & _ENDING_SIGNALS)
    return False
