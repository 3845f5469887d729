"""What the path of a checkpoint says about it."""

import re
from functools import lru_cache
from typing import NamedTuple

_LABELLED = re.compile(
    r"(step|iter|iteration|epoch|checkpoint|ckpt|update|(?<![a-z])(?:batch|ba|ep))s?[-_=. ]?([0-9]+)"
)
_NUMBER = re.compile(r"[0-9]+")
# Lightning puts metrics into names, and adds -v1 if a name is taken.
_METRIC = re.compile(
    r"(=|(?:loss|acc|accuracy|score|ppl|wer|fid)[-_]?)-?(?:[0-9]*\.[0-9]+(?:e[-+]?[0-9]+)?|nan|inf)"
)
_SETTING = re.compile(r"(?:lr|rate|wd|decay|dropout|alpha|beta|gamma|temp|temperature)$")
_COPY = re.compile(r"-v[0-9]+(?=\.ckpt$)")
_WEIGHTS = re.compile(r"\.(?:ckpt|pth?|pth\.tar|safetensors|bin|pkl|npz|h5|keras|msgpack|nemo|pdparams)$")
_SHARD = re.compile(r"(?:rank|shard|part|node|(?<![a-z])[tpd]p)[-_=]?[0-9]|[0-9]-of-[0-9]")
_STANDS_ALONE = re.compile(r"[0-9]|last|best|final|checkpoint|ckpt")
_LOGS = re.compile(
    r"(?<![a-z])(?:logs?|tensorboard|tb|wandb|mlruns|events|metrics|eval|samples|profiler?|traces?)(?![a-z])"
)


class Name(NamedTuple):
    series: str
    """The path with # for each number that counts up. Checkpoints that differ only by those share it."""
    numbers: tuple[int, ...]
    step: int | None
    is_step: bool
    """The number has a label such as `step`, or is a whole name. Otherwise it could count anything."""
    is_log: bool


@lru_cache(4096)
def parse(path: str) -> Name:
    path = "/".join(filter(None, path.split("/")))
    plain = _METRIC.sub(_without_value, _COPY.sub("", path))
    # Lowering must keep the positions, which str.lower does not for all letters.
    lower = plain.encode(errors="surrogateescape").lower().decode(errors="surrogateescape")
    suffix = _WEIGHTS.search(lower)
    stem = lower[: suffix.start()] if suffix else lower
    step: int | None
    if labelled := list(_LABELLED.finditer(stem)):
        spans, is_step = [match.span(2) for match in labelled], True
        step = int(next((m for m in labelled if m[1] == "step"), labelled[-1])[2])
    elif numbers := list(_NUMBER.finditer(stem)):
        start = stem.rfind("/", 0, numbers[-1].start()) + 1
        name, is_folder, _ = stem[start:].partition("/")
        is_step = is_bare_number(name)
        # The number in run7/final is none of the checkpoint's.
        spans = [match.span() for match in numbers if match.start() >= start and (is_step or not is_folder)]
        step = int(numbers[-1][0]) if len(spans) == 1 else None
    else:
        spans, step, is_step = [], None, False
    series = plain
    for start, stop in reversed(spans):
        series = f"{series[:start]}#{series[stop:]}"
    last_log = max((match.start() for match in _LOGS.finditer(lower)), default=-1)
    is_log = last_log > max(lower.rfind("checkpoint"), lower.rfind("ckpt")) and not suffix
    return Name(series, tuple(int(plain[start:stop]) for start, stop in spans), step, is_step, is_log)


def is_bare_number(path: str) -> bool:
    """Such a folder may be a step, or the id of a job that holds the steps."""
    return bool(_NUMBER.fullmatch(path.rpartition("/")[2]))


def holds_weights(name: str) -> bool:
    return bool(_WEIGHTS.search(name.lower()))


def is_shard(name: str) -> bool:
    return bool(_SHARD.search(name.lower()))


def is_checkpoint_file(name: str) -> bool:
    """Whether a file's own name says that it is a whole checkpoint, which `optimizer.pt` does not."""
    return holds_weights(name) and not is_shard(name) and bool(_STANDS_ALONE.search(name.lower()))


def _without_value(metric: re.Match[str]) -> str:
    """A setting such as `lr=0.1` tells runs apart, so it stays."""
    return metric[0] if _SETTING.search(metric.string[: metric.start()].lower()) else f"{metric[1]}*"
