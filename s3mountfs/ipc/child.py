"""What the server and the workers both do as they start."""

import contextlib
import ctypes
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import uvloop

from s3mountfs import logs
from s3mountfs._version import __version__
from s3mountfs.eventloop import Loop
from s3mountfs.ipc.mailbox import ChildSettings, Mailbox
from s3mountfs.ipc.state import SharedState
from s3mountfs.model import GIB, KIB, MIB

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.5
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class Child(NamedTuple):
    loop: Loop
    mailbox: Mailbox[Any, Any]
    state: SharedState


def start_child() -> Child:
    mailbox = Mailbox[None, ChildSettings](int(sys.argv[1]))
    settings = mailbox.receive() or sys.exit(1)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != settings.supervisor:
        sys.exit(1)
    # A terminal, systemd and Slurm signal every process, and the supervisor alone knows the order to end in.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    logs.start_logging(settings.log_file, debug=settings.debug)
    if settings.version != __version__:  # It may lay out the shared state in another way.
        log.error("s3mountfs %s has replaced %s, which made this mount.", __version__, settings.version)
        sys.exit(1)
    _tune(settings.memory_limit)

    loop, state = uvloop.new_event_loop(), SharedState(*settings.shared_state)
    loop.set_exception_handler(_crash)
    logs.drop_repeats(state.warnings)
    heartbeats = state.open_heartbeats()

    def beat() -> None:
        heartbeats[settings.number] += 1
        loop.call_later(HEARTBEAT_SECONDS, beat)

    beat()
    return Child(loop, mailbox, state)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """For imports and boto3's models. They stay, so a search for garbage in them only slows the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def release_free_memory() -> None:
    """After a peak. Otherwise glibc keeps all that lies below its highest block in use."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)


def _crash(_loop: Loop, context: dict[str, Any]) -> None:
    """After a bug the state may be anything, and a reader may wait for ever. A new process has neither."""
    log.error("this is a bug in s3mountfs: %s", context["message"], exc_info=context.get("exception"))
    os._exit(1)


def _tune(memory_limit: int) -> None:
    """Saves CPU. Threads inherit the scheduling policy, so this comes before any."""
    # A process that is woken should not preempt the one that woke it, which is about to wake it again.
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # By default glibc gives freed memory back to the kernel at once, and fresh pages are dear.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, min(64 * MIB, memory_limit // 32))
        mallopt(_M_MMAP_THRESHOLD, 2 * MIB if memory_limit >= GIB else 256 * KIB)
        mallopt(_M_ARENA_MAX, 1)
    gc.set_threshold(10_000)
    # The loop gives up the GIL with each system call, and a busy thread may keep it this long.
    sys.setswitchinterval(0.001)
