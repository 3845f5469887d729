"""How often the workers of a real DataLoader wait for the network, although their order was announced."""

import math
import random
import time
import warnings
from functools import partial

from benchmarks import readers
from benchmarks.data import Bucket, check_count
from benchmarks.trial import Trial

FILES_PER_SECOND = 1000
"""What the workers ask for together. Workers that never pause would outrun any store, and always wait."""
_LIMITS = ("--cache-size", "128MiB", "--memory-limit", "256MiB")
ROWS = {
    f"{wrapper}-{workers}x{batch}": (wrapper, workers, batch)
    for wrapper in ("loader", "sampler")
    for workers in (8, 16)
    for batch in (32, 512)
}


class _Files:
    def __init__(self, samples: list[str], pause: float) -> None:
        self.samples, self._pause = samples, pause

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> int:
        time.sleep(self._pause)  # Stands for decoding, without taking the cores.
        return readers.read_files([self.samples[index]])


def _read(paths: list[str], count: int, wrapper: str, workers: int, batch: int) -> int:
    from torch.utils.data import DataLoader

    import s3mountfs

    warnings.filterwarnings("ignore", "This DataLoader will create")  # More workers than cores.
    dataset = _Files(paths, workers / FILES_PER_SECOND)
    order = random.Random(0).sample(range(len(paths)), count)
    sampler = s3mountfs.PrefetchSampler(order, dataset) if wrapper == "sampler" else order
    loader = DataLoader(dataset, batch, sampler=sampler, num_workers=workers)
    if wrapper == "loader":
        loader = s3mountfs.prefetching(loader, dataset)
    return sum(map(len, loader))


def measure(figure: str, trial: Trial, bucket: Bucket) -> None:
    import torch  # noqa: F401 (before the clock starts)

    wrapper, workers, batch = ROWS[figure]
    rounds = math.ceil(trial.seconds * FILES_PER_SECOND / (workers * batch))
    count = min(bucket.count, rounds * workers * batch)
    with trial.mount(bucket, *_LIMITS) as mount:
        paths, _ = trial.call(partial(readers.scan, mount.train)).value
        gets = trial.store.counts()["get"]
        done = trial.measure(mount, [partial(_read, paths, count, wrapper, workers, batch)])
        check_count("files", done.amount, count)
        stats = mount.stats()
    reads = stats["misses"] + stats["memory_hits"] + stats["disk_hits"]
    trial.figures[figure] = done.rate
    trial.figures[f"{figure}.missed"] = 100 * stats["misses"] / reads
    trial.figures[f"{figure}.extra_gets"] = trial.store.counts()["get"] - gets - count
