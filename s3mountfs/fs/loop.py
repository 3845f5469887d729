"""Stands in for libfuse 3's `fuse_main`, so that the crew can run the loop."""

import ctypes
import errno
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from s3mountfs.fs.crew import Crew

Remover = Callable[[], Callable[[], None]]
"""Called just after mounting. Gives a function that removes that very mount, if it is still there."""

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_BUFFER_STRUCT_WORDS = 16
"""More than any version's `struct fuse_buf` takes. libfuse allocates the memory that it points to."""


class _Arguments(ctypes.Structure):
    _fields_ = (
        ("argc", ctypes.c_int),
        ("argv", ctypes.POINTER(ctypes.c_char_p)),
        ("allocated", ctypes.c_int),
    )


def run_loop(
    library: Any, crew: Crew, remover: Remover, argc: int, argv: Any, operations: Any, size: int, _data: Any
) -> int:
    """Mount, and return once unmounted. `argv` ends in `-o OPTIONS MOUNTPOINT`.

    The session is never freed, as a slow request may still be using it when the process ends.
    """
    # Older versions export it under the plain name only.
    create = getattr(library, "fuse_new_31", None) or library.fuse_new
    create.restype = library.fuse_get_session.restype = ctypes.c_void_p
    arguments = _Arguments(3, (ctypes.c_char_p * 4)(argv[0], argv[argc - 3], argv[argc - 2], None), 0)
    filesystem = ctypes.c_void_p(create(ctypes.byref(arguments), operations, ctypes.c_size_t(size), None))
    ended = threading.Lock()  # Unlike an Event, this is safe in a signal handler.
    ended.acquire()

    signals: list[object] = []

    def end(*signalled: object) -> None:
        signals.extend(signalled)
        with suppress(RuntimeError):
            ended.release()

    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, end)
    if not filesystem or library.fuse_mount(filesystem, argv[argc - 1]):
        return 1
    remove = remover()
    session = ctypes.c_void_p(library.fuse_get_session(filesystem))

    def answer_all() -> None:
        library.fuse_session_loop(session)
        end()

    crew.start(answer_all, partial(_answerer, library, session))
    # A signal may be delivered to any thread, and its handler runs only once this one wakes.
    while not ended.acquire(timeout=0.1):
        pass
    if signals:
        remove()
    return 0


def _answerer(library: Any, session: ctypes.c_void_p) -> Callable[[], bool]:
    buffer = (ctypes.c_void_p * _BUFFER_STRUCT_WORDS)()

    def answer_one() -> bool:
        received = library.fuse_session_receive_buf(session, buffer)
        if received > 0:
            library.fuse_session_process_buf(session, buffer)
        return bool(received > 0 or received == -errno.EINTR)

    return answer_one
