"""Settings of the process that save CPU. None is needed for correctness."""

import contextlib
import ctypes
import gc
import os
import sys

from s3mountfs.model import GIB, KIB, MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process(memory_limit: int) -> None:
    """Call this before starting threads, which inherit the scheduling policy."""
    # A thread that is woken should not preempt the one that holds the GIL, only to wait for it.
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # By default glibc gives each freed chunk back to the kernel, and faults a new one in.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, min(128 * MIB, memory_limit // 16))
        # Reuse fragments the heap, which a tight limit cannot afford.
        mallopt(_M_MMAP_THRESHOLD, 8 * MIB if memory_limit >= GIB else 256 * KIB)
        mallopt(_M_ARENA_MAX, 1)
    gc.set_threshold(10_000)
    # Every thread that waits for the GIL wakes once per interval, and a hundred may be waiting.
    sys.setswitchinterval(0.025)
