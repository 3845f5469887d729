"""Tells which signals a waiting caller has pending.

A caller whose request we have read cannot even be killed until we answer. The kernel's INTERRUPT is of no
help: it comes for harmless signals too, only for the first one, and never for a wait on read-ahead.
"""

import re
import signal
from contextlib import suppress
from pathlib import Path


def _mask(*numbers: int) -> int:
    return sum(1 << number - 1 for number in numbers)


_CTRL_C = _mask(signal.SIGINT)
_HARMLESS_BY_DEFAULT = _mask(
    signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH,
    signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU,
)  # fmt: skip


def wants_to_leave(thread: int, inode_being_read: int | None) -> bool:
    """Whether a signal is about to end the thread, or it has had Ctrl-C. This may block.

    A failed page fault is SIGBUS, so a program that handles Ctrl-C goes on waiting for a file that it maps.
    """
    with suppress(OSError, ValueError):  # It may have ended, or be in another PID namespace.
        status = Path(f"/proc/{thread}/status").read_bytes()
        own, shared, blocked, ignored, caught = (
            int(mask, 16) for mask in re.findall(rb"\n(?:S[a-z]+Pnd|SigBlk|SigIgn|SigCgt):\s*(\w+)", status)
        )
        pending = (own | shared) & ~blocked & ~ignored
        if pending & ~caught & ~_HARMLESS_BY_DEFAULT:
            return True
        return bool(pending & _CTRL_C) and not (inode_being_read and _maps(thread, inode_being_read))
    return False


def _maps(thread: int, inode: int) -> bool:
    return b" %d " % inode in Path(f"/proc/{thread}/maps").read_bytes()
