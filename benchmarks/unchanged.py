"""Scripts that never import s3mountfs, under `s3mountfs run`, on a dataset of 20 times the cache."""

import json
import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

from benchmarks import installs
from benchmarks.contenders import OURS, Mount
from benchmarks.data import MIB, Bucket, sample_size
from benchmarks.trial import Trial

_AFTERMATH_SECONDS = 2
_LEAST_MEMORY = 32 * MIB


class Setup(NamedTuple):
    kind: str
    bucket: str
    workers: int
    batch: int
    count: int = 6144
    work: float = 0.004
    nodes: int = 1

    def samples(self, scale: float) -> int:
        return max(1, round(self.count * scale))

    @property
    def first_batches(self) -> int:
        """It has learned by the time that these are back."""
        return max(self.workers, 32 // self.batch)


_BUCKETS = {"pairs": "pairs", "members": "announced-tars"}
SPEED = "unchanged-speed"
ROWS = {
    **{
        f"unchanged-{kind}-{batch}": Setup(kind, _BUCKETS.get(kind, "announced"), 4, batch)
        for kind in ("list", "frame", "coco", "arrow", "pairs", "wrapped", "members")
        for batch in (32, 256)
    },
    "unchanged-small-batches": Setup("list", "announced", 4, 4),
    "unchanged-no-workers": Setup("list", "announced", 0, 4, count=2048),
    "unchanged-node": Setup("list", "announced", 4, 32, nodes=8),
    SPEED: Setup("list", "files", 4, 32, count=10_000),
}


def measure(figure: str, trial: Trial, bucket: Bucket) -> None:
    setup = ROWS[figure]
    twentieth = sum(bucket.body(number).size for number in range(bucket.count)) // 20
    # Memory is a cache too.
    flags = ["--cache-size", str(twentieth), "--memory-limit", str(max(twentieth, _LEAST_MEMORY))]
    with trial.mount(bucket, *flags, *(["--archives"] if setup.kind == "members" else [])) as mount:
        figures, is_cut_off = trial.call(partial(_train, trial, mount, setup)).value
    trial.figures |= {figure + name: value for name, value in figures.items()}
    if is_cut_off:
        trial.cut_off.append(figure)


def _train(trial: Trial, mount: Mount, setup: Setup) -> tuple[dict[str, float], bool]:
    is_ours = trial.contender == OURS
    arguments = json.dumps([str(mount.path), trial.catalog.scale, trial.cutoff, setup])
    command = [sys.executable, "-m", "benchmarks.training_script", arguments]
    if is_ours:
        command = [sys.executable, "-m", "s3mountfs", "run", "--", *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    stats = []
    with subprocess.Popen(command, cwd=installs.CHECKOUT, **pipes) as script:
        for line in script.stdout:
            if is_ours:
                stats.append(mount.stats())
            if line == "ready\n":
                before = trial.store.counts()
                print(file=script.stdin, flush=True)
    if script.returncode:
        raise RuntimeError(f"the script ended with status {script.returncode}")
    done = json.loads(line)
    figures = {"": done["samples"] / done["seconds"]}
    if is_ours:
        time.sleep(_AFTERMATH_SECONDS)
        after = trial.store.counts()
        mean_size = sum(map(sample_size, range(40_001))) / 40_001
        figures[".missed"] = _miss_share(stats[0], stats[-1])
        figures[".missed_later"] = _miss_share(stats[1], stats[-1])
        figures[".gets"] = (after["get"] - before["get"]) / done["files"]
        figures[".fetched"] = (after["bytes"] - before["bytes"]) / (done["files"] * mean_size)
    return figures, done["samples"] < done["all"]


def _miss_share(before: dict, after: dict) -> float:
    misses, *hits = (after[name] - before[name] for name in ("misses", "memory_hits", "disk_hits"))
    return 100 * misses / max(1, misses + sum(hits))
