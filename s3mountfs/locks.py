"""A lock for short sections that many threads pass through."""

import threading
import time


class BriefLock:
    """Is only ever taken by a thread that holds the GIL.

    A thread that blocks on a plain lock is handed it while it still has to queue for the GIL. Everybody who
    comes by meanwhile blocks too, and that convoy never clears: each pass then costs two context switches.
    """

    __slots__ = ("_release", "_try")

    def __init__(self) -> None:
        lock = threading.Lock()
        self._try, self._release = lock.acquire, lock.release

    def __enter__(self) -> None:
        while not self._try(False):
            time.sleep(0.0001)

    def __exit__(self, *_: object) -> None:
        self._release()
