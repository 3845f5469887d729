"""Reads the kernel's requests so that none is lost if this process is killed.

The kernel hands each request out once, and its caller waits until somebody answers. So a request lands in
shared memory, and stays there until it has been dealt with. One that has to wait is first copied to a
journal. A new server starts with what the old one left in both, which may have been answered just before.
The kernel ignores a second answer, and handlers have to make sure that no harm comes of it.
"""

import errno
import io
import os
import time
from collections.abc import Callable

from s3mountfs.eventloop import Loop
from s3mountfs.fs.inodes import Inodes, encode
from s3mountfs.fuse import signals, wire
from s3mountfs.ipc.heap import SPARE_A, RecordHeap, words_of
from s3mountfs.ipc.state import MOST_DEATHS, SharedState, map_file
from s3mountfs.model import split
from s3mountfs.threads import start_thread

Handler = Callable[[int, int, int], None]
"""Takes the request, its node, and its length in `Device.inbox`."""
_TURN = 32
"""Requests that are read before the loop gets to its other work."""
_NOT_REPLAYED = frozenset((wire.FORGET, wire.BATCH_FORGET))
"""Counting one twice would free an inode that is in use. Missing one costs a few bytes."""
_WATCH_SECONDS = 0.2
_SHORTEST_CALL = 1024
"""A shorter ioctl request cannot be one of ours."""


class Device:
    def __init__(
        self, loop: Loop, descriptor: int, state: SharedState, inodes: Inodes, on_unmount: Callable[[], None]
    ) -> None:
        self.inbox = map_file(state.inbox, wire.MIN_READ_BUFFER)
        self._loop, self._descriptor, self._inodes, self._on_unmount = loop, descriptor, inodes, on_unmount
        self._inbox_words = memoryview(self.inbox).cast("I")
        """The first is the request's length, and 0 once it has been dealt with."""
        self._journal = RecordHeap(state.requests)
        self._deferred: dict[int, int] = {}
        """The journal's record of each request."""
        self._slow_nodes: set[int] = set()
        self.expired_at = 0.0
        """When `expire` was last called."""
        self._read_into = io.FileIO(descriptor, closefd=False).readinto

    def serve(self, handlers: dict[int, Handler]) -> None:
        self._handlers = {wire.INTERRUPT: lambda *_: None, **handlers}  # signals.py says why.
        self._replay()
        os.set_blocking(self._descriptor, False)
        self._loop.add_reader(self._descriptor, self._take_requests)
        start_thread("slow-requests", self._watch_slow_requests)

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

    def expire(self, node: int, path: str) -> None:
        """On a thread: make the kernel ask about a path again. This waits for the lookups in its folder."""
        folder, name = split(path)
        self.expired_at = time.monotonic()
        if self._inodes.is_folder(node):  # Dropping its entry would cut off those who work in it.
            self.send(wire.expire_attributes(node if path else wire.ROOT_ID))
        elif (parent := self._inodes.current(folder) if folder else wire.ROOT_ID) is not None:
            self._await_slow_requests(parent)
            self.send(wire.expire_entry(parent, encode(name)))

    def _await_slow_requests(self, node: int) -> None:
        """On a thread, before a notification that needs the node's lock.

        Nothing ends a wait for that lock. Were the mount killed meanwhile, this process could never end, and
        neither could the connection.
        """
        while node in self._slow_nodes:
            time.sleep(_WATCH_SECONDS)

    def _take_requests(self) -> None:
        inbox, handlers = self.inbox, self._handlers
        read_into, header = self._read_into, wire.IN_HEADER.unpack_from
        for _ in range(_TURN):
            try:
                if not read_into(inbox):
                    break
            except OSError as error:
                if error.errno not in (errno.ENODEV, errno.ECONNABORTED):
                    raise
                self._loop.remove_reader(self._descriptor)
                return self._on_unmount()
            length, opcode, request, node, _ = header(inbox)
            if opcode == wire.IOCTL and length < _SHORTEST_CALL:  # Python sends one for each open().
                self.send(wire.error(request, errno.ENOTTY))
            elif handler := handlers.get(opcode):
                handler(request, node, length)
            else:
                self._refuse(opcode, request)
        self._inbox_words[0] = 0
        return None

    def _refuse(self, opcode: int, request: int) -> None:
        self.send(wire.error(request, errno.EROFS if opcode in wire.WRITING else errno.ENOSYS))

    def _fail(self, request: int, number: int) -> None:
        if request in self._deferred:
            self.send(wire.error(request, number))
            self.settle(request)

    def _replay(self) -> None:
        journal, header = self._journal, wire.IN_HEADER.unpack_from
        for record in list(journal):
            # A server that died in here may have left two records of one request.
            if self._deferred.setdefault(header(journal[record])[2], record) != record:
                journal.remove(record)
        length, opcode, request, _, _ = header(self.inbox)
        if length and opcode not in _NOT_REPLAYED:
            self.defer(request, length)
        for request, record in sorted(self._deferred.items()):
            message, deaths = journal[record], words_of(record) + SPARE_A
            length, (_, opcode, _, node, _) = len(message), header(message)
            self._inbox_words[0] = 0  # Half a copy must not pass for a request.
            self.inbox[4:length] = message[4:]
            journal.words[deaths] += 1
            is_forgotten = node > wire.ROOT_ID and node not in self._inodes  # So it has been answered.
            if is_forgotten or journal.words[deaths] >= MOST_DEATHS:
                self._fail(request, errno.EIO)
                continue
            del self._deferred[request]
            if handler := self._handlers.get(opcode):
                handler(request, node, length)
            else:
                self._refuse(opcode, request)
            if (again := self._deferred.get(request)) is not None:
                journal.words[words_of(again) + SPARE_A] = journal.words[deaths]
            journal.remove(record)

    def _watch_slow_requests(self) -> None:
        earlier: dict[int, int] = {}
        while True:
            time.sleep(_WATCH_SECONDS)
            waiting, slow_nodes = self._deferred.copy(), set()
            for request in waiting.keys() & earlier.keys():
                message = self._journal[waiting[request]]
                if request not in self._deferred:  # Its record may be another's by now.
                    continue
                _, opcode, _, node, thread = wire.IN_HEADER.unpack_from(message)
                if opcode != wire.IOCTL:  # That holds no lock, and may be the refresh that waits.
                    slow_nodes.add(node)
                # A READ is mostly read-ahead, whose pages others may be waiting for. They ask again.
                inode = self._inodes.stat(node)[0] if opcode == wire.READ else None
                if signals.wants_to_leave(thread, inode):
                    self._loop.call_soon_threadsafe(self._fail, request, errno.EINTR)
            earlier, self._slow_nodes = waiting, slow_nodes
