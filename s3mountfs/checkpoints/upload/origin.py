"""What is known, at the time of the call, about the attempt that an upload belongs to."""

import operator
import os
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple, Self

from s3mountfs.checkpoints.records import MOST_PARTS, WHOLE, Part
from s3mountfs.errors import ConfigError


class Origin(NamedTuple):
    """The times are by this machine's clock."""

    part: Part
    attempt: str | None
    called: float
    rank_started: float | None
    """When this process began, if it is a rank of a job, whose processes start and end together."""

    @classmethod
    def now(cls, given: object, attempt: object) -> Self:
        """From the user's `part` and `attempt`."""
        part = WHOLE if given is None else _part(given)
        if attempt is not None and given is None:
            raise ConfigError("--attempt says which parts belong together, so it needs --part.")
        if attempt == "":
            raise ConfigError("--attempt is empty. Is the variable that it comes from set?")
        if part == WHOLE:
            return cls(part, None, time.time(), None)
        name = None if attempt is None else str(attempt)
        return cls(part, name, time.time(), _process_start() if _is_rank() else None)


def _part(given: Any) -> Part:
    with suppress(TypeError):
        part = Part(*map(operator.index, given))
        if 0 <= part.number < part.total <= MOST_PARTS:
            return part
    raise ConfigError(f"A part is (I, N), with I from 0 to N - 1 and N up to {MOST_PARTS:,}, not {given!r}.")


def _is_rank() -> bool:
    """A launcher's variables would not do: helpers that outlive a restart inherit them."""
    distributed = sys.modules.get("torch.distributed")
    return bool(
        distributed
        and distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    )


def _process_start() -> float:
    with open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
