"""Starting threads and processes under a limit on their number, such as a container's `pids.max`."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_SECONDS = 0.1
AT_LIMIT = "The limit on processes and threads (pids.max or ulimit -u) is reached. Waiting for room."


def try_thread(name: str, work: Callable[[], object]) -> bool:
    """Start a daemon thread. False if there is no room for one now."""
    try:
        threading.Thread(target=work, name=name, daemon=True).start()
    except RuntimeError as error:
        if not _is_at_limit(error):
            raise
        return False
    return True


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread, as soon as there is room."""

    def start() -> threading.Thread:
        thread = threading.Thread(target=work, name=name, daemon=True)
        thread.start()
        return thread

    return when_there_is_room(start)


def when_there_is_room(start: Callable[[], T], meanwhile: Callable[[], object] = lambda: None) -> T:
    """Repeat `start` for as long as it cannot get its thread or process."""
    has_warned = False
    while True:
        try:
            return start()
        except (RuntimeError, BlockingIOError) as error:
            if not _is_at_limit(error):
                raise
        if not has_warned:
            has_warned = True
            log.warning(AT_LIMIT)
        meanwhile()
        time.sleep(RETRY_SECONDS)


def _is_at_limit(error: Exception) -> bool:
    """Python raises the same type when it is shutting down, where waiting would not help."""
    return isinstance(error, BlockingIOError) or "can't start new thread" in str(error)
