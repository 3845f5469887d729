"""Chooses the checkpoint to resume from, or raises if the choice is in doubt. It has no I/O."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

from s3mountfs.checkpoints import names
from s3mountfs.checkpoints.survey import Found, folders_above
from s3mountfs.errors import CheckpointError, ConfigError
from s3mountfs.model import split

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Search:
    """The arguments of `latest_checkpoint`."""

    where: str
    pattern: str | None = None
    by: str | None = None
    unverified: str = "raise"

    def __post_init__(self) -> None:
        if not isinstance(self.pattern, str | None):
            raise ConfigError("pattern should be text, such as 'step-*'.")
        if self.by not in (None, "step", "time"):
            raise ConfigError(f"by should be 'step' or 'time', not {self.by!r}.")
        if self.unverified not in ("raise", "accept", "skip"):
            raise ConfigError(f"unverified should be 'raise', 'accept' or 'skip', not {self.unverified!r}.")

    def doubt(self, why: str) -> CheckpointError:
        return CheckpointError(f"Cannot tell which checkpoint in {self.where!r} is the latest: {why}")


def order(one: Found) -> tuple[tuple[int, ...], datetime, int, str]:
    """Within a series. Of two copies from the same second, `-v1` is the later."""
    return names.parse(one.name).numbers, one.saved, len(one.name), one.name


def choose(found: Sequence[Found], search: Search) -> Found | None:
    if search.pattern is not None:
        found = [one for one in found if one.name and fnmatchcase(one.name, search.pattern)]
    if search.unverified == "skip":
        found = [one for one in found if one.state != "unverified"]
    rivals = _rivals([one for one in found if one.name], search)
    usable = [one for one in rivals if one.state in ("complete", "unverified")]
    if not usable:
        _require_nothing(found, rivals, search)
        return None
    best = _newest(usable, search)
    if best.state == "unverified" and search.unverified != "accept":
        raise search.doubt(
            f"{best.name!r} would be, but {best.problem}. "
            "Pass unverified='accept' if you know that it is whole, or unverified='skip' to leave it out."
        )
    _warn_of_later(best, found, rivals)
    return best


def _rivals(found: list[Found], search: Search) -> list[Found]:
    """Those that look most like checkpoints: steps, else a numbered series, else any but logs."""
    parsed = {one.name: names.parse(one.name) for one in found}
    if search.pattern is None:
        found = [one for one in found if not parsed[one.name].is_log and not _is_side_file(one)]
    steps = {one.name for one in found if parsed[one.name].is_step}
    holders = {folder for step in steps for folder in folders_above(step)}
    jobs = {
        one.name for one in found if one.state == "unverified" and names.is_bare_number(one.name)
    } & holders
    steps -= jobs
    # What lies inside a step is part of it.
    found = [one for one in found if one.name not in jobs and steps.isdisjoint(folders_above(one.name))]
    if search.by == "time":
        return found
    numbered = [one for series in _by_series(found) if len(series) > 1 for one in series]
    return [one for one in found if one.name in steps] or numbered or found


def _is_side_file(one: Found) -> bool:
    return one.is_file and not names.holds_weights(one.name)


def _by_series(found: list[Found]) -> list[list[Found]]:
    series = defaultdict(list)
    for one in found:
        series[names.parse(one.name).series].append(one)
    return list(series.values())


def _newest(usable: list[Found], search: Search) -> Found:
    if search.by == "time":
        return _only_last_saved(usable, search)
    if search.by == "step":
        return max(usable, key=lambda one: (_step(one), one.saved))
    heads = [_head(series, search) for series in _by_series(usable)]
    if len(heads) == 1:
        return heads[0]
    last = _only_last_saved(heads, search)
    for other in heads:
        # Runs may differ by a date or a version. The steps and the times then have to agree.
        goes_on = _step(last) > _step(other) and _shape(last) == _shape(other)
        has_no_series = not names.parse(other.name).numbers
        if other is not last and not (goes_on or has_no_series):
            raise _rivalry(last, other, search)
    return last


def _head(series: list[Found], search: Search) -> Found:
    head, highest = max(series, key=order), max(series, key=_step)
    # The step may begin anew in each epoch, but then the later epoch was saved later.
    if _step(highest) > _step(head) and highest.saved > head.saved:
        raise _rivalry(head, highest, search)
    return head


def _only_last_saved(found: list[Found], search: Search) -> Found:
    *earlier, last = sorted(found, key=lambda one: (one.saved, order(one)))
    for other in earlier:
        if other.saved == last.saved and names.parse(other.name).series != names.parse(last.name).series:
            raise search.doubt(
                f"{last.name!r} and {other.name!r} were saved at the same time. Choose with pattern=."
            )
    return last


def _step(one: Found) -> int:
    step = names.parse(one.name).step
    return -1 if step is None else step


def _shape(one: Found) -> str:
    return re.sub(r"[0-9#]+", "#", split(names.parse(one.name).series)[1])


def _rivalry(one: Found, other: Found, search: Search) -> CheckpointError:
    example = re.sub(r"[#*]+", "*", names.parse(one.name).series)
    return search.doubt(
        f"it may be {one.name!r} or {other.name!r}. "
        f"Name one series, as in pattern={example!r}, or pass by='step' or by='time'."
    )


def _require_nothing(found: Sequence[Found], rivals: list[Found], search: Search) -> None:
    """None starts a job from nothing, so it is the answer only where nothing has been stored."""
    for one in sorted(rivals, key=order, reverse=True):
        if (one.state == "damaged" or one.is_in_doubt) and search.unverified != "skip":
            raise search.doubt(
                f"none is complete, and as for {one.name!r}, {one.problem}. "
                "Load it by its path if you trust it, or pass unverified='skip' to leave it out."
            )
    for one in sorted(found, key=lambda one: one.name):
        if one.state == "incomplete" or (one.state == "damaged" and search.unverified == "skip"):
            continue
        if not one.name:
            raise search.doubt("it is itself an uploaded folder. Search the one above it.")
        raise search.doubt(
            f"there is only {one.name!r} or the like, which is not named as one. "
            "Say what checkpoints are named, as in pattern='step-*'."
        )


def _warn_of_later(best: Found, found: Sequence[Found], rivals: list[Found]) -> None:
    for one in rivals:
        if (one.state == "damaged" or one.is_in_doubt) and order(one) > order(best):
            log.warning("passing over the checkpoint %r: %s.", one.name, one.problem)
    for one in found:
        is_alias = split(one.name)[1].lower().startswith(("last", "latest", "final"))
        if is_alias and one.state == "complete" and one.saved > best.saved:
            log.warning("%r was saved after %r. To resume from it, pass by='time'.", one.name, best.name)
