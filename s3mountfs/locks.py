"""A lock for short sections that many threads pass through."""

import threading
import time


class BriefLock:
    """Is only ever taken by a thread that holds the GIL.

    A thread that blocks on a plain lock is handed it while it still has to queue for the GIL. Everybody who
    comes by meanwhile blocks too, and that convoy never clears: each pass then costs two context switches.
    """

    __slots__ = ("_try", "release")

    def __init__(self) -> None:
        lock = threading.Lock()
        self._try, self.release = lock.acquire, lock.release

    def acquire(self, blocking: bool = True) -> bool:
        while not self._try(False):
            if not blocking:
                return False
            time.sleep(0.0001)
        return True

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def condition(self) -> threading.Condition:
        return threading.Condition(self)  # type: ignore[arg-type]
