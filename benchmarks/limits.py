"""What can make the stand-in store worse than usual: distance, a shared link and a limit on requests."""

import ctypes
import threading
import time
from typing import ClassVar, NamedTuple

FIRST_BYTE = 0.020
_TURN_SECONDS = 0.0005
_SHORTEST_TURN = 16 * 1024


class Conditions(NamedTuple):
    first_byte: float = FIRST_BYTE
    link_bits: float = 0
    """Per second, for all connections together. 0 is no limit, here and below."""
    requests: float = 0
    """Per second."""


class SharedConditions(ctypes.Structure):
    """The conditions in force, in memory that the store's process shares."""

    _fields_: ClassVar = [(name, ctypes.c_double) for name in Conditions._fields]

    def set(self, conditions: Conditions) -> None:
        for name, value in conditions._asdict().items():
            setattr(self, name, value)


class Link:
    """One token bucket for all connections. Each books one short turn at a time, so they share it equally."""

    def __init__(self, conditions: SharedConditions) -> None:
        self._conditions = conditions
        self._lock = threading.Lock()
        self._free_at = 0.0

    @property
    def turn(self) -> int:
        """The bytes of one turn, or 0 if there is no limit."""
        rate = self._conditions.link_bits / 8
        return max(_SHORTEST_TURN, int(rate * _TURN_SECONDS)) if rate else 0

    def book(self, length: int, ready: float) -> float:
        """When bytes that are ready to go at `ready` will have crossed."""
        if not (rate := self._conditions.link_bits / 8):
            return ready
        with self._lock:
            self._free_at = max(self._free_at, ready) + length / rate
            return self._free_at


class Throttle:
    """A token bucket that holds one second's requests. A refused request takes no token."""

    def __init__(self, conditions: SharedConditions) -> None:
        self._conditions = conditions
        self._lock = threading.Lock()
        self._full_at = 0.0

    def admits(self) -> bool:
        if not (rate := self._conditions.requests):
            return True
        with self._lock:
            now = time.monotonic()
            full_at = max(self._full_at, now) + 1 / rate
            if full_at > now + 1:
                return False
            self._full_at = full_at
            return True
