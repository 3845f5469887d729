"""Workloads where look-ahead can do harm. Each runs on the defaults and with `--prefetch off`."""

import random
import time
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks import readers
from benchmarks.contenders import Mount
from benchmarks.data import MIB, Bucket, check_count, sample_size
from benchmarks.limits import Conditions
from benchmarks.trial import Trial

READERS = 4
_RANKS_PER_NODE = 8
_LINGER_SECONDS = 2
"""What a mount goes on fetching after the last read is paid for too."""


def _shuffled(paths: Sequence[str]) -> list[str]:
    return random.Random(0).sample(paths, len(paths))


def _scanned(trial: Trial, mount: Mount, bucket: Bucket) -> list[str]:
    paths, _ = trial.call(partial(readers.scan, mount.train)).value
    check_count("files", len(paths), bucket.count)
    return paths


def _measure(figure: str, trial: Trial, mount: Mount, bucket: Bucket, paths: Sequence[str]) -> None:
    jobs = [partial(readers.read_whole, paths[n::READERS], bucket, trial.seconds) for n in range(READERS)]
    before = trial.store.counts()["bytes"]
    done = trial.measure(mount, jobs)
    time.sleep(_LINGER_SECONDS)
    trial.figures[figure] = done.rate / 1e6
    trial.figures[f"{figure}.seconds"] = done.seconds
    trial.figures[f"{figure}.fetched"] = (trial.store.counts()["bytes"] - before) / done.amount


def poor_store(conditions: Conditions, figure: str, trial: Trial, bucket: Bucket) -> None:
    with trial.store.under(conditions), trial.mount(bucket) as mount:
        _measure(figure, trial, mount, bucket, _shuffled(_scanned(trial, mount, bucket)))


def share_of_shards(
    order: Callable[[list[str]], list[str]], figure: str, trial: Trial, bucket: Bucket
) -> None:
    """Shards are opened by name, as WebDataset does, and nothing tells the mount of the other nodes."""
    with trial.mount(bucket) as mount:
        paths = [f"{mount.path}/{bucket.key(number)}" for number in range(bucket.count)]
        _measure(figure, trial, mount, bucket, order(paths)[::32])


def share_of_files(figure: str, trial: Trial, bucket: Bucket) -> None:
    nodes = 64
    job = {"WORLD_SIZE": str(nodes * _RANKS_PER_NODE), "LOCAL_WORLD_SIZE": str(_RANKS_PER_NODE)}
    with trial.mount(bucket, variables=job) as mount:
        _measure(figure, trial, mount, bucket, _shuffled(_scanned(trial, mount, bucket))[::nodes])


def small_cache(figure: str, trial: Trial, bucket: Bucket) -> None:
    size = sum(map(sample_size, range(bucket.count))) // 20
    # Memory is a cache too.
    with trial.mount(bucket, "--cache-size", str(size), "--memory-limit", str(max(size, 32 * MIB))) as mount:
        _measure(figure, trial, mount, bucket, _shuffled(_scanned(trial, mount, bucket)))


ROWS = {
    "link-100m": ("A shared link of 100 Mbit/s", "files", partial(poor_store, Conditions(link_bits=100e6))),
    "link-1g": ("A shared link of 1 Gbit/s", "files", partial(poor_store, Conditions(link_bits=1e9))),
    "throttled": ("Throttled above 200 requests/s", "files", partial(poor_store, Conditions(requests=200))),
    "distant": ("300 ms to the first byte", "files", partial(poor_store, Conditions(first_byte=0.3))),
    "node-shuffled": ("One node of 32, shuffled shards", "node-shards", partial(share_of_shards, _shuffled)),
    "node-strided": ("One node of 32, strided shards", "node-shards", partial(share_of_shards, list)),
    "node-files": ("One node of 64, small files", "node-files", share_of_files),
    "small-cache": ("A dataset 20 times the cache", "files", small_cache),
}
"""By name: the title, the bucket and the function."""
