"""The lists of files that loaders have announced, packed in shared memory, where a new server finds them."""

import marshal
import zlib
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from s3mountfs.ipc.heap import RecordHeap

_COST_OF_A_BLOCK = 256
_COST_OF_AN_INDEXED_PATH = 256


class Owner(NamedTuple):
    uid: int
    name: str


class _Block(NamedTuple):
    record: int
    stop: int
    cost: int


class Order:
    """One owner's list. Positions count from `start`, whatever the owner calls them."""

    def __init__(self, owner: Owner, heap: RecordHeap, start: int) -> None:
        self.owner, self.start = owner, start
        self.end = self.lead = 0
        self.cost = 0
        """The bytes that it takes, here and in the window that its paths are given to."""
        self._heap = heap
        self._packed: deque[_Block] = deque()
        self._given: deque[_Block] = deque()

    @property
    def has_more(self) -> bool:
        return bool(self._packed)

    def append(self, start: int, paths: list[str], lead: int) -> None:
        """What it has already is left out, as a request may come twice."""
        self.lead = lead
        if paths := paths[max(0, self.start + self.end - start) :]:
            self.start = max(self.start, start - self.end)
            text = zlib.compress("\0".join(paths).encode(errors="surrogatepass"), 1)
            record = self._heap.add(
                marshal.dumps((*self.owner, self.start + self.end, len(paths), lead, text))
            )
            self._note(record, len(paths), len(text))

    def take(self) -> list[str]:
        """The next block."""
        record, stop, cost = self._packed.popleft()
        text = zlib.decompress(marshal.loads(self._heap[record])[-1]).decode(errors="surrogatepass")
        paths = text.split("\0")
        unpacked = len(text) + len(paths) * _COST_OF_AN_INDEXED_PATH
        self._given.append(_Block(record, stop, cost + unpacked))
        self.cost += unpacked
        return paths

    def drop_before(self, position: int) -> None:
        while self._given and self._given[0].stop <= position:
            self._heap.remove((block := self._given.popleft()).record)
            self.cost -= block.cost

    def clear(self) -> None:
        self._given += self._packed
        self._packed.clear()
        self.drop_before(self.end)

    def _note(self, record: int, count: int, size: int) -> None:
        self.end += count
        self.cost += size + _COST_OF_A_BLOCK
        self._packed.append(_Block(record, self.end, size + _COST_OF_A_BLOCK))

    @classmethod
    def left_in(cls, heap: RecordHeap) -> Iterator["Order"]:
        orders: dict[Owner, Order] = {}
        for (uid, name, start, count, lead, text), record in sorted(
            (marshal.loads(heap[at]), at) for at in heap
        ):
            order = orders.setdefault(owner := Owner(uid, name), cls(owner, heap, start))
            order.start, order.lead = start - order.end, lead
            order._note(record, count, len(text))
        return iter(orders.values())
