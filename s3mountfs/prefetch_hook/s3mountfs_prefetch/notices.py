"""What the job is told. Announcing only saves time, so no failure of it may stop a job."""

from __future__ import annotations

import logging
import signal
import traceback
from types import TracebackType

_said: set[str] = set()


def say_once(topic: str, detail: str) -> None:
    if topic not in _said:
        _said.add(topic)
        logging.getLogger("s3mountfs").warning("s3mountfs %s: %s", topic, detail)


class Guard:
    """Turns an exception in its block into a notice."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self.has_failed = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or is_from_signal_handler(error):
            return False
        self.has_failed = True
        say_once(self._topic, f"{error!r}. Reading goes on as usual.")
        return True


def is_from_signal_handler(error: BaseException) -> bool:
    """Such an error belongs to the job, though it surfaces in whatever code was running."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    codes = {getattr(each, "__code__", getattr(type(each).__call__, "__code__", None)) for each in functions}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
